"""Steps that only move bytes or only multiply, and so bound the time of any other."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from timing import CORES, Step, median_ms

PRODUCT_SIZE = 2048
PRODUCT_FLOPS = 2 * PRODUCT_SIZE**3


def copy_with_numpy(traffic: int) -> Step:
    """Large copies go past the caches."""
    sources, targets = np.ones((2, CORES, traffic // 2 // CORES), np.uint8)
    pool = ThreadPoolExecutor(CORES)
    return lambda: list(pool.map(np.copyto, targets, sources))


def copy_with_pytorch(traffic: int) -> Step:
    """Its threads wake sooner."""
    import torch

    source, target = torch.ones(2, traffic // 8)
    return lambda: target.copy_(source)


def large_product() -> Step:
    """NumPy's product or ours, whichever is faster here. Its library does not know every CPU."""
    import gradfuse

    left, right, result = np.ones((3, PRODUCT_SIZE, PRODUCT_SIZE), np.float32)
    inputs = (f"input {name}: f32[{PRODUCT_SIZE}, {PRODUCT_SIZE}]" for name in "ab")
    model = gradfuse.parse("\n".join(["gradfuse 1", *inputs, "output y = matmul(a, b)"]))
    steps: list[Step] = [
        lambda: model.run({"a": left, "b": right}),
        lambda: np.matmul(left, right, out=result),
    ]
    return min(steps, key=lambda step: median_ms(step, 0.5))
