"""The table of what ten times the nodes, or ten times the batch, costs."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from command import bench
from model_files import MODELS
from op_cases import Arrays
from timing import in_turns, print_head, print_row

# Each line is four nodes. No two are alike, so that no kernel is compiled for all of them.
LINKS = {
    "elementwise ops": "x = tanh(x * {factor}) + x",
    "row sums": "x = x - reduce_sum(x, [1]) * {factor}",
}


def compile_ms(link: str, nodes: int) -> float:
    lines = (link.format(factor=1 / (number + 9)) for number in range(nodes // 4))
    with TemporaryDirectory() as folder:
        path = Path(folder, "chain.gf")
        path.write_text("\n".join(["gradfuse 1", "input x: f32[N, 64]", *lines, "output y = x"]))
        return bench(path, {"x": np.ones((2, 64), np.float32)}, "--no-cache")["compile_ms"]


def run_ms(model: Path, inputs: Arrays) -> float:
    return bench(model, inputs)["median_ms"]


def run(words: list[str]) -> dict[str, float]:
    def row(name: str, small: float, large: float) -> None:
        print_row([name, small, large, f"{large / small:.1f}x"])

    print_head("Scaling", "Figure", "Once", "Ten times", "Ratio")
    for name, link in LINKS.items():
        compiles = (compile_ms(link, nodes) for nodes in [10_000, 100_000])
        row(f"Compiling a chain of 10,000 nodes of {name}, ms", *compiles)
    model = MODELS[0]
    [(name, lines)] = model.inputs().items()
    batches = {f"{n} times": {name: lines[:4].repeat(n, 0)} for n in [1, 10]}
    small, large = (bench(model.path(), batch) for batch in batches.values())
    times = in_turns({key: partial(run_ms, model.path(), batch) for key, batch in batches.items()})
    row(f"Running the {model.name} on 4 lines, ms", *times.values())
    row("Its peak memory, MB", small["peak_mb"], large["peak_mb"])
    row("Its workspace, MB", small["workspace_bytes"] / 1e6, large["workspace_bytes"] / 1e6)
    return {}
