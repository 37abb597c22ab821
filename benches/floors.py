"""Steps that only move bytes or only multiply, and so bound the time of any other."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from timing import CORES, Step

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
    left, right, result = np.ones((3, PRODUCT_SIZE, PRODUCT_SIZE), np.float32)
    return lambda: np.matmul(left, right, out=result)
