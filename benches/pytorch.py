"""Times `gradfuse.torch` beside `torch.nn.functional`, forward then backward, on the CPU.

python benches/pytorch.py [WORDS IN A ROW'S NAME ...]
"""

from __future__ import annotations

import os
import statistics
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import gradfuse
import gradfuse.torch

# So that page faults are not held against PyTorch.
WARM_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 34)}

ROUNDS, ROUND_SECONDS = 5, 0.3

# A call takes a module of functions and then the tensors.
Workload = tuple[Callable[..., Tensor], list[Tensor]]


def ctc(batch: int, frames: int, classes: int, length: int, fused: bool) -> Workload:
    def call(f: Any, logits: Tensor, *rest: Tensor) -> Any:
        scores = logits if fused and f is gradfuse.torch else logits.log_softmax(-1)
        return f.ctc_loss(scores.transpose(0, 1), *rest, reduction="none")

    labels = torch.randint(1, classes, (batch, length))
    lengths = [torch.randint(most * 3 // 4, most + 1, (batch,)) for most in (frames, length)]
    return call, [torch.randn(batch, frames, classes), labels, *lengths]


def ctc_alone(batch: int, frames: int, classes: int, length: int) -> Workload:
    _, (logits, *rest) = ctc(batch, frames, classes, length, fused=False)
    scores = logits.log_softmax(-1).transpose(0, 1).contiguous()
    return lambda f, *tensors: f.ctc_loss(*tensors, reduction="none"), [scores, *rest]


NORMS: dict[str, Callable[..., Tensor]] = {
    "layer_norm": lambda f, x, w, b: f.layer_norm(x, w.shape, w, b),
    "rms_norm": lambda f, x, w, _: f.rms_norm(x, w.shape, w),
    "group_norm": lambda f, x, w, b: f.group_norm(x, 32, w, b),
    "instance_norm": lambda f, x, w, b: f.instance_norm(x, weight=w, bias=b),
    "batch_norm": lambda f, x, w, b: f.batch_norm(x, None, None, w, b, training=True),
}


def norm(name: str, shape: tuple[int, ...], layout: torch.memory_format) -> Workload:
    x = torch.randn(shape).to(memory_format=layout)
    return NORMS[name], [x, torch.randn(shape[1]), torch.randn(shape[1])]


def workloads() -> Iterator[tuple[str, Callable[[], Workload]]]:
    for sizes in [(32, 400, 32, 100), (16, 250, 5000, 60)]:
        label = "B={} T={} C={} L={}".format(*sizes)
        yield f"ctc_loss of log-probabilities | {label}", partial(ctc_alone, *sizes)
        yield f"ctc_loss of logits | {label}", partial(ctc, *sizes, fused=True)
        yield f"log_softmax, then ctc_loss | {label}", partial(ctc, *sizes, fused=False)
    for name, shape in [
        ("layer_norm", (16384, 768)),
        ("layer_norm", (512, 768)),
        ("rms_norm", (16384, 768)),
        ("group_norm", (8, 320, 64, 64)),
        ("group_norm", (32, 96, 57, 57)),
        ("instance_norm", (32, 64, 56, 56)),
        ("batch_norm", (32, 64, 56, 56)),
    ]:
        label = f"{name} | {' x '.join(map(str, shape))}"
        yield label, partial(norm, name, shape, torch.contiguous_format)
        if len(shape) == 4 and name != "instance_norm":
            yield f"{label}, channels last", partial(norm, name, shape, torch.channels_last)


def median_ms(step: Callable[[], object]) -> float:
    step()
    times: list[float] = []
    end = time.perf_counter() + ROUND_SECONDS
    while time.perf_counter() < end or len(times) < 3:
        times.append(timeit.timeit(step, number=1))
    return 1e3 * statistics.median(times)


def compare(call: Callable[..., Tensor], tensors: list[Tensor]) -> list[float]:
    """Our time and PyTorch's. They take turns, so that both see the machine's changes of speed."""
    wrt = [tensor.requires_grad_() for tensor in tensors if tensor.is_floating_point()]
    seed = torch.randn_like(call(functional, *tensors))

    def step(f: Any) -> object:
        return torch.autograd.grad(call(f, *tensors), wrt, seed, allow_unused=True)

    steps = [partial(step, f) for f in (gradfuse.torch, functional)]
    rounds = [[median_ms(step) for step in steps] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds)]


def tiny_run_us() -> float:
    model = gradfuse.parse("gradfuse 1\ninput x: f32[N]\ninput y: f32[N]\noutput z = x * y + 1")
    inputs = {"x": np.ones(4, np.float32), "y": np.ones(4, np.float32)}
    return 1e3 * median_ms(lambda: model.run(inputs))


def main() -> None:
    if not WARM_ALLOCATOR.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.argv], {**os.environ, **WARM_ALLOCATOR})
    torch.manual_seed(0)
    print("| Function | Shape | gradfuse | PyTorch | Ratio |\n|---|---|---|---|---|")
    for name, make in workloads():
        if all(word in name for word in sys.argv[1:]):
            ours, theirs = compare(*make())
            print(f"| {name} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.1f}x |", flush=True)
    print(f"\nTimes are in ms. `model.run` on tiny inputs takes {tiny_run_us():.1f} µs.")


if __name__ == "__main__":
    main()
