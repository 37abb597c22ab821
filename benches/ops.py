"""The table of ops with their gradients."""

from __future__ import annotations

import sys
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from copies import copy_with_numpy, copy_with_pytorch
from op_cases import CASES, Case
from op_systems import OURS, PEERS, pytorch_step, samples
from timing import Process, in_turns, print_head, print_row, ratio_text, shape_text

COPIES = {"copy": copy_with_numpy, "small copy": copy_with_pytorch}


def run(words: list[str]) -> dict[str, float]:
    """Gives our speed over the best peer's, by row."""
    columns = [*OURS, "Copy", *PEERS, "Over the best"]
    print_head("Forward plus gradient", "Op", "Type", "Shape", *columns)
    ratios = {}
    with ExitStack() as stack:
        processes = {name: stack.enter_context(Process(0.15)) for name in [*OURS, *COPIES, *PEERS]}
        for case in CASES:
            labels = [case.name, case.dtype, shape_text(case.shape)]
            if all(word in " ".join(labels) for word in words):
                times = measure(case, processes)
                ratio = min(times[peer] for peer in PEERS if peer in times) / times["gradfuse"]
                ours = [*map(times.get, OURS), min(times[copy] for copy in COPIES)]
                peers = [times.get(peer, "fails") for peer in PEERS]
                print_row([*labels, *ours, *peers, ratio_text(ratio)])
                ratios[", ".join(labels)] = ratio
    return ratios


def measure(case: Case, processes: dict[str, Process]) -> dict[str, float]:
    """Leaves out a peer that cannot compute the case, or gets it wrong."""
    wanted = processes["PyTorch"].prepare(partial(pytorch_step, case, in_f32=True), samples)
    for name, copy in COPIES.items():
        processes[name].prepare(partial(copy, case.traffic()), type)
    ready = list(COPIES)
    for name, system in (OURS | PEERS).items():
        try:
            check(case, processes[name].prepare(partial(system, case), samples), wanted)
            ready.append(name)
        except Exception as error:
            if name in OURS:
                raise
            print(f"{name} fails on {case}: {str(error)[:200]!r}", file=sys.stderr)
    return in_turns({name: processes[name].time for name in ready})


def check(case: Case, got: list[Any], wanted: list[Any]) -> None:
    allowed = 5e-3 if case.dtype == "f32" else 5e-2
    for position, (ours, theirs) in enumerate(zip(got, wanted)):
        error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
        if not error <= allowed:
            raise ValueError(f"result {position} is off by {error:.2g} of its norm")
