"""`gradfuse::run`, the op that computes. Its derivative is itself, on a derived graph.

On a GPU it waits to read a graph's checks, which a CUDA graph cannot hold. `gradfuse::launch` is
the same op for graphs that have none, and `torch.compile` may capture it.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._errors import UnsupportedError
from . import _devices, _signature
from ._eager import is_plain
from ._graph import Graph, Step, lineage

_library = torch.library.Library("gradfuse", "FRAGMENT")

CAPTURABLE = (torch.Tag.pt2_compliant_tag,)
MAY_WAIT = (*CAPTURABLE, torch.Tag.cudagraph_unsafe)

# Traced code holds only keys, and may outlive the function that it was traced from.
_traced: set[Graph] = set()


def define(
    schema: str,
    kernel: Callable[..., Any],
    autocast: Sequence[str] = (),
    tags: Sequence[torch.Tag] = CAPTURABLE,
) -> Any:
    """An op made of other ops, which `torch.compile` takes whole without reading its source.

    It computes in float32 under autocast on the devices in `autocast`.
    """
    name = _library.define(schema, tags=tags)
    _library.impl(name, kernel, "CompositeImplicitAutograd")
    for device in autocast:
        torch.library.register_autocast(f"gradfuse::{name}", device, torch.float32, lib=_library)
    return getattr(torch.ops.gradfuse, name).default


def apply(key: str, tensors: Sequence[Tensor], constant: int = 0) -> list[Tensor]:
    """Runs a graph differentiably, but for its last `constant` outputs."""
    graphs = lineage(key)
    _signature.check(graphs[-1].inputs, tensors)
    outputs = graphs[-1].outputs
    of = tuple(at for at in range(len(outputs) - constant) if outputs[at].dtype.is_floating_point)
    wrt = tuple(at for at in graphs[-1].sources(of) if tensors[at].requires_grad)
    if of and wrt and torch.is_grad_enabled():
        graphs.append(graphs[-1].derived(Step("forward", of, wrt)))
    return _run(graphs, tensors)[: len(outputs)]


def apply_plainly(key: str, tensors: list[Tensor]) -> list[Tensor]:
    """`apply` for tensors that `is_plain` has passed."""
    has_gradient = torch.is_grad_enabled() and any([tensor.requires_grad for tensor in tensors])
    if has_gradient or forward_ad._current_level >= 0:
        return apply(key, tensors)
    return _kernel(key, tensors)


def _run(graphs: list[Graph], tensors: Sequence[Tensor]) -> list[Tensor]:
    """Runs the last of a lineage."""
    if forward_ad._current_level >= 0 and any(map(_has_tangent, tensors)):
        raise UnsupportedError("there is no forward-mode derivative")
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return list(_Recorded.apply(graphs, *tensors))
    return _run_unrecorded(graphs[-1], tensors)


def _has_tangent(tensor: Tensor) -> bool:
    return forward_ad.unpack_dual(tensor).tangent is not None


def _run_unrecorded(graph: Graph, tensors: Sequence[Tensor]) -> list[Tensor]:
    if is_plain(*tensors):
        return _kernel(graph.key, list(tensors))
    op = torch.ops.gradfuse.run if graph.has_checks else torch.ops.gradfuse.launch
    with torch._C._AutoDispatchBelowAutograd():
        outputs: list[Tensor] = op.default(graph.key, tensors)
    return outputs


class _Recorded(torch.autograd.Function):
    """`torch.library.register_autograd` spends longer on lists than a small norm takes."""

    @staticmethod
    def forward(ctx: Any, graphs: list[Graph], *tensors: Tensor) -> tuple[Tensor, ...]:
        outputs, step, saved = _run_unrecorded(graphs[-1], tensors), graphs[-1].step, []
        ctx.ran, ctx.whole = graphs[-1], graphs
        if step is not None and step.kind == "forward":
            ctx.whole, saved = graphs[:-1], outputs[len(graphs[-2].outputs) :]
            ctx.mark_non_differentiable(*(it for at, it in enumerate(outputs) if at not in step.of))
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors, *saved)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        whole, tensors, needs = ctx.whole[-1], ctx.saved_tensors, ctx.needs_input_grad[1:]
        seeds = {at: seed for at, seed in enumerate(cotangents) if seed is not None}
        of = tuple(seeds)
        # The others get no gradient at all, so that an optimizer does not decay them.
        wrt = tuple(at for at in whole.sources(of) if needs[at])
        if not wrt:
            return (None,) * (1 + len(needs))
        # The saved values have no history, so a second derivative starts again from the inputs.
        if ctx.ran.step == Step("forward", of, wrt) and not torch.is_grad_enabled():
            graph = whole.derived(Step("backward", of, wrt))
            ports = whole.inputs + ctx.ran.outputs[len(whole.outputs) :]
            by_name = {port.name: tensor for port, tensor in zip(ports, tensors)}
            taken = [by_name[port.name] for port in graph.inputs[: -len(of)]]
        else:
            graph, taken = whole.derived(Step("pullback", of, wrt)), tensors[: len(needs)]
        gradients = dict(zip(wrt, _run([*ctx.whole, graph], [*taken, *seeds.values()])))
        return None, *(gradients.get(at) for at in range(len(needs)))


def _compute(key: str, tensors: list[Tensor]) -> list[Tensor]:
    return _devices.run(lineage(key)[-1], tensors)


_compute_untraced = torch._disable_dynamo(_compute)


def _kernel(key: str, tensors: list[Tensor]) -> list[Tensor]:
    """Turning Dynamo off imports it, which takes a second. Until then it cannot be tracing."""
    compute = _compute_untraced if "torch._dynamo" in sys.modules else _compute
    outputs: list[Tensor] = compute(key, tensors)
    return outputs


def _outline(key: str, tensors: list[Tensor]) -> list[Tensor]:
    graphs = lineage(key)
    _traced.add(graphs[0])
    inputs, outputs = graphs[-1].inputs, graphs[-1].outputs
    shapes = _signature.output_shapes(inputs, outputs, tensors)
    return [tensors[0].new_empty(shape, dtype=it.dtype) for shape, it in zip(shapes, outputs)]


for _name, _tags in [("run", MAY_WAIT), ("launch", CAPTURABLE)]:
    _library.define(f"{_name}(str key, Tensor[] tensors) -> Tensor[]", tags=_tags)
    _library.impl(_name, lambda key, tensors: _run(lineage(key), tensors), "Autograd")
    _library.impl(_name, _kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"gradfuse::{_name}", _outline, lib=_library)
