"""Forced alignment with torchaudio's arguments."""

from __future__ import annotations

import torch
from torch import Tensor

from .._errors import InvalidError
from ._integers import Lengths, as_indices, as_lengths
from ._op import MAY_WAIT, define
from ._text import Call


def forced_align(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths | None = None,
    target_lengths: Lengths | None = None,
    blank: int = 0,
) -> tuple[Tensor, Tensor]:
    """`torchaudio.functional.forced_align`, for any batch size.

    It gives each frame's class on the likeliest path, and its score. A sample with no alignment
    gets -1 and -inf.
    """
    if log_probs.dim() != 3 or targets.dim() != 2:
        raise InvalidError(
            "expected log_probs [N, T, C] and targets [N, L]; "
            f"got {log_probs.dim()} and {targets.dim()} axes"
        )

    def lengths(name: str, given: Lengths | None, of: Tensor) -> Tensor:
        whole = torch.full(of.shape[:1], of.shape[1])
        return (whole if given is None else as_lengths(name, given)).to(log_probs.device)

    frames = lengths("input_lengths", input_lengths, log_probs)
    counts = lengths("target_lengths", target_lengths, targets)
    path, scores = _op(log_probs, as_indices(targets).to(log_probs.device), frames, counts, blank)
    return path, scores


def _compute(
    scores: Tensor, labels: Tensor, frames: Tensor, lengths: Tensor, blank: int
) -> tuple[Tensor, ...]:
    call = Call()
    operands = [
        call.input("log_probs", scores, ["N", "T", int(scores.shape[2])]),
        call.input("targets", labels, "NL"),
        call.input("input_lengths", frames, "N"),
        call.input("target_lengths", lengths, "N"),
    ]
    return tuple(call.apply("path, scores", "ctc_align", *operands, blank=blank, normalize=False))


_op = define(
    "forced_align(Tensor log_probs, Tensor targets, Tensor input_lengths, Tensor target_lengths, "
    "int blank) -> (Tensor, Tensor)",
    _compute,
    tags=MAY_WAIT,
)
