"""Each system's way to compute an op's output and the gradients of its float inputs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from op_cases import GROUPS, Case
from timing import Step


def gradfuse_step(case: Case, open_lengths: bool = False, open_channels: bool = False) -> Step:
    import gradfuse

    layout = f"channels_last={str(case.channels_last).lower()}"
    formula = {
        "CTC": "ctc_loss(x, labels, frames, lengths)",
        "Layer norm": "layer_norm(x, w, b)",
        "Group norm + SiLU": f"silu(group_norm(x, w, b, groups={GROUPS}, {layout}))",
        "Batch norm + ReLU": f"relu(batch_norm(x, w, b, training=true, {layout}))",
        "Slice": "strided_slice(x, starts=[1, _], steps=[2, -3], axes=[1, 2])",
    }[case.op]
    dims = [
        f"D{axis}" if (open_channels if axis == case.channel_axis else open_lengths) else str(n)
        for axis, n in enumerate(case.shape)
    ]
    channels = dims[case.channel_axis]
    axes = {"w": [channels], "b": [channels], "frames": dims[:1], "lengths": dims[:1]}
    axes |= {"x": dims[:3], "labels": [dims[0], dims[3]]} if case.op == "CTC" else {"x": dims}

    floats, integers, seed = case.inputs()
    dtypes = dict.fromkeys(floats, case.dtype) | dict.fromkeys(integers, "i32")
    lines = [f"input {name}: {dtype}[{', '.join(axes[name])}]" for name, dtype in dtypes.items()]
    text = "\n".join(["gradfuse 1", *lines, f"output y = {formula}"])
    model = gradfuse.parse(text, cache=False).grad(list(floats))
    inputs = floats | integers | {"seed_y": seed}
    return lambda: list(model.run(inputs).values())


def pytorch_step(case: Case, is_compiled: bool = False, in_f32: bool = False) -> Step:
    import torch
    from torch.nn import functional

    def forward(x: Any, *rest: Any) -> Any:
        if case.op == "CTC":
            scores = x.log_softmax(-1, dtype=torch.float32).transpose(0, 1)
            labels, frames, lengths = rest
            loss = functional.ctc_loss(scores, labels, frames, lengths, reduction="none")
            return loss.to(x.dtype)
        if case.op == "Slice":
            return x[:, 1::2, (x.shape[2] - 1) % 3 :: 3].flip(2)
        if case.op == "Layer norm":
            return functional.layer_norm(x, x.shape[1:], *rest)
        x = x.movedim(case.channel_axis, 1)
        if case.op == "Group norm + SiLU":
            y = functional.silu(functional.group_norm(x, GROUPS, *rest))
        else:
            y = functional.batch_norm(x, None, None, rest[0], rest[1], training=True).relu()
        return y.movedim(1, case.channel_axis)

    dtypes = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
    dtype = dtypes["f32" if in_f32 else case.dtype]
    floats, integers, seed = case.inputs()
    cotangent, *wrt = (torch.tensor(a.astype("f4")).to(dtype) for a in [seed, *floats.values()])
    operands = [*(x.requires_grad_() for x in wrt), *map(torch.tensor, integers.values())]
    torch.compiler.reset()
    function = torch.compile(forward, dynamic=False) if is_compiled else forward

    def step() -> list[Any]:
        y = function(*operands)
        return [y.detach(), *torch.autograd.grad(y, wrt, cotangent)]

    return step


def xla_step(case: Case) -> Step:
    import jax
    import optax
    from jax import nn
    from jax import numpy as jnp

    floats, integers, seed = case.inputs()

    def in_f32(x: Any, w: Any = None, b: Any = None) -> Any:
        if case.op == "CTC":
            labels, frames, lengths = jax.lax.optimization_barrier(tuple(integers.values()))
            is_late = jnp.arange(x.shape[1]) >= frames[:, None]
            is_extra = jnp.arange(labels.shape[1]) >= lengths[:, None]
            return optax.ctc_loss(x, is_late.astype("f4"), labels, is_extra.astype("f4"))
        if case.op == "Layer norm":
            return nn.standardize(x, 1) * w + b
        axis = case.channel_axis
        others = tuple(other for other in range(x.ndim) if other != axis)
        w, b = jnp.expand_dims(w, others), jnp.expand_dims(b, others)
        if case.op == "Batch norm + ReLU":
            return nn.relu(nn.standardize(x, others) * w + b)
        groups = x.reshape(*x.shape[:axis], GROUPS, -1, *x.shape[axis + 1 :])
        members = tuple(other for other in range(1, groups.ndim) if other != axis)
        return nn.silu(nn.standardize(groups, members).reshape(x.shape) * w + b)

    def forward(*operands: Any) -> Any:
        if case.op == "Slice":
            return operands[0][:, 1::2, ::-3]
        return in_f32(*(operand.astype("f4") for operand in operands)).astype(seed.dtype)

    def both(cotangent: Any, *operands: Any) -> list[Any]:
        y, pullback = jax.vjp(forward, *operands)
        return [y, *pullback(cotangent)]

    compiled, arrays = jax.jit(both), jax.device_put([seed, *floats.values()])
    return lambda: jax.block_until_ready(compiled(*arrays))


def paddle_step(case: Case) -> Step:
    import paddle
    from paddle.nn import functional

    dtype = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}[case.dtype]
    floats, integers, seed = case.inputs()
    arrays = [seed, *floats.values()]
    cotangent, *wrt = (paddle.to_tensor(a.astype("f4")).astype(dtype) for a in arrays)
    for tensor in wrt:
        tensor.stop_gradient = False
    counts = [paddle.to_tensor(a, "int32" if a.ndim > 1 else "int64") for a in integers.values()]
    running = [paddle.ones([case.shape[case.channel_axis]]) for _ in range(2)]
    layout = "NHWC" if case.channels_last else "NCHW"

    def forward(x: Any, w: Any = None, b: Any = None) -> Any:
        if case.op == "CTC":
            return functional.ctc_loss(x.transpose([1, 0, 2]), *counts, reduction="none")
        if case.op == "Slice":
            return x[:, 1::2, ::-3]
        if case.op == "Layer norm":
            return functional.layer_norm(x, w.shape, w, b)
        if case.op == "Group norm + SiLU":
            y = functional.group_norm(x, GROUPS, weight=w, bias=b, data_format=layout)
            return functional.silu(y)
        y = functional.batch_norm(x, *running, w, b, training=True, data_format=layout)
        return functional.relu(y)

    def step() -> list[Any]:
        y = forward(*wrt)
        return [y.detach(), *paddle.grad(y, wrt, cotangent)]

    return step


def samples(results: list[Any]) -> list[Any]:
    """Some elements of each result, as f32."""
    arrays = (np.asarray(it.float() if hasattr(it, "float") else it, "f4") for it in results)
    return [array.ravel()[:: 1 + array.size // 10_007] for array in arrays]


OURS: dict[str, Callable[[Case], Step]] = {
    "gradfuse": gradfuse_step,
    "Open lengths": partial(gradfuse_step, open_lengths=True),
    "All open": partial(gradfuse_step, open_lengths=True, open_channels=True),
}
PEERS: dict[str, Callable[[Case], Step]] = {
    "PyTorch": pytorch_step,
    "Inductor": partial(pytorch_step, is_compiled=True),
    "XLA": xla_step,
    "Paddle": paddle_step,
}
