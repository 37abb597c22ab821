"""The table of the times from opening a model to being ready to run it."""

from __future__ import annotations

import os
import statistics
import timeit
from functools import partial
from tempfile import TemporaryDirectory
from unittest.mock import patch

from command import bench
from model_files import MODELS
from models import PEERS, SYSTEMS
from timing import print_head, print_row


def run(words: list[str]) -> dict[str, float]:
    paths = {model: model.path() for model in MODELS if all(word in model.name for word in words)}
    columns = ["Weights, MB", "Cold", "From the cache", *PEERS, "Peak memory, MB"]
    print_head("Starting", "Model", *columns)
    for model, path in paths.items():
        with TemporaryDirectory() as cache, patch.dict(os.environ, GRADFUSE_CACHE_DIR=cache):
            cold, cached = (bench(path, model.inputs()) for _ in range(2))
        opens = (timeit.repeat(partial(SYSTEMS[peer], model), number=1, repeat=3) for peer in PEERS)
        peers = [1e3 * statistics.median(times) for times in opens]
        size = round(sum(file.stat().st_size for file in path.parent.glob("model.*")) / 1e6)
        ours = [cold["compile_ms"], cached["compile_ms"]]
        print_row([model.name, size, *ours, *peers, cold["peak_mb"]])
    return {}
