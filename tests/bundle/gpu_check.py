#!/usr/bin/env python3
"""Checks gradfuse on this machine's GPU, and times it beside PyTorch.

wheel      each function of gradfuse.torch, also on a side stream and in a graph capture
model      an ONNX model, its gradient and ten training steps
cases      every op and dtype agrees with the interpreter, with the same bits on every run
workloads  forward and backward beside PyTorch eager, Inductor, cuDNN's CTC and a copy
sanitizer  compute-sanitizer finds nothing, in as many graphs as the time left allows

It ends with a verdict on each target. The exit status is 1 if a check failed or was not reached.
Speed does not decide it.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from contextlib import suppress
from importlib import metadata, util
from pathlib import Path
from typing import Any

import parts
from graphs import BUNDLE, small_cases, workload_cases
from jobs import Settings, run_all
from report import print_table

# Each part with its share of the time. One that ends sooner leaves its time to the later ones, so
# the short ones come first.
PARTS = {
    "wheel": (parts.wheel, 2),
    "model": (parts.model, 2),
    "cases": (parts.cases, 3),
    "workloads": (parts.workloads, 11),
    "sanitizer": (parts.sanitizer, 2),
}


def parse_options() -> Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="FOLDER", help="where results.json goes")
    add("--device", default="cuda", type=str.lower, help="cuda (the default), cuda:N or cuda-sim")
    add("--parts", nargs="+", choices=PARTS, default=list(PARTS), help="default: all")
    add("--only", default="", metavar="REGEX", help="picks workloads and cases by their path")
    add("--minutes", default=9, type=float, help="the budget (default: 9)")
    add("--repeat", type=int, metavar="N", help="runs of a workload (default: 100, 2 in rehearsal)")
    add("--rehearse", action="store_true", help="small shapes, PyTorch on the CPU and no times")
    add("--size", choices=["small", "full"], help="of the workloads (default: small in rehearsal)")
    options = parser.parse_args()
    if not re.fullmatch(r"cuda(-sim|:\d+)?", options.device):
        parser.error(f"expected the device cuda, cuda:N or cuda-sim, got {options.device}")
    try:
        re.compile(options.only)
    except re.error as error:
        parser.error(f"--only: {error}")
    if not 0 < options.minutes < math.inf:
        parser.error(f"--minutes: expected a positive number, got {options.minutes}")
    options.rehearse |= options.device == "cuda-sim"
    if options.repeat is None:
        options.repeat = 2 if options.rehearse else 100
    if options.repeat < 2:
        parser.error(f"--repeat: expected at least 2, got {options.repeat}")
    options.size = options.size or ("small" if options.rehearse else "full")
    return options


def ensure_ready(options: Namespace) -> None:
    if not (BUNDLE / "cases").is_dir():
        sys.exit("run the copy of this script that is in the archive from `make gpu-bundle`")
    if not small_cases(options.only) and not workload_cases(options.size, options.only):
        sys.exit(f"no graph's path matches {options.only!r}")
    needs_torch = bool({"workloads", "wheel"} & set(options.parts))
    for package in ["gradfuse", "numpy", *["torch"] * needs_torch]:
        if util.find_spec(package) is None:
            sys.exit(f"these parts need the package {package}, which {sys.executable} lacks")


def describe_machine() -> dict[str, str]:
    facts = {"Python": sys.version.split()[0]}
    query = ["nvidia-smi", "--query-gpu=index,name,driver_version", "--format=csv,noheader"]
    with suppress(OSError, subprocess.SubprocessError):
        facts["GPU and driver"] = subprocess.check_output(query, text=True, timeout=10).strip()
    with suppress(ImportError):
        facts["PyTorch"] = metadata.version("torch")
    return facts


def save(results: dict[str, Any], folder: Path) -> None:
    """After each part, so that a run which is killed leaves what it had."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    except OSError as error:
        sys.exit(f"cannot write the results: {error}")


def use_scratch(scratch: str) -> None:
    """The workers share caches that start empty, so no earlier run's tuning counts."""
    for variable in ["GRADFUSE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH"]:
        os.environ[variable] = tempfile.mkdtemp(dir=scratch)
    os.environ["TMPDIR"] = scratch
    # The workers already use every core, and each would start a pool of compilers.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"


def run_parts(options: Namespace, settings: Settings, end: float, results: dict[str, Any]) -> None:
    chosen = [name for name in PARTS if name in options.parts]
    for position, name in enumerate(chosen):
        (part, share), now = PARTS[name], time.monotonic()
        share_left = sum(PARTS[later][1] for later in chosen[position:])
        deadline = now + (end - now) * share / share_left
        outcome = part(parts.Run(settings, options.size, options.only, deadline))
        ends = outcome.ends.items()
        results["targets"] |= outcome.verdicts
        results["parts"][name] = {
            "is_sound": outcome.is_sound,
            "seconds": round(time.monotonic() - now, 1),
            "passed": sum(it.state == "passed" for _, it in ends),
            "failed": {job: it.value for job, it in ends if it.state == "failed"},
            "not_reached": [job for job, it in ends if it.state == "late"],
            "figures": outcome.figures,
        }
        save(results, options.out)


def main() -> None:
    start, options = time.monotonic(), parse_options()
    ensure_ready(options)
    machine = describe_machine()
    machine["Device"] = options.device + ", in a rehearsal: nothing is timed" * options.rehearse
    print(*(f"{key}: {value}" for key, value in machine.items()), "", sep="\n", flush=True)
    results: dict[str, Any] = {"machine": machine, "arguments": sys.argv[1:]}
    results |= {"rehearsal": options.rehearse, "targets": {}, "parts": {}}
    save(results, options.out)

    end = start + options.minutes * 60
    with tempfile.TemporaryDirectory() as scratch:
        use_scratch(scratch)
        settings = Settings(options.device, options.rehearse, options.repeat, scratch)
        first = {"start": ("in_process.open_device",)}
        if not parts.all_passed(run_all("The device", first, settings, end).values()):
            sys.exit(f"gradfuse cannot run on {options.device}")
        run_parts(options, settings, end, results)

    if "workloads" in results["parts"]:
        figures = results["parts"]["workloads"]["figures"]
        print_table(figures["table"], figures["copy_bytes_per_ms"])
    scope = " in this rehearsal" * options.rehearse + " for the chosen graphs" * bool(options.only)
    print(f"\nTargets{scope}:")
    for target, word in results["targets"].items():
        print(f"  {word:14}{target}")
    bad = [name for name, part in results["parts"].items() if not part["is_sound"]]
    ending = f"FAILED or incomplete: {', '.join(bad)}" if bad else "No check failed"
    print(f"\n{ending} ({time.monotonic() - start:.0f} s)")
    sys.exit(bool(bad))


if __name__ == "__main__":
    main()
