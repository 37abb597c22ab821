"""The table of times, and the speed targets."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

PASSES = ["forward", "backward"]
# gradfuse by itself, and called from PyTorch.
DIMS = ["fixed", "open"]
OURS = [*DIMS, "wheel"]
PEERS = ["eager", "Inductor", "cuDNN"]

# The figures of one workload in one dtype. Each system that ran has an object among them.
Figures = dict[str, Any]

NORMS = ("layer", "group", "batch")
# How the workloads' names start, our systems, a peer, and the least speed-up over that peer.
SPEED_TARGETS = {
    "Every norm and the slice beat Inductor": ((*NORMS, "slice"), DIMS, "Inductor", 1.0),
    "Layer norm and the slice reach 85% of a copy": (("layer", "slice"), DIMS, "copy", 0.85),
    "CTC is 3x PyTorch's own kernel": (("ctc",), ["wheel"], "eager", 3.0),
    "CTC beats cuDNN": (("ctc",), ["wheel"], "cuDNN", 1.0),
}


def total_ms(figures: Figures, system: str) -> float | None:
    if system == "copy":
        return figures.get("copy_ms")
    times = [figures.get(system, {}).get(f"{half}_ms") for half in PASSES]
    return None if None in times else sum(times)


def speed_up(figures: Figures, system: str, other: str) -> float | None:
    ours, theirs = total_ms(figures, system), total_ms(figures, other)
    return theirs / ours if ours and theirs else None


def times_cell(figures: Figures, system: str) -> str:
    if total_ms(figures, system) is None:
        return str(figures.get(system, {}).get("state", "-"))
    return "+".join(f"{1000 * figures[system][f'{half}_ms']:.0f}" for half in PASSES)


def table_row(figures: Figures) -> list[str]:
    def cell(value: float | None, form: str) -> str:
        return "-" if value is None else format(value, form)

    speed_ups = [speed_up(figures, "fixed", peer) for peer in PEERS]
    flop, ms = figures.get("flop"), total_ms(figures, "fixed")
    launches = [figures.get("fixed", {}).get(f"{half}_launches") for half in PASSES]
    return [
        *(times_cell(figures, system) for system in [*OURS, *PEERS]),
        cell(min(filter(None, speed_ups), default=None), ".2f"),
        cell(speed_up(figures, "fixed", "copy"), ".0%"),
        cell(flop / ms / 1e9 if flop and ms else None, ".1f"),
        "+".join(str(len(it)) for it in launches if it is not None) or "-",
        cell(figures.get("error"), ".0e"),
    ]


def print_table(workloads: dict[str, Figures], copy_bytes_per_ms: float | None) -> None:
    rows = [["workload", *OURS, *PEERS, "speed-up", "of copy", "TFLOP/s", "launches", "error"]]
    rows += [[name, *table_row(figures)] for name, figures in workloads.items()]
    widths = [max(map(len, column)) for column in zip(*rows)]
    rows.insert(1, ["-" * width for width in widths])
    if copy_bytes_per_ms:
        rate = copy_bytes_per_ms / 1e6
        print(f"\nForward+backward, in microseconds. A copy reads plus writes {rate:.0f} GB/s.")
    print()
    for row in rows:
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(row, widths)), "|")


def verdict(holds: Iterable[bool | None]) -> str:
    """`None` stands for what was not measured."""
    known = set(holds)
    return "missed" if False in known else "met" if known == {True} else "not measured"


def speed_verdicts(workloads: dict[str, Figures]) -> dict[str, str]:
    verdicts = {}
    for target, (starts, systems, other, least) in SPEED_TARGETS.items():
        rows = [figures for name, figures in workloads.items() if name.startswith(starts)]
        for system in systems:
            ratios = [speed_up(figures, system, other) for figures in rows]
            holds = (None if it is None else it >= least for it in ratios)
            verdicts[f"{target} ({system})"] = verdict(holds)
    return verdicts
