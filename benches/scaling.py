"""The table of what ten times the nodes, or ten times the batch, costs."""

from __future__ import annotations

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from command import bench
from model_files import MODELS
from timing import print_head, print_row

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


def run(words: list[str]) -> dict[str, float]:
    def row(name: str, small: float, large: float) -> None:
        print_row([name, small, large, f"{large / small:.1f}x"])

    print_head("Scaling", "Figure", "Once", "Ten times", "Ratio")
    for name, link in LINKS.items():
        times = (compile_ms(link, nodes) for nodes in [10_000, 100_000])
        row(f"Compiling a chain of 10,000 nodes of {name}, ms", *times)
    model = MODELS[0]
    [(name, lines)] = model.inputs().items()
    small, large = (bench(model.path(), {name: lines[:4].repeat(n, 0)}) for n in [1, 10])
    row(f"Running the {model.name} on 4 lines, ms", small["median_ms"], large["median_ms"])
    row("Its peak memory, MB", small["peak_mb"], large["peak_mb"])
    row("Its workspace, MB", small["workspace_bytes"] / 1e6, large["workspace_bytes"] / 1e6)
    return {}
