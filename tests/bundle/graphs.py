"""The graphs of the bundle, and their inputs."""

from __future__ import annotations

import json
import math
import random
import re
from dataclasses import dataclass
from pathlib import Path

BUNDLE = Path(__file__).resolve().parent
DTYPES = ["f32", "f16", "bf16"]


@dataclass
class Array:
    """A tensor as a safetensors file holds it."""

    dtype: str
    shape: list[int]
    data: bytes


def read_arrays(path: Path) -> dict[str, Array]:
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    arrays = {}
    for name, entry in json.loads(content[8:start]).items():
        if name != "__metadata__":
            first, end = (start + offset for offset in entry["data_offsets"])
            arrays[name] = Array(entry["dtype"], entry["shape"], content[first:end])
    return arrays


def write_arrays(path: Path, arrays: dict[str, Array]) -> None:
    entries, end = {}, 0
    for name, array in arrays.items():
        span = [end, end := end + len(array.data)]
        entries[name] = {"dtype": array.dtype, "shape": array.shape, "data_offsets": span}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.writelines(array.data for array in arrays.values())


class Case:
    """A graph of the bundle, with the first elements of each input."""

    def __init__(self, folder: Path) -> None:
        facts = json.loads((folder / "case.json").read_text())
        self.folder = folder
        self.name = str(folder.relative_to(BUNDLE))
        self.shapes: dict[str, list[int]] = facts["shapes"]
        self.is_exact: bool = facts["exact"]
        self.failure: str | None = facts["fails"]

    def inputs(self) -> dict[str, Array]:
        arrays = {}
        for name, sample in read_arrays(self.folder / "samples.safetensors").items():
            length, period = math.prod(self.shapes[name]), max(sample.shape[0], 1)
            size = length * len(sample.data) // period
            data = (sample.data * (length // period + 1))[:size]
            arrays[name] = Array(sample.dtype, self.shapes[name], data)
        return arrays


def cases_in(folder: str, pattern: str) -> list[Case]:
    cases = (Case(path.parent) for path in sorted((BUNDLE / folder).rglob("case.json")))
    return [case for case in cases if re.search(pattern, case.name)]


def small_cases(pattern: str) -> list[Case]:
    """The workloads come first. The rest are mixed, so that any prefix has a spread of ops."""
    cases = cases_in("cases", pattern)
    random.Random(0).shuffle(cases)
    return cases_in("workloads/small", pattern) + cases


def workload_cases(size: str, pattern: str) -> list[Case]:
    """By dtype, so that a deadline spares some of every workload."""
    cases = cases_in(f"workloads/{size}", pattern)
    return sorted(cases, key=lambda it: DTYPES.index(it.folder.name))
