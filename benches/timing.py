"""Times work in other processes, in turns, so that all see the machine's changes of speed."""

from __future__ import annotations

import multiprocessing
import os
import statistics
import time
import timeit
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import Any
from unittest.mock import patch

CORES = len(os.sched_getaffinity(0))
ROUNDS = 5

# The threads of the system before may still be spinning.
SETTLE_SECONDS = 0.05

# Spares the peers page faults. A process reads these as it starts.
WARM_ALLOCATOR = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 34),
}

Step = Callable[[], Any]

_step: Step


def median_ms(step: Step, seconds: float) -> float:
    step()
    times: list[float] = []
    while sum(times) < seconds or len(times) < 3:
        times.append(timeit.timeit(step, number=1))
    return 1e3 * statistics.median(times)


def in_turns(timers: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    names = list(timers)
    times: dict[str, list[float]] = {name: [] for name in names}
    for first in range(ROUNDS):
        for name in names[first:] + names[:first]:
            time.sleep(SETTLE_SECONDS)
            times[name].append(timers[name]())
    return {name: statistics.median(rounds) for name, rounds in times.items()}


def _prepare(make: Callable[[], Step], digest: Callable[[Any], Any]) -> Any:
    global _step
    _step = make()
    return digest(_step())


def _time(seconds: float) -> float:
    return median_ms(_step, seconds)


class Process(ProcessPoolExecutor):
    """Holds one system, whose threads and allocator then disturb no other."""

    def __init__(self, seconds: float) -> None:
        super().__init__(1, multiprocessing.get_context("spawn"))
        with patch.dict(os.environ, WARM_ALLOCATOR):
            self.submit(os.getpid).result()
        self.seconds = seconds

    def prepare(self, make: Callable[[], Step], digest: Callable[[Any], Any]) -> Any:
        """Makes the step and runs it once. Gives the digest of its results."""
        return self.submit(_prepare, make, digest).result()

    def time(self) -> float:
        return self.submit(_time, self.seconds).result()


def print_head(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    print_row(columns)
    print("|---" * len(columns) + "|")


def print_row(cells: Iterable[object]) -> None:
    print("|", " | ".join(map(_cell, cells)), "|", flush=True)


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return "" if value is None else str(value)
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def ratio_text(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 2 else 1}f}x"


def shape_text(shape: Iterable[int]) -> str:
    return " x ".join(map(str, shape))
