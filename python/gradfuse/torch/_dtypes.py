"""Lets a graph follow the dtypes of its arguments, as PyTorch's own functions do."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ._graph import Graph, Step
from ._op import apply

# The widest come first, so that no value is promoted twice.
_PROMOTED = (torch.float32, torch.float16, torch.bfloat16, torch.int32)


def apply_following(graph: Graph, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Wider arguments promote the graph. Narrower ones are cast, and float results cast back."""
    if all(tensor.dtype == port.dtype for tensor, port in zip(tensors, graph.inputs)):
        return apply(graph.key, tensors)
    given = _given(graph, tensors)
    results = [port.dtype for port in graph.outputs]
    for declared in _PROMOTED:
        wide = torch.promote_types(declared, given.get(declared, declared))
        if wide != declared:
            dtypes = tuple(str(it).removeprefix("torch.") for it in (declared, wide))
            graph = graph.derived(Step("promoted", dtypes=dtypes))
    tensors = [
        tensor.to(port.dtype) if _holds(port.dtype, tensor.dtype) else tensor
        for tensor, port in zip(tensors, graph.inputs)
    ]
    return [
        output.to(given.get(declared, output.dtype)) if declared.is_floating_point else output
        for output, declared in zip(apply(graph.key, tensors), results)
    ]


def _given(graph: Graph, tensors: Sequence[Tensor]) -> dict[torch.dtype, torch.dtype]:
    """For each declared dtype, the common one of the arguments of its kind."""
    given: dict[torch.dtype, torch.dtype] = {}
    for tensor, port in zip(tensors, graph.inputs):
        if _kind(tensor.dtype) == _kind(port.dtype):
            known = given.get(port.dtype, tensor.dtype)
            given[port.dtype] = torch.promote_types(known, tensor.dtype)
    return given


def _holds(wide: torch.dtype, narrow: torch.dtype) -> bool:
    return _kind(wide) == _kind(narrow) and torch.promote_types(wide, narrow) == wide


def _kind(dtype: torch.dtype) -> object:
    if dtype in (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64):
        return int
    if dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
        return float
    return dtype
