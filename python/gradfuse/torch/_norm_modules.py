"""PyTorch's norm modules, computed by our functions. Their state dicts are the same."""

from __future__ import annotations

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.instancenorm import _InstanceNorm

from ._norms import batch_norm, group_norm, instance_norm, layer_norm, rms_norm


class LayerNorm(nn.LayerNorm):
    """`torch.nn.LayerNorm`."""

    def forward(self, input: Tensor) -> Tensor:
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(nn.RMSNorm):
    """`torch.nn.RMSNorm`."""

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(nn.GroupNorm):
    """`torch.nn.GroupNorm`."""

    def forward(self, input: Tensor) -> Tensor:
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class _OverBatch(_BatchNorm):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)  # type: ignore[no-untyped-call]
        momentum = self.momentum or 0.0
        if self.training and self.track_running_stats and self.num_batches_tracked is not None:
            self.num_batches_tracked.add_(1)
            if self.momentum is None:
                momentum = 1 / float(self.num_batches_tracked)
        mean, variance = self.running_mean, self.running_var
        if self.training and not self.track_running_stats:
            mean = variance = None
        of_batch = self.training or (mean is None and variance is None)
        return batch_norm(
            input, mean, variance, self.weight, self.bias, of_batch, momentum, self.eps
        )


class _OverInstance(_InstanceNorm):
    def _apply_instance_norm(self, input: Tensor) -> Tensor:
        tensors = (input, self.running_mean, self.running_var, self.weight, self.bias)
        of_input = self.training or not self.track_running_stats
        return instance_norm(*tensors, of_input, self.momentum or 0.0, self.eps)


class BatchNorm1d(_OverBatch, nn.BatchNorm1d):
    """`torch.nn.BatchNorm1d`."""


class BatchNorm2d(_OverBatch, nn.BatchNorm2d):
    """`torch.nn.BatchNorm2d`."""


class BatchNorm3d(_OverBatch, nn.BatchNorm3d):
    """`torch.nn.BatchNorm3d`."""


class InstanceNorm1d(_OverInstance, nn.InstanceNorm1d):
    """`torch.nn.InstanceNorm1d`."""


class InstanceNorm2d(_OverInstance, nn.InstanceNorm2d):
    """`torch.nn.InstanceNorm2d`."""


class InstanceNorm3d(_OverInstance, nn.InstanceNorm3d):
    """`torch.nn.InstanceNorm3d`."""
