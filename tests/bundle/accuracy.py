"""Holds results to PyTorch's in f64."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from jobs import Failure

# The norm of an output's error over the norm of the result in f64.
TOLERANCES = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1e-2}


def widened(tensor: Tensor) -> Tensor:
    return tensor.double() if tensor.is_floating_point() else tensor


def ensure_close(got: Sequence[Tensor], wanted: Sequence[Tensor], allowed: float) -> float:
    """Gives the largest error."""
    if [it.shape for it in got] != [it.shape for it in wanted]:
        raise Failure(f"expected {[it.shape for it in wanted]}, got {[it.shape for it in got]}")
    errors = [float((a.double() - b).norm() / b.norm()) for a, b in zip(got, wanted)]
    if any(math.isnan(error) or error > allowed for error in errors):
        spelled = ", ".join(f"{error:.1e}" for error in errors)
        raise Failure(f"the outputs differ from PyTorch's by {spelled}; allowed: {allowed:.0e}")
    return max(errors)
