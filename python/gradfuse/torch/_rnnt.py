"""The RNN transducer's loss with torchaudio's arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._errors import InvalidError
from ._integers import Lengths, as_labels
from ._op import MAY_WAIT, define
from ._text import Call


def rnnt_loss(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = -1,
    clamp: float = -1,
    reduction: str = "mean",
    fused_log_softmax: bool = True,
) -> Tensor:
    """`torchaudio.functional.rnnt_loss`.

    A positive `clamp` bounds each element of the gradient of a sample's own loss.
    """
    if logits.dim() != 4 or targets.dim() != 2:
        raise InvalidError(
            "expected logits [N, T, U + 1, C] and targets [N, U]; "
            f"got {logits.dim()} and {targets.dim()} axes"
        )
    reduce = reducer(reduction)
    labels = as_labels(logits, targets, "logit_lengths", logit_lengths, target_lengths)
    arguments = (*labels, blank, fused_log_softmax)
    clamps = clamp > 0 and logits.requires_grad and torch.is_grad_enabled()
    losses: Tensor = _Clamped.apply(logits, clamp, arguments) if clamps else _op(logits, *arguments)
    return reduce(losses)


def reducer(reduction: str) -> Callable[[Tensor], Tensor]:
    """Unlike CTC's, this mean does not divide by the lengths of the labels."""
    if reduction not in ("none", "sum", "mean"):
        raise InvalidError(f"`reduction` must be none, sum or mean, got {reduction!r}")
    if reduction == "none":
        return lambda losses: losses
    return torch.mean if reduction == "mean" else torch.sum


class RNNTLoss(torch.nn.Module):
    """`torchaudio.transforms.RNNTLoss`, computed by `rnnt_loss`."""

    def __init__(
        self,
        blank: int = -1,
        clamp: float = -1.0,
        reduction: str = "mean",
        fused_log_softmax: bool = True,
    ) -> None:
        super().__init__()
        self.blank, self.clamp = blank, clamp
        self.reduction, self.fused_log_softmax = reduction, fused_log_softmax

    def forward(
        self, logits: Tensor, targets: Tensor, logit_lengths: Lengths, target_lengths: Lengths
    ) -> Tensor:
        options = (self.blank, self.clamp, self.reduction, self.fused_log_softmax)
        return rnnt_loss(logits, targets, logit_lengths, target_lengths, *options)


class _Clamped(torch.autograd.Function):
    """The bound applies before the cotangent does, so the gradient is taken with the loss."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, bound: float, arguments: tuple[object, ...]) -> Tensor:
        with torch.enable_grad():
            leaf = logits.detach().requires_grad_()
            losses: Tensor = _op(leaf, *arguments)
            (gradient,) = torch.autograd.grad(losses.sum(), leaf)
        ctx.save_for_backward(gradient.clamp_(-bound, bound))
        return losses.detach()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None, None]:
        return ctx.saved_tensors[0] * cotangent.reshape(-1, 1, 1, 1), None, None


def _compute(
    logits: Tensor, labels: Tensor, frames: Tensor, lengths: Tensor, blank: int, normalize: bool
) -> Tensor:
    call = Call()
    # The labels come first, so that their length names the dim.
    targets = call.input("targets", labels, "NU")
    operands = [
        call.input("logits", logits, ["N", "T", "U + 1", int(logits.shape[3])]),
        targets,
        call.input("logit_lengths", frames, "N"),
        call.input("target_lengths", lengths, "N"),
    ]
    return call.apply("loss", "rnnt_loss", *operands, blank=blank, normalize=normalize)[0]


_op = define(
    "rnnt_loss(Tensor logits, Tensor targets, Tensor logit_lengths, Tensor target_lengths, "
    "int blank, bool normalize) -> Tensor",
    _compute,
    autocast=["cpu", "cuda"],
    tags=MAY_WAIT,
)
