"""The table of `gradfuse.torch` beside `torch.nn.functional`, forward then backward."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import gradfuse
import gradfuse.torch
from timing import Process, in_turns, median_ms, print_head, print_row, ratio_text, shape_text

ROUND_SECONDS = 0.15

# A call takes a module of functions and then the tensors.
Workload = tuple[Callable[..., Tensor], list[Tensor]]


def ctc(batch: int, frames: int, classes: int, length: int, fused: bool) -> Workload:
    def call(f: Any, logits: Tensor, *rest: Tensor) -> Any:
        if fused and f is gradfuse.torch:
            return f.ctc_loss(logits.transpose(0, 1), *rest, reduction="none", normalize=True)
        return f.ctc_loss(logits.log_softmax(-1).transpose(0, 1), *rest, reduction="none")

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
        label = shape_text(sizes)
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
        label = f"{name} | {shape_text(shape)}"
        yield label, partial(norm, name, shape, torch.contiguous_format)
        if len(shape) == 4 and name != "instance_norm":
            yield f"{label}, channels last", partial(norm, name, shape, torch.channels_last)


def compare(call: Callable[..., Tensor], tensors: list[Tensor]) -> list[float]:
    """Our time and PyTorch's."""
    wrt = [tensor.requires_grad_() for tensor in tensors if tensor.is_floating_point()]
    seed = torch.randn_like(call(functional, *tensors))

    def step(f: Any) -> tuple[Tensor, ...]:
        return torch.autograd.grad(call(f, *tensors), wrt, seed, allow_unused=True)

    (got, *_), (wanted, *_) = step(gradfuse.torch), step(functional)
    if len(tensors) == 4:
        # PyTorch's gradient of CTC is right only once it has passed through a log_softmax.
        probabilities = tensors[0].detach().softmax(-1)
        got, wanted = (it - probabilities * it.sum(-1, keepdim=True) for it in (got, wanted))
    torch.testing.assert_close(got, wanted, rtol=5e-3, atol=5e-3)
    timers = {
        f.__name__: partial(median_ms, partial(step, f), ROUND_SECONDS)
        for f in (gradfuse.torch, functional)
    }
    return list(in_turns(timers).values())


def tiny_run_us() -> float:
    model = gradfuse.parse("gradfuse 1\ninput x: f32[N]\ninput y: f32[N]\noutput z = x * y + 1")
    inputs = {"x": np.ones(4, np.float32), "y": np.ones(4, np.float32)}
    return 1e3 * median_ms(lambda: model.run(inputs), ROUND_SECONDS)


def print_table(words: list[str]) -> None:
    torch.manual_seed(0)
    print_head("From PyTorch", "Function", "Shape", "gradfuse", "PyTorch", "Ratio")
    for name, make in workloads():
        if all(word in name for word in words):
            ours, theirs = compare(*make())
            print_row([name, ours, theirs, ratio_text(theirs / ours)])
    print(f"\n`model.run` on tiny inputs takes {tiny_run_us():.1f} µs.", flush=True)


def run(words: list[str]) -> dict[str, float]:
    with Process(ROUND_SECONDS) as process:
        process.submit(print_table, words).result()
    return {}
