"""The norms with PyTorch's arguments.

Channels are fixed in each graph, and all other dims are open. An export to ONNX takes PyTorch's own
ops, which give the standard nodes. It avoids `torch.nn.functional`, where a user may have put ours.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Optional

import torch
from torch import Tensor
from torch.onnx import is_in_onnx_export

from .._errors import InvalidError
from ._eager import is_plain
from ._op import apply, apply_plainly, define
from ._text import Call, open_dims

Maybe = Optional[Tensor]

_MOST_KEYS = 1024
_keys: dict[tuple[object, ...], str] = {}


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Maybe = None,
    bias: Maybe = None,
    eps: float = 1e-5,
) -> Tensor:
    """`torch.nn.functional.layer_norm`."""
    if is_plain(input, weight, bias):
        return _eagerly("layer_norm", input, normalized_shape, weight, bias, eps)
    compute = torch.layer_norm if is_in_onnx_export() else _layer_norm_op
    return compute(input, normalized_shape, weight, bias, eps)


def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Maybe = None, eps: float | None = None
) -> Tensor:
    """`torch.nn.functional.rms_norm`."""
    if is_plain(input, weight):
        return _eagerly("rms_norm", input, normalized_shape, weight, None, _rms_eps(input, eps))
    compute = torch.rms_norm if is_in_onnx_export() else _rms_norm_op
    return compute(input, list(normalized_shape), weight, eps)


def group_norm(
    input: Tensor, num_groups: int, weight: Maybe = None, bias: Maybe = None, eps: float = 1e-5
) -> Tensor:
    """`torch.nn.functional.group_norm`."""
    compute = torch.group_norm if is_in_onnx_export() else _group_norm_op
    return compute(input, num_groups, weight, bias, eps)


def instance_norm(
    input: Tensor,
    running_mean: Maybe = None,
    running_var: Maybe = None,
    weight: Maybe = None,
    bias: Maybe = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`torch.nn.functional.instance_norm`."""
    if is_in_onnx_export():
        tensors = (input, weight, bias, running_mean, running_var)
        return torch.instance_norm(*tensors, use_input_stats, momentum, eps, False)
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps)
    output: Tensor = _instance_norm_op(input, weight, bias, eps)
    if (running_mean is not None or running_var is not None) and input.numel() > 0:
        wide = input.detach().to(torch.promote_types(input.dtype, torch.float32))
        variance, mean = torch.var_mean(wide, dim=list(range(2, input.dim())))
        _update(running_mean, mean.mean(0), momentum)
        _update(running_var, variance.mean(0), momentum)
    return output


