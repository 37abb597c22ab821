"""Runs a graph where its tensors are: on PyTorch's threads, or on its stream and in its memory."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Sequence

import torch
from torch.utils.dlpack import from_dlpack, to_dlpack

from .. import _native
from .._errors import UnsupportedError
from . import _signature
from ._graph import Graph

_GPU_ALIGNMENT = 16

_FIRST_PROCESS = os.getpid()


def run(graph: Graph, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    tensors = [tensor.contiguous() for tensor in tensors]
    if tensors[0].is_cpu:
        threads = _threads(torch.get_num_threads(), os.getpid())
        outputs = graph.model.run_capsules([to_dlpack(tensor) for tensor in tensors], threads)
        return [from_dlpack(output) for output in outputs]
    if tensors[0].is_cuda:
        return _run_on_gpu(graph, tensors)
    raise UnsupportedError(f"expected tensors on the CPU or an NVIDIA GPU, got {tensors[0].device}")


def _run_on_gpu(graph: Graph, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """PyTorch's allocator keeps what is freed here for later work on the same stream."""
    _signature.check(graph.inputs, tensors)  # Only addresses go further.
    first = tensors[0]
    model = graph.on(str(first.device))
    tensors = [it.clone() if it.data_ptr() % _GPU_ALIGNMENT else it for it in tensors]
    shapes, workspace_bytes = model.needs([tensor.shape for tensor in tensors])
    outputs = [first.new_empty(shape, dtype=it.dtype) for shape, it in zip(shapes, graph.outputs)]
    workspace = first.new_empty(workspace_bytes, dtype=torch.uint8)
    model.launch(
        [(tensor.shape, tensor.data_ptr()) for tensor in tensors],
        [output.data_ptr() for output in outputs],
        workspace.data_ptr(),
        torch.cuda.current_stream(first.device).cuda_stream,
    )
    return outputs


@functools.cache
def _threads(count: int, process: int) -> _native.Threads:
    # In a forked child OpenMP would wait for ever for the parent's threads.
    return _native.Threads(count, _openmp() if process == _FIRST_PROCESS else None)


def _openmp() -> int | None:
    """The function that starts work on the threads of PyTorch's own ops, if they use OpenMP."""
    parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return None if parallel is None else ctypes.cast(parallel, ctypes.c_void_p).value
