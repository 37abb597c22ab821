"""Any graph as a differentiable function."""

from __future__ import annotations

import hashlib
import itertools
import os
import uuid
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from .. import _native
from .._errors import InvalidError, UnsupportedError
from .._model import Model, Path, names, read
from ._dtypes import apply_following
from ._graph import lineage, place, register_file
from ._op import define

_loads = itertools.count()


class _File:
    """A loaded graph. A copy shares it, and a pickle reads its file or its text again."""

    def __init__(
        self,
        source: str | Model,
        train: list[str],
        dims: dict[str, int],
        constants: dict[str, object],
    ) -> None:
        self._arguments = (source, train, dims, constants)
        # PyTorch's caches must take a changed file for another, and each load has its own weights.
        identity = [self._arguments, next(_loads)]
        if isinstance(source, Model):
            model = source._native.at(place())
            identity.append(uuid.uuid4())
        elif _is_text(source):
            model = _native.Model.parse(source, place())
        else:
            model, status = read(source, place(), dims, constants), os.stat(source)
            identity += [status.st_size, status.st_mtime_ns]
        model, self.weights = model.with_weights_as_inputs(train)
        name = hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
        self.graph = register_file(name, model)
        self.key = self.graph.key

    def __deepcopy__(self, memo: object) -> _File:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self._arguments[0], Model):
            raise UnsupportedError("a function of a model cannot be pickled; save its state_dict")
        return _File, self._arguments


def _is_text(source: object) -> bool:
    """A graph has at least two lines."""
    return isinstance(source, str) and "\n" in source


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

    def emit(self, stage: str, target: str | None = None, *, wrt: str | Iterable[str] = ()) -> str:
        """One stage of compilation, as `gradfuse.Model.emit` gives it.

        With `wrt`, the graph also has the gradients of its first output by those inputs.
        """
        model = Model(self._file.graph.model)
        return (model.grad(wrt) if wrt else model).emit(stage, target)


def function(
    path: Path | Model,
    train: str | Iterable[str] = (),
    *,
    dims: Mapping[str, int] | None = None,
    constants: Mapping[str, object] | None = None,
) -> Function:
    """Makes a graph a differentiable function of its inputs.

    `path` is a `.gf` or ONNX file, the text of a graph, or a `gradfuse.Model`. The weights that
    `train` names or globs become parameters. `dims` and `constants` are as in `gradfuse.load`.
    """
    source: str | Model
    if isinstance(path, Model) or (isinstance(path, str) and _is_text(path)):
        if dims or constants:
            raise InvalidError("`dims` and `constants` apply only to a file")
        source, where = path, ""
    else:
        source, where = os.path.abspath(path), f"{os.fspath(path)}: "
    file = _File(source, names(train), dict(dims or {}), dict(constants or {}))
    if not file.graph.inputs:
        raise InvalidError(f"{where}a function needs an input or a weight to train")
    return Function(file)


def _call(key: str, tensors: list[Tensor]) -> list[Tensor]:
    graph = lineage(key)[-1]
    if torch.is_autocast_enabled(tensors[0].device.type):
        dtypes = [port.dtype for port in graph.inputs]
        tensors = [
            tensor.to(dtype) if tensor.is_floating_point() and dtype.is_floating_point else tensor
            for tensor, dtype in zip(tensors, dtypes)
        ]
    return apply_following(graph, tensors)


_op = define("call(str key, Tensor[] tensors) -> Tensor[]", _call)
