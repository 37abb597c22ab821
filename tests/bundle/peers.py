"""The workloads in PyTorch, and their timing."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from graphs import Array
from jobs import Failure

Step = Callable[[], list[Tensor]]


def torch_forward(workload: str, peer: str, inputs: dict[str, Tensor]) -> Callable[..., Tensor]:
    """The workload as a function of the inputs that have gradients."""
    if not workload.startswith("ctc"):
        forwards: dict[str, Callable[..., Tensor]] = {
            "layer_norm": lambda x, w, b: F.layer_norm(x, w.shape, w, b),
            "group_norm_silu": lambda x, w, b: F.silu(F.group_norm(x, 32, w, b)),
            "group_norm_odd": lambda x, w, b: F.silu(F.group_norm(x, 32, w, b)),
            "batch_norm_relu": lambda x, w, b: F.batch_norm(x, None, None, w, b, True).relu(),
            "slice": lambda x: x[:, 1::2, ::3].flip(2),
            "matmul_gelu": lambda x, w, b: F.gelu(torch.addmm(b, x, w)),
            "conv_silu": lambda x, w, b: F.silu(F.conv2d(x, w, b, padding=1)),
            "conv_channels_last": lambda x, w, b: F.conv2d(
                x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), b, padding=1
            ).permute(0, 2, 3, 1),
        }
        return forwards[workload]

    # PyTorch gives cuDNN the labels that are i32, joined and on the host, and keeps the others.
    labels = inputs["labels"].flatten().cpu() if peer == "cuDNN" else inputs["labels"].long()
    # PyTorch takes lists, though its types do not say so.
    frames: Any = inputs["frames"].tolist()
    lengths: Any = inputs["lengths"].tolist()

    def ctc(x: Tensor) -> Tensor:
        # Neither of its CTC kernels takes 16-bit floats.
        scores = x.transpose(0, 1).log_softmax(-1, torch.promote_types(x.dtype, torch.float32))
        loss = F.ctc_loss(scores, labels, frames, lengths, reduction="none")
        if peer == "cuDNN" and x.is_cuda and "Cudnn" not in str(loss.grad_fn):
            raise Failure("PyTorch did not choose cuDNN")
        return loss.to(x.dtype)

    return ctc


def torch_step(workload: str, peer: str, inputs: dict[str, Tensor]) -> Step:
    forward = torch_forward(workload, peer, inputs)
    if peer == "Inductor":
        forward = torch.compile(forward, dynamic=False)
    free = [inputs[name].detach() for name in "xwb" if name in inputs]
    if workload.startswith("ctc"):
        # Its kernels are time-major, so it gets that layout for free.
        free[0] = free[0].transpose(0, 1).contiguous().transpose(0, 1)
    for tensor in free:
        tensor.requires_grad_()

    def step() -> list[Tensor]:
        y = forward(*free)
        return [y.detach(), *torch.autograd.grad(y, free, inputs["seed_y"])]

    return step


def to_torch(arrays: dict[str, Array], device: str) -> dict[str, Tensor]:
    dtypes = {"F32": torch.float, "F16": torch.half, "BF16": torch.bfloat16, "I32": torch.int}
    return {
        name: torch.frombuffer(bytearray(it.data), dtype=dtypes[it.dtype]).view(it.shape).to(device)
        for name, it in arrays.items()
    }


def largest_error(got: list[Tensor], wanted: list[Tensor]) -> float:
    errors = [float((a.double() - b).norm() / b.norm()) for a, b in zip(got, wanted)]
    return math.inf if any(map(math.isnan, errors)) else max(errors)


def event_ms(step: Callable[[], object]) -> float:
    """The median of warm runs, each timed alone between two events, as `gradfuse bench` does."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    times: list[float] = []
    until = time.monotonic() + 0.2
    while len(times) < 10 or time.monotonic() < until:
        start.record()
        step()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return statistics.median(times[3:])


def replay_ms(step: Step) -> float:
    """The time without Python's and the launches' overhead, which gradfuse does not pay either."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        step()
    return event_ms(graph.replay)


def copy_bytes_per_ms(device: str) -> float:
    """Bytes read plus bytes written, on buffers far larger than any cache."""
    source = torch.ones(1 << 27, device=device)
    target = torch.empty_like(source)
    return float(
        2 * source.numel() * source.element_size() / event_ms(lambda: target.copy_(source))
    )
