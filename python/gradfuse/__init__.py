"""A tensor graph compiler with derived gradients. `gradfuse.torch` has its PyTorch functions."""

from ._errors import DTypeError, Error, InternalError, InvalidError, LimitError, UnsupportedError
from ._model import Model, TensorType, load, parse
from ._native import DeviceArray, __version__

__all__ = [
    "DTypeError",
    "DeviceArray",
    "Error",
    "InternalError",
    "InvalidError",
    "LimitError",
    "Model",
    "TensorType",
    "UnsupportedError",
    "__version__",
    "load",
    "parse",
]
