"""Labels and lengths, in the forms that PyTorch's losses take them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Union

import torch
from torch import Tensor

from .._errors import DTypeError

Lengths = Union[Tensor, Sequence[int], int]


def as_indices(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype in (torch.int32, torch.int64) else tensor.long()


def as_lengths(name: str, given: Lengths) -> Tensor:
    tensor = given if isinstance(given, Tensor) else torch.tensor(given)
    if tensor.is_floating_point() and tensor.numel() > 0:
        raise DTypeError(f"{name}: expected integers, got {tensor.dtype}")
    return as_indices(tensor if tensor.dim() == 1 else tensor.reshape(-1))


def as_labels(
    like: Tensor, targets: Tensor, name: str, frames: Lengths, lengths: Lengths
) -> list[Tensor]:
    """The targets and both lengths, on the device of `like`. Errors call `frames` by `name`."""
    tensors = [as_indices(targets), as_lengths(name, frames), as_lengths("target_lengths", lengths)]
    return [tensor.to(like.device) for tensor in tensors]
