"""Draws our speed over that of the best peer."""

from __future__ import annotations

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from timing import ratio_text


def draw(ratios: dict[str, float], path: Path) -> None:
    figure = Figure((8.5, 0.9 + 0.22 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1)
    axes.bar_label(bars, list(map(ratio_text, ratios.values())), padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    limits = (0.7 * min(1.0, *ratios.values()), 1.5 * max(ratios.values()))
    axes.set(xscale="log", xlim=limits, ylim=(len(ratios), -1))
    axes.set_xticks([1, 2, 5, 10], ["1x", "2x", "5x", "10x"])
    axes.set_xlabel("Speed over the best peer, on the CPU")
    axes.minorticks_off()
    axes.spines[["left", "right", "top"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "gradfuse"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
