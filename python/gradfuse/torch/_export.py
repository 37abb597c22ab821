"""CTC loss as a node of ONNX, for both of PyTorch's exporters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._errors import InvalidError

_ONNX_NODE = "gradfuse::CTCLoss"

is_traced: Callable[[], bool] = torch.jit.is_tracing


def _is_onnx_export() -> bool:
    return torch.onnx.is_in_onnx_export()


# After an error the exporter tries again under Dynamo, which always answers False unless it runs
# the call. This is `torch.compiler.assume_constant_result`, without its slow import.
vars(_is_onnx_export)["_dynamo_marked_constant"] = True


def ensure_exportable(normalize: bool | None) -> None:
    """The node has no check for logits, so a guess could silently give a wrong loss."""
    if normalize is None and _is_onnx_export():
        raise InvalidError(
            "ctc_loss: an export to ONNX needs `normalize`; pass normalize=True for logits, or "
            "normalize=False for log-probabilities"
        )


def exported_ctc_loss(*arguments: Any) -> Any:
    tensors, reduction = arguments[:4], arguments[5]
    if is_traced():
        return _TracedLoss.apply(*arguments)
    attributes = _attributes(*arguments[4:])
    shape = tensors[2].shape if reduction == "none" else ()
    dtype = tensors[0].dtype
    return torch.onnx.ops.symbolic(
        _ONNX_NODE, tensors, attributes, dtype=dtype, shape=shape, version=1
    )


def _attributes(blank: int, reduction: str, zero_infinity: bool, normalize: bool) -> dict[str, Any]:
    flags = {"time_major": 1, "zero_infinity": int(zero_infinity), "normalize": int(normalize)}
    return {"blank": blank, "reduction": reduction, **flags}


class _TracedLoss(torch.autograd.Function):
    """For the ONNX exporter that is built on TorchScript."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        # Only the type matters, and its tracer cannot follow our op.
        scores, reduction = arguments[0], arguments[5]
        zeros: Tensor = scores.new_zeros(scores.shape[1:2] if reduction == "none" else ())
        return zeros

    @staticmethod
    def symbolic(graph: Any, *arguments: Any) -> Any:
        attributes = _attributes(*arguments[4:]).items()
        typed = {f"{name}_{'s' if isinstance(it, str) else 'i'}": it for name, it in attributes}
        loss = graph.op(_ONNX_NODE, *arguments[:4], **typed)
        shape = [None] if arguments[5] == "none" else []
        return loss.setType(arguments[0].type().with_sizes(shape))
