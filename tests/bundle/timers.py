"""Times PyTorch as `gradfuse bench --cold` times us: between events, after a flush of L2."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence

import torch

Pass = Callable[[], object]

TIMING_MS = 100
WARM_UPS = 3
FEWEST_RUNS = 5
# As in `gradfuse bench --cold`.
CACHE_SIZES = 4


def cold_ms(passes: Sequence[Pass]) -> list[float]:
    """The median time of each pass. They run in turn, since each needs what the last one saved."""
    cache_bytes = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    flush = torch.empty(CACHE_SIZES * cache_bytes, dtype=torch.uint8, device="cuda")
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def timed(run: Pass) -> float:
        flush.zero_()
        start.record()
        run()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end))

    rounds: list[list[float]] = []
    until = time.monotonic() + TIMING_MS / 1000
    while len(rounds) < WARM_UPS + FEWEST_RUNS or time.monotonic() < until:
        rounds.append([timed(run) for run in passes])
    return [statistics.median(times) for times in zip(*rounds[WARM_UPS:])]


def replayed_ms(passes: Sequence[Pass]) -> list[float]:
    """The times without Python's and the launches' overhead, which gradfuse does not pay either."""
    graphs, pool = [torch.cuda.CUDAGraph() for _ in passes], torch.cuda.graph_pool_handle()
    for graph, run in zip(graphs, passes):
        with torch.cuda.graph(graph, pool=pool, stream=torch.cuda.current_stream()):
            run()
    return cold_ms([graph.replay for graph in graphs])


def copy_bytes_per_ms() -> float:
    """Bytes read plus bytes written, on buffers far larger than any cache."""
    source = torch.rand(1 << 27, device="cuda")
    target = torch.empty_like(source)
    (ms,) = cold_ms([lambda: target.copy_(source)])
    return 2 * source.nbytes / ms
