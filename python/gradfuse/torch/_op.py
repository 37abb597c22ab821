"""`gradfuse::run`, the one op that computes. Its derivative is itself, on a derived graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import _devices, _signature
from ._graph import Graph, Step, lineage

_library = torch.library.Library("gradfuse", "FRAGMENT")

# Traced code holds only keys, and may outlive the function that it was traced from.
_traced: set[Graph] = set()


def define(schema: str, kernel: Callable[..., Any], autocast: Sequence[str] = ()) -> Any:
    """An op made of other ops, which `torch.compile` takes whole without reading its source.

    It computes in float32 under autocast on the devices in `autocast`.
    """
    name = _library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    _library.impl(name, kernel, "CompositeImplicitAutograd")
    for device in autocast:
        torch.library.register_autocast(f"gradfuse::{name}", device, torch.float32, lib=_library)
    return getattr(torch.ops.gradfuse, name).default


def apply(key: str, tensors: Sequence[torch.Tensor], constant: int = 0) -> list[torch.Tensor]:
    """Runs a graph differentiably, but for its last `constant` outputs."""
    graph = lineage(key)[-1]
    _signature.check(graph.inputs, tensors)
    count = len(graph.outputs)
    of = [it for it in range(count - constant) if graph.outputs[it].dtype.is_floating_point]
    wrt = [it for it, tensor in enumerate(tensors) if tensor.requires_grad]
    if of and wrt and torch.is_grad_enabled():
        graph = graph.derived(str(Step("forward", of, wrt)))
    return _run(graph, tensors)[:count]


def _run(graph: Graph, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    outputs: list[torch.Tensor] = torch.ops.gradfuse.run.default(graph.key, tensors)
    return outputs


def _compute(key: str, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    graph = lineage(key)[-1]
    _signature.check(graph.inputs, tensors)
    return _devices.run(graph, tensors)


def _outline(key: str, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    graphs = lineage(key)
    _traced.add(graphs[0])
    inputs, outputs = graphs[-1].inputs, graphs[-1].outputs
    shapes = _signature.output_shapes(inputs, outputs, tensors)
    return [tensors[0].new_empty(shape, dtype=it.dtype) for shape, it in zip(shapes, outputs)]


def _save(ctx: Any, inputs: tuple[str, list[torch.Tensor]], output: list[torch.Tensor]) -> None:
    key, tensors = inputs
    ctx.graphs = lineage(key)
    ctx.set_materialize_grads(False)
    step = ctx.graphs[-1].step
    ctx.is_split = step is not None and step.kind == "forward"
    saved = output[len(ctx.graphs[-2].outputs) :] if ctx.is_split else []
    if ctx.is_split:
        ctx.mark_non_differentiable(*(it for at, it in enumerate(output) if at not in step.of))
    ctx.save_for_backward(*tensors, *saved)


def _differentiate(ctx: Any, cotangents: list[Any]) -> tuple[None, list[torch.Tensor | None]]:
    ran = ctx.graphs[-1]
    whole = ctx.graphs[-2] if ctx.is_split else ran
    of = [at for at, cotangent in enumerate(cotangents) if cotangent is not None]
    wrt = [at for at, is_needed in enumerate(ctx.needs_input_grad[1]) if is_needed]
    seeds, tensors, count = [cotangents[at] for at in of], ctx.saved_tensors, len(whole.inputs)
    if not of:
        gradients = []
    # The saved values have no history, so a second derivative starts again from the inputs.
    elif ran.step == ("forward", of, wrt) and not torch.is_grad_enabled():
        backward = whole.derived(str(Step("backward", of, wrt)))
        ports = whole.inputs + ran.outputs[len(whole.outputs) :]
        by_name = {port.name: tensor for port, tensor in zip(ports, tensors)}
        taken = [by_name[port.name] for port in backward.inputs[: -len(seeds)]]
        gradients = _run(backward, taken + seeds)
    else:
        gradients = _run(whole.derived(str(Step("pullback", of, wrt))), [*tensors[:count], *seeds])
    by_position = dict(zip(wrt, gradients))
    return None, [by_position.get(at) for at in range(count)]


_library.define("run(str key, Tensor[] tensors) -> Tensor[]", tags=[torch.Tag.pt2_compliant_tag])
torch.library.register_kernel("gradfuse::run", None, _compute, lib=_library)
torch.library.register_fake("gradfuse::run", _outline, lib=_library)
torch.library.register_autograd("gradfuse::run", _differentiate, setup_context=_save, lib=_library)
