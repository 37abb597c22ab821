"""Tells when a call may bypass PyTorch's dispatcher, which takes longer than a small norm does."""

from __future__ import annotations

import functools
import operator

import torch
from torch import Tensor

_C = torch._C


def _key_set(*names: str) -> int:
    keys = [_C.DispatchKeySet(getattr(_C.DispatchKey, name)).raw_repr() for name in names]
    return functools.reduce(operator.or_, keys)


_ALWAYS_INCLUDED = _key_set("BackendSelect", "ADInplaceOrView")

# The second was made in inference mode.
_PLAIN_TENSORS = (
    _key_set("CPU", "AutocastCPU", "AutogradCPU", "ADInplaceOrView"),
    _key_set("CPU", "AutocastCPU"),
)


def is_plain(*tensors: Tensor | None) -> bool:
    """Whether these are ordinary tensors on the CPU, and nothing watches or changes the call."""
    if torch.compiler.is_compiling():
        return False
    for tensor in tensors:
        if tensor is not None and (
            type(tensor) not in (Tensor, torch.nn.Parameter)
            or _C._dispatch_keys(tensor).raw_repr() not in _PLAIN_TENSORS
        ):
            return False
    return (
        _C._dispatch_tls_local_include_set().raw_repr() & ~_ALWAYS_INCLUDED == 0
        and not _C._is_torch_function_mode_enabled()
        and not _C._is_any_autocast_enabled()
        and not torch.autograd._profiler_enabled()
    )
