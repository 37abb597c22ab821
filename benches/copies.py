"""Steps that only move bytes, to set beside the ops that do little else."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from timing import CORES, Step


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
