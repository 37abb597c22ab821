"""Writes the graph of one op for the tensors that it is called with."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from .._errors import DTypeError
from ._graph import text_key
from ._op import apply

_DTYPES = {
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.int32: "i32",
    torch.int64: "i64",
}


class Call:
    def __init__(self) -> None:
        self._lines = ["gradfuse 1"]
        self._tensors: list[torch.Tensor] = []

    def input(self, name: str, tensor: torch.Tensor | None, dims: Sequence[object]) -> str:
        """Declares a tensor, and gives its operand."""
        if tensor is None:
            return "_"
        if tensor.dtype not in _DTYPES:
            raise DTypeError(f"`{name}`: expected one of {list(_DTYPES)}, got {tensor.dtype}")
        self._lines.append(f"input {name}: {_DTYPES[tensor.dtype]}[{', '.join(map(str, dims))}]")
        self._tensors.append(tensor)
        return name

    def state(self, *lines: str) -> None:
        """Adds statements of the text format."""
        self._lines += lines

    def apply(
        self, results: str, op: str, *operands: str, constant: int = 0, **attributes: object
    ) -> list[torch.Tensor]:
        return apply(self.key(results, op, *operands, **attributes), self._tensors, constant)

    def key(self, results: str, op: str, *operands: str, **attributes: object) -> str:
        settings = [f"{name}={_literal(value)}" for name, value in attributes.items()]
        lines = [f"{results} = {op}({', '.join([*operands, *settings])})", f"output {results}"]
        return text_key("\n".join(self._lines + lines))


def open_dims(count: int) -> list[object]:
    return [f"D{axis}" for axis in range(count)]


def _literal(value: object) -> str:
    return f'"{value}"' if isinstance(value, str) else repr(value).lower()
