"""The parts of a run. Each chooses its jobs, and gives verdicts on their ends."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from graphs import small_cases, workload_cases
from jobs import End, Job, Settings, run_all
from report import DIMS, PEERS, Figures, speed_verdicts, verdict

SANITIZER_TOOLS = ["memcheck", "racecheck", "initcheck", "synccheck"]
GRAPHS_IN_A_SANITIZER_RUN = 10
# Of the workloads' time, the most that checking and compiling may take.
PREPARING_SHARE = 0.4
FUNCTIONS = ["ctc_loss", "CTCLoss", "layer_norm", "rms_norm", "group_norm", "instance_norm"]
FUNCTIONS += ["batch_norm", "function"]


class Run(NamedTuple):
    settings: Settings
    size: str
    only: str
    deadline: float


@dataclass
class Outcome:
    is_sound: bool
    verdicts: dict[str, str]
    ends: dict[str, End] = field(default_factory=dict)
    figures: dict[str, Any] = field(default_factory=dict)


def verdict_on(ends: Iterable[End]) -> str:
    return verdict({"passed": True, "failed": False}.get(end.state) for end in ends)


def all_passed(ends: Iterable[End]) -> bool:
    return all(end.state == "passed" for end in ends)


def must_pass(target: str, title: str, jobs: dict[str, Job], run: Run) -> Outcome:
    ends = run_all(title, jobs, run.settings, run.deadline)
    figures = {name: end.value for name, end in ends.items() if end.state == "passed" and end.value}
    return Outcome(all_passed(ends.values()), {target: verdict_on(ends.values())}, ends, figures)


def cases(run: Run) -> Outcome:
    jobs: dict[str, Job] = {it.name: ("case_checks.check", it.name) for it in small_cases(run.only)}
    return must_pass("Every case agrees with the interpreter", "Cases", jobs, run)


def wheel(run: Run) -> Outcome:
    checks = ["values"] if run.settings.rehearse else ["values", "side_stream", "capture"]
    jobs: dict[str, Job] = {
        f"{name} {check}": (f"torch_checks.{check}", name) for check in checks for name in FUNCTIONS
    }
    scope = "on the CPU" if run.settings.rehearse else "also on a side stream and in a capture"
    return must_pass(f"Each PyTorch function is right, {scope}", "PyTorch functions", jobs, run)


def model(run: Run) -> Outcome:
    checks = ["train", "gradient", "forward"]
    jobs: dict[str, Job] = {check: (f"model_checks.{check}",) for check in checks}
    outcome = must_pass("The ONNX model runs and trains as on the CPU", "ONNX model", jobs, run)
    if outcome.is_sound:
        jobs = {"bench": ("model_checks.bench",)}
        outcome.ends |= run_all("Its times", jobs, run.settings, run.deadline, alone=True)
        outcome.is_sound = all_passed(outcome.ends.values())
        outcome.figures["bench"] = outcome.ends["bench"].value if outcome.is_sound else None
    return outcome


def sanitizer(run: Run) -> Outcome:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "bin"
    path = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    if path is None or run.settings.device == "cuda-sim":
        why = "needs a GPU" if path else f"is neither on PATH nor in {toolkit}"
        print(f"compute-sanitizer: NOT RUN, since it {why}")
        return Outcome(True, {"compute-sanitizer is clean": verdict([])})
    names = [case.name for case in small_cases(run.only) if not case.failure]
    step = GRAPHS_IN_A_SANITIZER_RUN
    jobs: dict[str, Job] = {
        f"{tool} from {names[at]}": ("case_checks.sanitize", path, tool, *names[at : at + step])
        for at in range(0, len(names), step)
        for tool in SANITIZER_TOOLS
    }
    ends = run_all("compute-sanitizer", jobs, run.settings, run.deadline)
    # The workloads must be reached. The other graphs count as far as they were.
    counted = [end for name, end in ends.items() if end.state != "late" or "workloads/" in name]
    runs = f"{sum(end.state != 'late' for end in ends.values())} of {len(ends)} runs"
    verdicts = {f"compute-sanitizer is clean ({runs})": verdict_on(counted)}
    return Outcome(all(end.state != "failed" for end in counted), verdicts, ends)


def workloads(run: Run) -> Outcome:
    """Checks and compiles on all cores. Then one new process tunes and times on the idle card."""
    settings, now = run.settings, time.monotonic()
    paths = {it.name.split("/", 2)[2]: it.name for it in workload_cases(run.size, run.only)}

    def jobs_of(function: str, *arguments: str, names: Iterable[str] = paths) -> dict[str, Job]:
        target, last = f"workload_jobs.{function}", (function, *arguments)[-1]
        return {f"{name} {last}": (target, paths[name], *arguments) for name in names}

    losses = [name for name in paths if name.startswith("ctc")]
    jobs = jobs_of("check") | jobs_of("compile_ahead", "wheel", names=losses)
    jobs |= jobs_of("compile_ahead", "Inductor")
    ends = run_all("Workloads", jobs, settings, now + PREPARING_SHARE * (run.deadline - now))
    right = [name for name in paths if ends[f"{name} check"].state == "passed"]

    jobs = {} if settings.rehearse else {"copy": ("workload_jobs.time_copy",)}
    for name in paths:
        if name in right:
            jobs |= jobs_of("repeat", names=[name])
            for dims in DIMS:
                jobs |= jobs_of("time_gradfuse", dims, names=[name])
        has_cudnn = name in losses and not settings.rehearse
        ahead = [it for it in ["wheel", "Inductor"] if f"{name} {it}" in ends]
        compiled = [it for it in ahead if ends[f"{name} {it}"].state == "passed"]
        for system in ["eager", *["cuDNN"] * has_cudnn, *compiled]:
            jobs |= jobs_of("time_in_torch", system, names=[name])
    ends |= run_all("Repeats and times", jobs, settings, run.deadline, alone=True)
    return workloads_outcome(sorted(paths), ends, settings.repeat)


def workloads_outcome(names: list[str], ends: dict[str, End], runs: int) -> Outcome:
    rate = ends["copy"].value if "copy" in ends and ends["copy"].state == "passed" else None
    table: dict[str, Figures] = {name: {} for name in names}
    for job, end in ends.items():
        name, _, what = job.partition(" ")
        value = end.value or {} if end.state == "passed" else {}
        if what == "check":
            table[name] |= value
            if rate and value:
                table[name]["copy_ms"] = value["bytes"] / rate
        elif what and what != "repeat":
            table[name][what] = {"state": end.state, **value}

    def of(what: str) -> list[End]:
        return [ends.get(f"{name} {what}", End("late")) for name in names]

    verdicts = {
        "The workloads agree with PyTorch": verdict_on(of("check")),
        f"They have the same bits in {runs} runs": verdict_on(of("repeat")),
        **speed_verdicts(table),
    }
    # A peer that fails says nothing of gradfuse.
    is_sound = all_passed(end for job, end in ends.items() if job.split()[-1] not in PEERS)
    return Outcome(is_sound, verdicts, ends, {"copy_bytes_per_ms": rate, "table": table})
