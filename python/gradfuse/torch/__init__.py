"""PyTorch functions whose forward and backward passes are compiled graphs."""

from ._ctc import CTCLoss, ctc_loss
from ._function import Function, function
from ._norms import batch_norm, group_norm, instance_norm, layer_norm, rms_norm

__all__ = [
    "CTCLoss",
    "Function",
    "batch_norm",
    "ctc_loss",
    "function",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "rms_norm",
]
