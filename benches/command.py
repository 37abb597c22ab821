"""Runs the command line, and measures its memory."""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors.numpy import save_file

from op_cases import Arrays

# A child's own count of its peak memory starts at that of its parent.
MEASURED = """
import atexit, pathlib, runpy
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1]))
runpy.run_module("gradfuse", run_name="__main__")
"""


def gradfuse(*arguments: object) -> tuple[str, float]:
    """Gives what it printed, and its peak memory in MB."""
    command = [sys.executable, "-c", MEASURED, *map(str, arguments)]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        sys.exit(done.stdout)
    printed, _, _ = done.stdout.partition(" kB\n")
    printed, _, kibibytes = printed.rpartition("\n")
    return printed, int(kibibytes) * 1024 / 1e6


def bench(model: Path, inputs: Arrays, *flags: str) -> dict[str, float]:
    """The figures of `gradfuse bench`, and `peak_mb`."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "inputs.safetensors")
        save_file(inputs, path)
        printed, peak = gradfuse("bench", model, "--inputs", path, "--json", *flags)
    return {**json.loads(printed), "peak_mb": peak}
