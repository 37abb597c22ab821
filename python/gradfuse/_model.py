"""Models: loading, running, deriving and saving them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Union

from . import _native

Path = Union[str, "os.PathLike[str]"]


class TensorType(NamedTuple):
    """A dtype by NumPy's name for it, and a shape in which an open dim is text."""

    dtype: str
    shape: tuple[int | str, ...]


class Model:
    """A graph or a saved program on a device. `load` and `parse` make one.

    It compiles at its first run, and again only if a run needs another variant: for its class of
    size, or for another meaning of an ONNX file. Any number of threads may run it at once.
    """

    def __init__(self, native: _native.Model) -> None:
        self._native = native

    @property
    def inputs(self) -> dict[str, TensorType]:
        """The type of each input, in the model's order."""
        return _types(self._native.inputs())

    @property
    def outputs(self) -> dict[str, TensorType]:
        """The type of each output, in the model's order."""
        return _types(self._native.outputs())

    def run(self, inputs: Mapping[str, object]) -> dict[str, Any]:
        """Computes the outputs as NumPy arrays, or as `DeviceArray`s if an input is on the GPU.

        Inputs are NumPy arrays or DLPack tensors. They are read in place, so no other thread may
        write them meanwhile. Items that are not inputs are ignored.
        """
        return self._native.run(inputs)

    def with_hints(self, lengths: Mapping[str, int]) -> Model:
        """The same model, compiled and saved for open dims of about these lengths.

        Any other lengths still run.
        """
        return Model(self._native.with_hints(dict(lengths)))

    def grad(self, wrt: str | Iterable[str], of: str | None = None) -> Model:
        """A model that also gives `grad_<name>` for each input or weight that `wrt` names or globs.

        `of` is the first output by default. Unless it is a scalar, a new input `seed_<of>` holds
        its cotangent.
        """
        return Model(self._native.grad(of, names(wrt)))

    def save(self, path: Path, target: str | None = None) -> None:
        """Writes the graph to a `.gf` file, or a compiled program to a `.gfx` file.

        A program is for the model's device, unless `target` names a CPU level or an SM.
        """
        self._native.save(os.fspath(path), target)

    def emit(self, stage: str, target: str | None = None) -> str:
        """The text of one stage of compilation, as `gradfuse compile --emit` prints it."""
        return self._native.emit(stage, target)

    def __repr__(self) -> str:
        inputs = (f"{name}: {ty.dtype}{list(ty.shape)}" for name, ty in self.inputs.items())
        return f"<gradfuse.Model of {', '.join(inputs) or 'no inputs'}>"


def load(
    path: Path,
    device: str = "cpu",
    *,
    threads: int | None = None,
    dims: Mapping[str, int] | None = None,
    constants: Mapping[str, object] | None = None,
    cache: bool = True,
    tf32: bool = False,
) -> Model:
    """Reads a `.gf`, `.onnx`, `.gfx` or Paddle model for `cpu`, `cuda`, `cuda:N` or `cuda-sim`.

    `threads` are all of the CPU's by default. `dims` fixes open dims. `constants` fixes ONNX
    inputs, such as those that decide shapes. `cache` keeps compiled programs on disk. `tf32` lets
    a GPU from sm_80 on round the f32 operands of products to TF32.
    """
    return Model(read(path, _native.Place(device, threads, cache, tf32), dims, constants))


def parse(
    text: str,
    device: str = "cpu",
    *,
    threads: int | None = None,
    cache: bool = True,
    tf32: bool = False,
) -> Model:
    """Like `load`, for the text of a `.gf` file whose weights are inline."""
    return Model(_native.Model.parse(text, _native.Place(device, threads, cache, tf32)))


def read(
    path: Path,
    place: _native.Place,
    dims: Mapping[str, int] | None,
    constants: Mapping[str, object] | None,
) -> _native.Model:
    os.stat(path)  # So that a missing file raises Python's own exception.
    return _native.Model.load(os.fspath(path), place, dict(constants or {}), dict(dims or {}))


def names(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _types(described: list[_native._Described]) -> dict[str, TensorType]:
    return {
        name: TensorType(dtype, tuple(it if isinstance(it, int) else text for text, it in axes))
        for name, dtype, axes in described
    }