def batch_norm(
    input: Tensor,
    running_mean: Maybe,
    running_var: Maybe,
    weight: Maybe = None,
    bias: Maybe = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`torch.nn.functional.batch_norm`."""
    output: Tensor
    if is_in_onnx_export():
        tensors = (input, weight, bias, running_mean, running_var)
        output = torch.batch_norm(*tensors, training, momentum, eps, False)
    elif training:
        output, mean, variance = _batch_norm_op(input, weight, bias, eps)
        if input.numel() > 0:
            _update(running_mean, mean, momentum)
            _update(running_var, variance, momentum)
    elif running_mean is None or running_var is None:
        raise InvalidError("running_mean and running_var are needed outside training")
    else:
        output = _frozen_norm_op(input, running_mean, running_var, weight, bias, eps)
    return output


def _update(running: Maybe, batch: Tensor, momentum: float) -> None:
    if running is not None:
        running.detach().lerp_(batch.to(running.dtype), momentum)


def _eagerly(
    op: str, x: Tensor, shape: Sequence[int], weight: Maybe, bias: Maybe, eps: float
) -> Tensor:
    """`_over_last_axes`, without writing the graph again for a call like an earlier one."""
    tensors = [it for it in (x, weight, bias) if it is not None]
    types = [(it.dtype, it.dim()) for it in tensors]
    like = (op, x.shape[-len(shape) :], *shape, eps, weight is None, *types)
    key = _keys.get(like)
    if key is not None:
        return apply_plainly(key, tensors)[0]
    key = _key_over_last_axes(op, x, shape, weight, bias, eps)
    output = apply(key, tensors)[0]
    if len(_keys) >= _MOST_KEYS:
        _keys.clear()
    _keys[like] = key
    return output


def _over_last_axes(
    op: str, x: Tensor, shape: Sequence[int], weight: Maybe, bias: Maybe, eps: float
) -> Tensor:
    tensors = [it for it in (x, weight, bias) if it is not None]
    return apply(_key_over_last_axes(op, x, shape, weight, bias, eps), tensors)[0]


def _key_over_last_axes(
    op: str, x: Tensor, shape: Sequence[int], weight: Maybe, bias: Maybe, eps: float
) -> str:
    axis = x.dim() - len(shape)
    if not shape or axis < 0 or list(x.shape[axis:]) != list(shape):
        raise InvalidError(f"expected an input that ends in {list(shape)}, got {list(x.shape)}")
    dims = open_dims(x.dim())
    # Without parameters, even these lengths may differ from call to call.
    if weight is not None or bias is not None:
        dims[axis:] = map(int, shape)
    call = Call()
    operands = [
        call.input("input", x, dims),
        call.input("weight", weight, dims[axis:]),
        call.input("bias", bias, dims[axis:]),
    ]
    return call.key("result", op, *operands, axis=axis, epsilon=float(eps))


def _over_channels(
    op: str, x: Tensor, vectors: dict[str, Maybe], results: Sequence[str] = (), **attributes: object
) -> list[Tensor]:
    """Each of `vectors` has a value for each channel. `results` follow the output."""
    if x.dim() < 2:
        raise InvalidError(f"expected an input [N, C, ...], got {list(x.shape)}")
    channels, dims = int(x.shape[1]), open_dims(x.dim())
    # The output keeps the input's layout only where PyTorch's does, since callers view it.
    may_be_last = x.dim() in (4, 5) and channels > 1 and op != "instance_norm"
    is_last = bool(may_be_last and x.stride(1) == 1 and x.stride(-1) == channels)
    dims[-1 if is_last else 1] = channels
    call = Call()
    operands = [call.input("input", x.movedim(1, -1) if is_last else x, dims)]
    operands += [call.input(name, vector, [channels]) for name, vector in vectors.items()]
    names, count = ", ".join(["result", *results]), len(results)
    y, *rest = call.apply(names, op, *operands, constant=count, channels_last=is_last, **attributes)
    return [y.movedim(-1, 1) if is_last else y, *rest]


def _layer_norm(x: Tensor, shape: list[int], weight: Maybe, bias: Maybe, eps: float) -> Tensor:
    return _over_last_axes("layer_norm", x, shape, weight, bias, eps)


def _rms_norm(x: Tensor, shape: list[int], weight: Maybe, eps: float | None) -> Tensor:
    return _over_last_axes("rms_norm", x, shape, weight, None, _rms_eps(x, eps))


def _rms_eps(x: Tensor, eps: float | None) -> float:
    return torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps if eps is None else eps


def _group_norm(x: Tensor, groups: int, weight: Maybe, bias: Maybe, eps: float) -> Tensor:
    vectors = {"weight": weight, "bias": bias}
    return _over_channels("group_norm", x, vectors, groups=groups, epsilon=eps)[0]


def _instance_norm(x: Tensor, weight: Maybe, bias: Maybe, eps: float) -> Tensor:
    if all(length == 1 for length in x.shape[2:]):
        raise InvalidError(f"expected more than 1 value for each channel, got {list(x.shape)}")
    return _over_channels("instance_norm", x, {"weight": weight, "bias": bias}, epsilon=eps)[0]


def _batch_norm(x: Tensor, weight: Maybe, bias: Maybe, eps: float) -> tuple[Tensor, ...]:
    """Also gives the batch's mean and unbiased variance, as running ones with no momentum."""
    if x.dim() > 1 and x.numel() == x.shape[1] > 0:
        raise InvalidError(f"expected more than 1 value for each channel, got {list(x.shape)}")
    zeros = x.new_zeros(x.shape[1:2], dtype=torch.promote_types(x.dtype, torch.float32))
    vectors = {"weight": weight, "bias": bias, "running_mean": zeros, "running_var": zeros}
    settings = {"training": True, "momentum": 0.0, "unbiased": True, "epsilon": eps}
    return tuple(_over_channels("batch_norm", x, vectors, ["mean", "variance"], **settings))


def _frozen_norm(
    x: Tensor, mean: Tensor, variance: Tensor, weight: Maybe, bias: Maybe, eps: float
) -> Tensor:
    # A training call may update them in place before the backward pass.
    statistics = {"running_mean": mean.clone(), "running_var": variance.clone()}
    vectors = {"weight": weight, "bias": bias, **statistics}
    return _over_channels("batch_norm", x, vectors, epsilon=eps)[0]


_AFFINE = "Tensor? weight, Tensor? bias, float eps"

_layer_norm_op = define(
    f"layer_norm(Tensor input, SymInt[] normalized_shape, {_AFFINE}) -> Tensor",
    _layer_norm,
    autocast=["cuda"],
)
_rms_norm_op = define(
    "rms_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight, float? eps) -> Tensor",
    _rms_norm,
)
_group_norm_op = define(
    f"group_norm(Tensor input, int num_groups, {_AFFINE}) -> Tensor", _group_norm, autocast=["cuda"]
)
_instance_norm_op = define(f"instance_norm(Tensor input, {_AFFINE}) -> Tensor", _instance_norm)
_batch_norm_op = define(
    f"batch_norm(Tensor input, {_AFFINE}) -> (Tensor, Tensor, Tensor)", _batch_norm
)
_frozen_norm_op = define(
    f"frozen_batch_norm(Tensor input, Tensor mean, Tensor variance, {_AFFINE}) -> Tensor",
    _frozen_norm,
)
