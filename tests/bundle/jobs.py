"""Runs processes, several at once and up to a deadline."""

from __future__ import annotations

import math
import os
import signal
import subprocess
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from graphs import BUNDLE, Case, write_arrays

GRADFUSE = BUNDLE / "bin" / "gradfuse"
# Each process holds a CUDA context of some hundred megabytes.
MOST_PROCESSES = 12
# The process groups that are running. Ctrl-C does not reach them by itself.
GROUPS: set[int] = set()


class Failure(Exception):
    """A check that did not hold."""


class OutOfTime(Exception):
    """The deadline came first."""


def execute(command: Sequence[str], deadline: float) -> str:
    """The command's standard output. With a finite deadline, it and its children end by then."""
    seconds = None if deadline == math.inf else deadline - time.monotonic()
    if seconds is not None and seconds <= 0:
        raise OutOfTime
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        start_new_session=seconds is not None,
    ) as process:
        GROUPS.add(process.pid)
        try:
            output, errors = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise OutOfTime from None
        finally:
            GROUPS.discard(process.pid)
    if process.returncode:
        said = f"{output.strip()[:1500]}\n{errors.strip()[-1500:]}".strip()
        raise Failure(f"exit status {process.returncode}: {said}")
    return output


def run_all(title: str, jobs: Mapping[str, Callable[[], object]]) -> dict[str, str]:
    """Prints each failure and a summary. Gives `passed`, `failed` or `late` for each job."""

    def attempt(name: str) -> str:
        try:
            jobs[name]()
        except Failure as failure:
            print(f"FAILED {name}: {failure}", flush=True)
            return "failed"
        except OutOfTime:
            return "late"
        return "passed"

    start = time.monotonic()
    pool = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), MOST_PROCESSES))
    try:
        ends = list(pool.map(attempt, jobs))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for group in list(GROUPS):
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)
    passed, failed, late = (ends.count(end) for end in ("passed", "failed", "late"))
    counts = f"{passed} passed, {failed} failed, {late} not reached"
    print(f"{title}: {counts}, in {time.monotonic() - start:.0f} s\n", flush=True)
    return dict(zip(jobs, ends))


def run_case(
    case: Case, verb: Sequence[str], options: Namespace, deadline: float, under: Sequence[str] = ()
) -> str:
    if time.monotonic() >= deadline:
        raise OutOfTime
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        inputs = Path(scratch) / "inputs.safetensors"
        write_arrays(inputs, case.inputs())
        job = [str(case.folder / "model.gf"), "--inputs", str(inputs), "--device", options.device]
        return execute([*under, str(GRADFUSE), *verb, *job, "--no-cache"], deadline)
