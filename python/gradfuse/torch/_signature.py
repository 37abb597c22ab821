"""The types of a graph's inputs and outputs, in PyTorch's terms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .. import _native
from .._errors import DTypeError, InvalidError


class Port(NamedTuple):
    """An input or an output."""

    name: str
    dtype: torch.dtype
    axes: list[tuple[str, _native._Formula]]

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(text for text, _ in self.axes)}]"


def ports(described: list[_native._Described]) -> list[Port]:
    return [Port(name, getattr(torch, dtype), axes) for name, dtype, axes in described]


def check(inputs: Sequence[Port], tensors: Sequence[torch.Tensor]) -> None:
    """Checks all but the lengths, which only a run is sure to know."""
    if len(inputs) != len(tensors):
        raise InvalidError(f"expected {len(inputs)} inputs, got {len(tensors)}")
    for port, tensor in zip(inputs, tensors):
        if tensor.dtype != port.dtype or tensor.dim() != len(port.axes):
            error = InvalidError if tensor.dtype == port.dtype else DTypeError
            got = f"{tensor.dtype}{list(tensor.shape)}"
            raise error(f"input `{port.name}`: expected {port}, got {got}")
        if tensor.device != tensors[0].device:
            first = f"`{inputs[0].name}` is on {tensors[0].device}"
            raise InvalidError(f"input `{port.name}` is on {tensor.device}, but {first}")


def output_shapes(
    inputs: Sequence[Port], outputs: Sequence[Port], tensors: Sequence[torch.Tensor]
) -> list[list[Any]]:
    """The lengths may be symbolic, and are never compared, so that tracing guards on none."""
    lengths: dict[str, Any] = {}
    for port, tensor in zip(inputs, tensors):
        for (_, formula), length in zip(port.axes, tensor.shape):
            if isinstance(formula, str):
                lengths.setdefault(formula, length)
    return [[_evaluate(formula, lengths) for _, formula in port.axes] for port in outputs]


def _evaluate(formula: _native._Formula, lengths: dict[str, Any]) -> Any:
    if isinstance(formula, int):
        return formula
    if isinstance(formula, str):
        return lengths[formula]
    operator, operands = formula
    return _OPERATORS[operator](*(_evaluate(operand, lengths) for operand in operands))


def _divide(dividend: Any, divisor: Any) -> Any:
    """A dim divided by 0 is 0."""
    return dividend // torch.sym_max(divisor, 1) * torch.sym_min(divisor, 1)


_OPERATORS: dict[str, Any] = {
    "+": lambda *terms: sum(terms),
    "*": lambda *factors: math.prod(factors),
    "/": _divide,
    "min": torch.sym_min,
    "max": torch.sym_max,
}
