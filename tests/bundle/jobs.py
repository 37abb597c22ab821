"""Runs jobs in a pool of worker processes, up to a deadline."""

from __future__ import annotations

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

from graphs import BUNDLE

# Each worker holds a CUDA context of some hundred megabytes.
MOST_WORKERS = 14


class Settings(NamedTuple):
    """The first argument of every job."""

    device: str
    rehearse: bool
    repeat: int
    scratch: str

    @property
    def torch_device(self) -> str:
        return "cpu" if self.rehearse else self.device


class Failure(Exception):
    """A check that did not hold."""


class End(NamedTuple):
    """`passed` with what the job gave, `failed` with the reason, or `late`."""

    state: str
    value: Any = None


# `module.function`, and its arguments after the settings.
Job = tuple[str, ...]


class Worker:
    """A process that starts with its first job, and again after a failure.

    A kernel's fault spoils its context for good, so no job follows a failed one in a process.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.process: subprocess.Popen[bytes] | None = None
        self.log = tempfile.TemporaryFile(dir=settings.scratch)  # noqa: SIM115

    def run(self, job: Job, deadline: float) -> End:
        if time.monotonic() >= deadline:
            return End("late")
        process = self.process = self.process or self.start()
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):
            os.write(process.stdin.fileno(), f"{json.dumps(job)}\n".encode())
        if not select.select([process.stdout], [], [], max(deadline - time.monotonic(), 0))[0]:
            end = End("late")
        elif reply := process.stdout.readline():
            end = End(*json.loads(reply))
        else:
            status = process.wait()
            self.log.seek(0)
            said = self.log.read().decode(errors="replace").strip()[-1500:]
            end = End("failed", f"the worker ended with status {status}: {said}")
        if end.state != "passed":
            self.stop()
        return end

    def start(self) -> subprocess.Popen[bytes]:
        self.log.seek(0)
        self.log.truncate()
        return subprocess.Popen(
            [sys.executable, "-B", BUNDLE / "worker.py", json.dumps(self.settings)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            start_new_session=True,
        )

    def stop(self) -> None:
        """Also ends what the worker has started, so that the card is idle afterwards."""
        process, self.process = self.process, None
        if process:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def run_all(
    title: str, jobs: Mapping[str, Job], settings: Settings, deadline: float, alone: bool = False
) -> dict[str, End]:
    """Starts the jobs in order, or one by one if `alone`. Prints each failure and a summary."""
    count = 1 if alone else min(len(os.sched_getaffinity(0)), MOST_WORKERS)
    workers = [Worker(settings) for _ in range(count)]
    idle: SimpleQueue[Worker] = SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def attempt(name: str) -> End:
        worker = idle.get()
        end = worker.run(jobs[name], deadline)
        idle.put(worker)
        if end.state == "failed":
            print(f"FAILED {name}: {end.value}", flush=True)
        return end

    start, pool = time.monotonic(), ThreadPoolExecutor(count)
    try:
        ends = dict(zip(jobs, pool.map(attempt, jobs)))
    finally:
        # Ctrl-C does not reach the workers, which have sessions of their own.
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.stop()
    states = [end.state for end in ends.values()]
    passed, failed, late = map(states.count, ["passed", "failed", "late"])
    counts = f"{passed} passed, {failed} failed, {late} not reached"
    print(f"{title}: {counts}, in {time.monotonic() - start:.0f} s", flush=True)
    return ends
