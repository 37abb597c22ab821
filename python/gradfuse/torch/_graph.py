"""Graphs by key, since an op's arguments can be text but no object.

A key is that of a root, followed by the steps that derive a graph from it. So a backward pass that
PyTorch takes from its cache on disk finds its graph, though this process has never derived it.
"""

from __future__ import annotations

import functools
import json
import weakref
from collections.abc import Sequence
from typing import NamedTuple

from .. import _native
from .._errors import InvalidError
from ._signature import Port, ports

_SEPARATOR = "\n#"

_files: weakref.WeakValueDictionary[str, Graph] = weakref.WeakValueDictionary()


class Step(NamedTuple):
    """`forward`, `backward` or `pullback`, with the positions of outputs and of inputs.

    Or else `promoted`, with the dtype that gives way and the one that takes its place.
    """

    kind: str
    of: tuple[int, ...] = ()
    wrt: tuple[int, ...] = ()
    dtypes: tuple[str, ...] = ()


class Graph:
    """A model with all that has been derived from it or compiled for a device."""

    def __init__(self, key: str, model: _native.Model, step: Step | None = None) -> None:
        self.key, self.model, self.step = key, model, step
        self.inputs, self.outputs = ports(model.inputs()), ports(model.outputs())
        self._derived: dict[Step, Graph] = {}
        self._sources: dict[tuple[int, ...], list[int]] = {}
        self._placed: dict[str, _native.Model] = {}

    @functools.cached_property
    def has_checks(self) -> bool:
        return self.model.has_checks()

    def derived(self, step: Step) -> Graph:
        if step not in self._derived:
            self._derive(step)
        return self._derived[step]

    def sources(self, of: tuple[int, ...]) -> list[int]:
        """The inputs that these outputs depend on."""
        if of not in self._sources:
            self._sources[of] = self.model.sources(of)
        return self._sources[of]

    def on(self, device: str) -> _native.Model:
        if device not in self._placed:
            self._placed[device] = self.model.at(place(device))
        return self._placed[device]

    def _derive(self, step: Step) -> None:
        of, wrt = _names(self.outputs, step.of), _names(self.inputs, step.wrt)
        if step.kind == "pullback":
            models = {"pullback": self.model.pullback(of, wrt)}
        elif step.kind == "promoted":
            models = {"promoted": self.model.promoted(*step.dtypes)}
        else:
            models = dict(zip(["forward", "backward"], self.model.split(of, wrt)))
        for kind, model in models.items():
            made = step._replace(kind=kind)
            self._derived[made] = Graph(self.key + _SEPARATOR + json.dumps(made), model, made)


def place(device: str = "cpu") -> _native.Place:
    """A graph has no threads of its own, since each run is given PyTorch's."""
    return _native.Place(device, 1, True)


def text_key(text: str) -> str:
    """The version is in it, since another release may save other values for the backward pass."""
    return f"{text} # {_native.__version__}"


def register_file(name: str, model: _native.Model) -> Graph:
    """Its key holds while the result is alive."""
    key = f"file {name} {_native.__version__}"
    graph = _files[key] = Graph(key, model)
    return graph


def lineage(key: str) -> list[Graph]:
    """The root first, and the graph of `key` last."""
    root, steps = _split(key)
    graph = _files.get(root) if root.startswith("file ") else _parsed(root)
    if graph is None:
        raise InvalidError("the `gradfuse.torch.function` that this call belongs to is gone")
    graphs = [graph]
    for step in steps:
        graphs.append(graphs[-1].derived(step))
    return graphs


@functools.lru_cache(maxsize=1024)
def _split(key: str) -> tuple[str, list[Step]]:
    root, *steps = key.split(_SEPARATOR)
    return root, [Step(kind, *map(tuple, lists)) for kind, *lists in map(json.loads, steps)]


@functools.cache
def _parsed(text: str) -> Graph:
    return Graph(text, _native.Model.parse(text, place()))


def _names(among: Sequence[Port], positions: Sequence[int]) -> list[str]:
    return [among[position].name for position in positions]
