"""PyTorch functions whose forward and backward passes are compiled graphs."""

from ._align import forced_align
from ._ctc import CTCLoss, ctc_loss
from ._function import Function, function
from ._heads import joiner_rnnt_loss, linear_ctc_loss
from ._norm_modules import (
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    GroupNorm,
    InstanceNorm1d,
    InstanceNorm2d,
    InstanceNorm3d,
    LayerNorm,
    RMSNorm,
)
from ._norms import batch_norm, group_norm, instance_norm, layer_norm, rms_norm
from ._rnnt import RNNTLoss, rnnt_loss

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "CTCLoss",
    "Function",
    "GroupNorm",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "LayerNorm",
    "RMSNorm",
    "RNNTLoss",
    "batch_norm",
    "ctc_loss",
    "forced_align",
    "function",
    "group_norm",
    "instance_norm",
    "joiner_rnnt_loss",
    "layer_norm",
    "linear_ctc_loss",
    "rms_norm",
    "rnnt_loss",
]
