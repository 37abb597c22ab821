"""The table of times, and the speed targets."""

from __future__ import annotations

import statistics
from collections.abc import Iterable
from typing import Any

PEERS = ["eager", "Inductor", "cuDNN"]

# The figures of each workload and dtype. A time is a float, and a word says why there is none.
Results = dict[tuple[str, str], dict[str, Any]]

# How the workloads' names start, and the least that another's time over gradfuse's may be.
SPEED_TARGETS = {
    "Every norm and the slice beat Inductor": (("layer", "group", "batch", "slice"), "Inductor", 1),
    "Layer norm and the slice reach 80% of a copy": (("layer", "slice"), "copy", 0.8),
    # `copy` is 4 passes over the tensor.
    "Batch and group norm reach 80% of a copy on 8 passes": (("group", "batch"), "copy", 0.4),
    "CTC is 3x PyTorch's own kernel": (("ctc",), "eager", 3),
    "CTC beats cuDNN": (("ctc",), "cuDNN", 1),
}


def add_copy_times(results: Results) -> float | None:
    """Gives the rate of a copy in bytes a millisecond, if one was timed."""
    rates: list[float] = [it["bytes_per_ms"] for it in results.values() if "bytes_per_ms" in it]
    if not rates:
        return None
    rate = statistics.median(rates)
    for figures in results.values():
        if "bytes" in figures:
            figures["copy"] = figures["bytes"] / rate
    return rate


def over_gradfuse(figures: dict[str, Any], system: str) -> float | None:
    theirs, ours = figures.get(system), figures.get("gradfuse")
    return theirs / ours if isinstance(theirs, float) and isinstance(ours, float) else None


def table_row(figures: dict[str, Any]) -> list[str]:
    def cell(value: object, form: str) -> str:
        return format(value, form) if isinstance(value, float) else str(value or "-")

    speed_ups = [over_gradfuse(figures, peer) for peer in PEERS]
    flop, ms = figures.get("flop"), figures.get("gradfuse")
    return [
        *(cell(figures.get(system), ".4f") for system in ("gradfuse", *PEERS, "copy")),
        cell(min(filter(None, speed_ups), default=None), ".2f"),
        cell(over_gradfuse(figures, "copy"), ".0%"),
        cell(flop / ms / 1e9 if flop and isinstance(ms, float) else None, ".1f"),
        cell(figures.get("launches"), ""),
        cell(figures.get("error"), ".0e"),
    ]


def print_table(results: Results, rate: float | None) -> None:
    rows = [["workload", "dtype", "gradfuse", *PEERS, "copy", "speed-up", "of copy"]]
    rows[0] += ["TFLOP/s", "launches", "error"]
    rows += [[*key, *table_row(figures)] for key, figures in results.items()]
    widths = [max(map(len, column)) for column in zip(*rows)]
    rows.insert(1, ["-" * width for width in widths])
    if rate:
        print(f"Forward plus gradient, in ms. A copy reads plus writes {rate / 1e6:.0f} GB/s.\n")
    for row in rows:
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(row, widths)), "|")
    for (workload, dtype), figures in results.items():
        for key, note in figures.items():
            if key.startswith("note"):
                print(f"{workload} {dtype}: {note}")
    print(flush=True)


def verdict(holds: Iterable[bool | None]) -> str:
    """`None` stands for what was not measured."""
    known = set(holds)
    return "missed" if False in known else "met" if known == {True} else "not measured"


def speed_verdicts(results: Results) -> dict[str, str]:
    verdicts = {}
    for target, (starts, system, least) in SPEED_TARGETS.items():
        rows = [figures for (name, _), figures in results.items() if name.startswith(starts)]
        ratios = [over_gradfuse(figures, system) for figures in rows]
        verdicts[target] = verdict(None if it is None else it >= least for it in ratios)
    return verdicts
