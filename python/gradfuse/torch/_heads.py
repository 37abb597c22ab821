"""A last layer together with its loss, so that the logits are never stored whole."""

from __future__ import annotations

from typing import Optional

from torch import Tensor

from .._errors import InvalidError
from ._integers import Lengths, as_labels
from ._op import MAY_WAIT, define
from ._rnnt import reducer
from ._text import Call

Maybe = Optional[Tensor]

_ACTIVATIONS = ("tanh", "relu", "sigmoid", "silu", "gelu")


def linear_ctc_loss(
    hidden: Tensor,
    weight: Tensor,
    bias: Maybe,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """`ctc_loss` of the logits `F.linear(hidden, weight, bias)`, where `hidden` is `[N, T, H]`."""
    if (hidden.dim(), weight.dim(), targets.dim()) != (3, 2, 2):
        raise InvalidError(
            "expected hidden [N, T, H], weight [C, H] and targets [N, S]; "
            f"got {hidden.dim()}, {weight.dim()} and {targets.dim()} axes"
        )
    labels = as_labels(hidden, targets, "input_lengths", input_lengths, target_lengths)
    loss: Tensor = _ctc_op(hidden, weight, bias, *labels, blank, reduction, zero_infinity)
    return loss


def joiner_rnnt_loss(
    encoded: Tensor,
    predicted: Tensor,
    weight: Tensor,
    bias: Maybe,
    targets: Tensor,
    logit_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = -1,
    reduction: str = "mean",
    activation: str = "tanh",
) -> Tensor:
    """`rnnt_loss` of a linear layer on `activation(encoded[:, :, None] + predicted[:, None])`."""
    if (encoded.dim(), predicted.dim(), weight.dim(), targets.dim()) != (3, 3, 2, 2):
        raise InvalidError(
            "expected encoded [N, T, H], predicted [N, U + 1, H], weight [C, H] and targets "
            f"[N, U]; got {encoded.dim()}, {predicted.dim()}, {weight.dim()} and {targets.dim()} "
            "axes"
        )
    reduce = reducer(reduction)
    if activation not in _ACTIVATIONS:
        raise InvalidError(f"`activation` must be one of {list(_ACTIVATIONS)}, got {activation!r}")
    labels = as_labels(encoded, targets, "logit_lengths", logit_lengths, target_lengths)
    losses: Tensor = _rnnt_op(encoded, predicted, weight, bias, *labels, blank, activation)
    return reduce(losses)


def _linear(call: Call, features: str, axes: str, weight: Tensor, bias: Maybe) -> str:
    classes, width = map(int, weight.shape)
    weights = call.input("weight", weight, [classes, width])
    product = f'contract({features}, {weights}, "{axes}h,ch->{axes}c")'
    return product if bias is None else f"{product} + {call.input('bias', bias, [classes])}"


def _before(length: str, ends: str) -> str:
    """Padding may hold anything, which a weight's gradient would otherwise multiply by 0."""
    return f"(iota({length}, i64) < cast({ends}, i64)[:, None])[:, :, None]"


def _ctc(
    hidden: Tensor,
    weight: Tensor,
    bias: Maybe,
    labels: Tensor,
    frames: Tensor,
    lengths: Tensor,
    blank: int,
    reduction: str,
    zero_infinity: bool,
) -> Tensor:
    call = Call()
    call.input("hidden", hidden, ["N", "T", int(weight.shape[1])])
    operands = [
        call.input("targets", labels, "NS"),
        call.input("input_lengths", frames, "N"),
        call.input("target_lengths", lengths, "N"),
    ]
    features = f"select({_before('T', 'input_lengths')}, hidden, 0)"
    logits = _linear(call, features, "nt", weight, bias)
    settings = {"blank": blank, "reduction": reduction, "zero_infinity": zero_infinity}
    return call.apply("loss", "ctc_loss", logits, *operands, constant=0, **settings)[0]


def _rnnt(
    encoded: Tensor,
    predicted: Tensor,
    weight: Tensor,
    bias: Maybe,
    labels: Tensor,
    frames: Tensor,
    lengths: Tensor,
    blank: int,
    activation: str,
) -> Tensor:
    call, width = Call(), int(weight.shape[1])
    operands = [
        call.input("targets", labels, "NU"),
        call.input("logit_lengths", frames, "N"),
        call.input("target_lengths", lengths, "N"),
    ]
    call.input("encoded", encoded, ["N", "T", width])
    call.input("predicted", predicted, ["N", "U + 1", width])
    call.state(
        f"heard = select({_before('T', 'logit_lengths')}, encoded, 0)",
        f"said = select({_before('U + 1', 'target_lengths + 1')}, predicted, 0)",
    )
    joint = f"{activation}(heard[:, :, None] + said[:, None])"
    logits = _linear(call, joint, "ntu", weight, bias)
    return call.apply("loss", "rnnt_loss", logits, *operands, blank=blank)[0]


_LAYER = "Tensor weight, Tensor? bias, Tensor targets, Tensor lengths, Tensor target_lengths"

_ctc_op = define(
    f"linear_ctc_loss(Tensor hidden, {_LAYER}, int blank, str reduction, bool zero_infinity)"
    " -> Tensor",
    _ctc,
    autocast=["cpu", "cuda"],
    tags=MAY_WAIT,
)
_rnnt_op = define(
    f"joiner_rnnt_loss(Tensor encoded, Tensor predicted, {_LAYER}, int blank, str activation)"
    " -> Tensor",
    _rnnt,
    autocast=["cpu", "cuda"],
    tags=MAY_WAIT,
)
