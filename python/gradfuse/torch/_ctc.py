"""CTC loss with PyTorch's arguments."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._errors import InvalidError
from ._export import ensure_exportable, exported_ctc_loss, is_traced
from ._integers import Lengths, as_indices, as_lengths
from ._op import MAY_WAIT, define
from ._text import Call

# No rounding takes a log-probability this far above 0.
_PLAINLY_POSITIVE = 1e-3

_NOT_LOG_PROBS = (
    "ctc_loss: sample {0} has a positive score in frame {1}, so these are no log-probabilities; "
    "pass normalize=True for logits, or normalize=False to count the scores as they are"
)


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
    *,
    normalize: bool | None = None,
) -> Tensor:
    """`torch.nn.functional.ctc_loss`.

    With `normalize=True` it takes logits, and applies `log_softmax` itself. With `False` any scores
    count as they are. If it is left out they do too, but a positive one is an error.

    A sample with no alignment has an infinite loss and a gradient of 0.
    """
    if log_probs.dim() not in (2, 3) or targets.dim() not in (1, 2):
        raise InvalidError(
            "expected log_probs [T, N, C] or [T, C], and targets [N, S] or concatenated; "
            f"got {log_probs.dim()} and {targets.dim()} axes"
        )
    ensure_exportable(normalize)
    is_batched = log_probs.dim() == 3
    scores = log_probs if is_batched else log_probs.unsqueeze(1)
    frames = as_lengths("input_lengths", input_lengths).to(scores.device)
    lengths, labels = as_lengths("target_lengths", target_lengths), as_indices(targets)
    if labels.dim() == 1 and is_batched:
        labels, lengths = _padded(labels, lengths, scores.shape[0])
    elif labels.dim() == 1:
        labels = labels.unsqueeze(0)
    tensors = (scores, labels.to(scores.device), frames, lengths.to(scores.device))
    compute = exported_ctc_loss if torch.onnx.is_in_onnx_export() else _op
    loss: Tensor = compute(*tensors, blank, reduction, zero_infinity, normalize)
    return loss if is_batched or reduction != "none" else loss.squeeze(0)


class CTCLoss(torch.nn.CTCLoss):
    """`torch.nn.CTCLoss`, computed by `ctc_loss`."""

    normalize: bool | None = None

    def __init__(
        self,
        blank: int = 0,
        reduction: str = "mean",
        zero_infinity: bool = False,
        *,
        normalize: bool | None = None,
    ) -> None:
        super().__init__(blank, reduction, zero_infinity)
        self.normalize = normalize

    def forward(
        self, log_probs: Tensor, targets: Tensor, input_lengths: Lengths, target_lengths: Lengths
    ) -> Tensor:
        tensors = (log_probs, targets, input_lengths, target_lengths)
        options = (self.blank, self.reduction, self.zero_infinity)
        return ctc_loss(*tensors, *options, normalize=self.normalize)


def _padded(labels: Tensor, lengths: Tensor, frames: int) -> tuple[Tensor, Tensor]:
    """One row for each sample of concatenated labels, and the lengths to go with them."""
    total = labels.shape[0]
    if torch.compiler.is_compiling() or is_traced():
        # A trace cannot know the longest label. Any that outnumbers the frames has no alignment.
        shorter: Any = torch.minimum if is_traced() else torch.sym_min
        width, kept = shorter(total, frames + 1), lengths.clamp(max=frames + 1)
        if not torch.onnx.is_in_onnx_export():
            torch._assert_async(lengths.sum() == total, "target_lengths must add up to targets")
    else:
        counts = lengths.tolist()
        if sum(counts) != total:
            raise InvalidError(f"target_lengths add up to {sum(counts)}, but targets has {total}")
        width, kept = max([0, *counts]), lengths
    starts = (lengths.cumsum(0) - lengths).to(labels.device)
    positions = starts.unsqueeze(1) + torch.arange(width, device=labels.device)
    # A label past the end is out of range, so that the op reports it.
    return torch.cat([labels, labels.new_full([1], -1)])[positions.clamp(0, total)], kept


def _compute(
    scores: Tensor,
    labels: Tensor,
    frames: Tensor,
    lengths: Tensor,
    blank: int,
    reduction: str,
    zero_infinity: bool,
    normalize: bool | None,
) -> Tensor:
    # Most models give [N, T, C], which callers transpose. That is read as it lies.
    frame_stride, sample_stride = scores.stride()[:2]
    is_one_frame = scores.shape[0] == 1 and sample_stride == frame_stride
    time_major = not (is_one_frame or sample_stride > frame_stride)
    scores, axes = (scores, "TN") if time_major else (scores.transpose(0, 1), "NT")
    call = Call()
    operands = [
        call.input("log_probs", scores, [*axes, int(scores.shape[2])]),
        call.input("targets", labels, "NS"),
        call.input("input_lengths", frames, "N"),
        call.input("target_lengths", lengths, "N"),
    ]
    if normalize is None:
        call.state(*_refusal_of_logits(time_major))
    (loss,) = call.apply(
        "loss",
        "ctc_loss",
        *operands,
        blank=blank,
        time_major=time_major,
        reduction=reduction,
        zero_infinity=zero_infinity,
        normalize=bool(normalize),
    )
    return loss


def _refusal_of_logits(time_major: bool) -> list[str]:
    """Padding may hold anything, and +inf gives a loss of NaN as it does in PyTorch."""
    order = [1, 0, 2] if time_major else [0, 1, 2]
    return [
        f"peak = reshape(reduce_max(transpose(log_probs, {order}), axes=[2]), [N, T])",
        "frame = broadcast(reshape(iota(T, i64), [1, T]), [N, T])",
        "counts = frame < cast(reshape(input_lengths, [N, 1]), i64)",
        f"is_positive = counts & (peak > {_PLAINLY_POSITIVE}) & (peak < inf)",
        f'check(!is_positive, frame, "{_NOT_LOG_PROBS}", limit=0)',
    ]


_op = define(
    "ctc_loss(Tensor log_probs, Tensor targets, Tensor input_lengths, Tensor target_lengths, "
    "int blank, str reduction, bool zero_infinity, bool? normalize) -> Tensor",
    _compute,
    autocast=["cpu", "cuda"],
    tags=MAY_WAIT,
)
