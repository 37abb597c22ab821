"""Any graph as a differentiable function."""

from __future__ import annotations

import hashlib
import itertools
import os
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from .._errors import InvalidError
from .._model import Path, names, read
from ._graph import lineage, place, register_file
from ._op import apply, define

_loads = itertools.count()


class _File:
    """A loaded file. A copy shares its graph, and a pickle reads the file again."""

    def __init__(
        self, path: str, train: list[str], dims: dict[str, int], constants: dict[str, object]
    ) -> None:
        self._arguments = (path, train, dims, constants)
        model, self.weights = read(path, place(), dims, constants).with_weights_as_inputs(train)
        # PyTorch's caches must take a changed file for another, and each load has its own weights.
        status = os.stat(path)
        identity = repr([self._arguments, status.st_size, status.st_mtime_ns, next(_loads)])
        self.graph = register_file(hashlib.sha256(identity.encode()).hexdigest()[:32], model)
        self.key = self.graph.key

    def __deepcopy__(self, memo: object) -> _File:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _File, self._arguments


class Function(torch.nn.Module):
    """A graph as a module. `function` makes one.

    It takes the graph's inputs by position or by name, and gives its one output or a tuple of all.
    `weights` has the parameters, in the order of `weight_names`.
    """

    def __init__(self, file: _File) -> None:
        super().__init__()
        self._file = file
        self.weights = torch.nn.ParameterList(from_dlpack(weight) for weight in file.weights)
        inputs = [port.name for port in file.graph.inputs]
        count = len(inputs) - len(self.weights)
        self.input_names, self.weight_names = inputs[:count], inputs[count:]
        self.output_names = [port.name for port in file.graph.outputs]

    def forward(self, /, *inputs: Tensor, **named: Tensor) -> Any:
        rest = self.input_names[len(inputs) :]
        if len(inputs) > len(self.input_names) or sorted(named) != sorted(rest):
            got = f"{len(inputs)} by position and {list(named)}"
            raise InvalidError(f"expected the inputs {self.input_names}, got {got}")
        outputs = _op(self._file.key, [*inputs, *(named[name] for name in rest), *self.weights])
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def function(
    path: Path,
    train: str | Iterable[str] = (),
    *,
    dims: Mapping[str, int] | None = None,
    constants: Mapping[str, object] | None = None,
) -> Function:
    """Makes a `.gf` or ONNX file a differentiable function of its inputs.

    The weights that `train` names or globs become parameters. `dims` and `constants` are as in
    `gradfuse.load`.
    """
    file = _File(os.path.abspath(path), names(train), dict(dims or {}), dict(constants or {}))
    if not file.graph.inputs:
        raise InvalidError(f"{os.fspath(path)}: a function needs an input or a weight to train")
    return Function(file)


def _call(key: str, tensors: list[Tensor]) -> list[Tensor]:
    if torch.is_autocast_enabled(tensors[0].device.type):
        dtypes = [port.dtype for port in lineage(key)[-1].inputs]
        tensors = [
            tensor.to(dtype) if tensor.is_floating_point() and dtype.is_floating_point else tensor
            for tensor, dtype in zip(tensors, dtypes)
        ]
    return apply(key, tensors)


_op = define("call(str key, Tensor[] tensors) -> Tensor[]", _call)
