"""Jobs on the small graphs. As a script it runs some, for compute-sanitizer to watch."""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from graphs import BUNDLE, Case, write_arrays
from in_process import command
from jobs import Failure, Settings

# The second replays a CUDA graph, and the third replays it again.
RUNS = 3


def run_case(device: str, case: Case, *verb: object) -> str:
    with tempfile.NamedTemporaryFile(suffix=".safetensors") as file:
        write_arrays(Path(file.name), case.inputs())
        return command(device, *verb, case.folder / "model.gf", "--inputs", file.name)


def check(settings: Settings, name: str) -> None:
    case = Case(BUNDLE / name)
    try:
        report = run_case(settings.device, case, "check", "--repeat", RUNS)
    except Failure as failure:
        if case.failure and re.match(
            f"(?s)exit status 1:.*{re.escape(case.failure)}", str(failure)
        ):
            return
        raise
    if case.failure:
        raise Failure(f"expected an error with the words {case.failure!r}")
    errors = [float(error) for error in re.findall(r"agrees, error (\S+),", report)]
    if not errors or (case.is_exact and any(errors)):
        raise Failure(f"expected {'exact ' * case.is_exact}agreement, got: {report}")


def sanitize(settings: Settings, sanitizer: str, tool: str, *names: str) -> None:
    under = [sanitizer, "--tool", tool, "--error-exitcode", "99", "--print-limit", "3"]
    done = subprocess.run(
        [*under, sys.executable, "-B", __file__, settings.device, *names],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if done.returncode:
        # The backtraces of the host are long, and show only Python.
        lines = [line for line in done.stdout.splitlines() if "Host Frame" not in line]
        raise Failure("\n".join([*lines, f"exit status {done.returncode}"]))


def main(device: str, *names: str) -> None:
    for name in names:
        # A finding follows the name of its graph.
        print(name, flush=True)
        run_case(device, Case(BUNDLE / name), "run")


if __name__ == "__main__":
    main(*sys.argv[1:])
