"""The workloads in PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from jobs import Failure


def torch_forward(workload: str, system: str, inputs: dict[str, Tensor]) -> Callable[..., Tensor]:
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

    if system == "wheel":
        from gradfuse.torch import ctc_loss

        given = inputs["labels"], inputs["frames"], inputs["lengths"]
        return lambda x: ctc_loss(x.transpose(0, 1), *given, reduction="none", normalize=True)

    # PyTorch gives cuDNN the labels that are i32, joined and on the host, and keeps the others.
    labels = inputs["labels"].flatten().cpu() if system == "cuDNN" else inputs["labels"].long()
    # PyTorch takes lists, though its types do not say so.
    frames: Any = inputs["frames"].tolist()
    lengths: Any = inputs["lengths"].tolist()

    def ctc(x: Tensor) -> Tensor:
        # Neither of its CTC kernels takes 16-bit floats.
        scores = x.transpose(0, 1).log_softmax(-1, torch.promote_types(x.dtype, torch.float32))
        loss = F.ctc_loss(scores, labels, frames, lengths, reduction="none")
        if system == "cuDNN" and x.is_cuda and "Cudnn" not in str(loss.grad_fn):
            raise Failure("PyTorch did not choose cuDNN")
        return loss.to(x.dtype)

    return ctc


class Step:
    """A workload's two passes, as a training step runs them."""

    def __init__(self, workload: str, system: str, inputs: dict[str, Tensor]) -> None:
        self.function = torch_forward(workload, system, inputs)
        if system == "Inductor":
            torch.compiler.reset()
            self.function = torch.compile(self.function, dynamic=False)
        self.seed = inputs["seed_y"]
        self.free = [inputs[name].detach() for name in "xwb" if name in inputs]
        if workload.startswith("ctc"):
            # PyTorch's kernels are time-major, so it gets that layout for free.
            self.free[0] = self.free[0].transpose(0, 1).contiguous().transpose(0, 1)
        for tensor in self.free:
            tensor.requires_grad_()

    def forward(self) -> None:
        self.y = self.function(*self.free)

    def backward(self) -> None:
        self.gradients = torch.autograd.grad(self.y, self.free, self.seed)

    def results(self) -> list[Tensor]:
        self.forward()
        self.backward()
        return [self.y.detach(), *self.gradients]
