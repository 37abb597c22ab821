"""Jobs on each function of `gradfuse.torch`."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import gradfuse
import gradfuse.torch as gf
from accuracy import TOLERANCES, ensure_close, widened
from jobs import Failure, Settings

CHANNELS = 48
NAMES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}
GRAPH = """gradfuse 1
input x: {0}[N, H, W, 48]
input w: {0}[48]
input b: {0}[48]
output y = gelu(x * w + b)
"""
# Some tens of milliseconds: far longer than the host takes to queue a function and its gradient.
DELAY_CYCLES = 100_000_000


@functools.cache
def graph_function(dtype: torch.dtype) -> gf.Function:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "graph.gf"
        path.write_text(GRAPH.format(NAMES[dtype]))
        return gf.function(path)


def loss(on: ModuleType, name: str, scores: Tensor, *labels: Any) -> Any:
    if on is F:
        return F.ctc_loss(scores.log_softmax(-1), *labels)
    if name == "CTCLoss":
        return gf.CTCLoss(normalize=True)(scores, *labels)
    return gf.ctc_loss(scores, *labels, normalize=True)


# Each takes `gradfuse.torch` or `torch.nn.functional`, and then x, w and b.
FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "layer_norm": lambda on, x, w, b: on.layer_norm(x, [CHANNELS], w, b),
    "rms_norm": lambda on, x, w, b: on.rms_norm(x, [CHANNELS], w, 1e-5) + b,
    "group_norm": lambda on, x, w, b: on.group_norm(x, 6, w, b),
    "instance_norm": lambda on, x, w, b: on.instance_norm(x, weight=w, bias=b),
    "batch_norm": lambda on, x, w, b: on.batch_norm(x, None, None, w, b, training=True),
    "function": lambda on, x, w, b: (
        F.gelu(x * w + b) if on is F else graph_function(x.dtype)(x, w, b)
    ),
}


def inputs_of(settings: Settings, name: str, dtype: torch.dtype, seed: int = 0) -> list[Tensor]:
    """The cotangent comes last."""
    torch.manual_seed(seed)
    if name in FUNCTIONS:
        shape = [5, CHANNELS, 7, CHANNELS]
        tensors = [torch.randn(it) for it in (shape, [CHANNELS], [CHANNELS], shape)]
    else:
        frames, lengths = torch.tensor([60, 41, 17]), torch.tensor([20, 9, 0])
        labels = torch.randint(1, CHANNELS, [3, 20])
        tensors = [torch.randn(60, 3, CHANNELS), labels, frames, lengths, torch.tensor(64.0)]
    device = settings.torch_device
    return [it.to(device, dtype if it.is_floating_point() else it.dtype) for it in tensors]


def step(on: ModuleType, name: str, inputs: list[Tensor]) -> list[Tensor]:
    """The result and its gradients."""
    operands = [it.detach().requires_grad_(it.is_floating_point()) for it in inputs[:-1]]
    y = FUNCTIONS[name](on, *operands) if name in FUNCTIONS else loss(on, name, *operands)
    free = [it for it in operands if it.requires_grad]
    return [y.detach(), *torch.autograd.grad(y, free, inputs[-1])]


def ensure_same(got: list[Tensor], wanted: list[Tensor], where: str) -> None:
    if not all(map(torch.equal, got, wanted)):
        raise Failure(f"the results {where} are not those of the default stream")


def values(settings: Settings, name: str) -> dict[str, float]:
    errors = {}
    for dtype, allowed in TOLERANCES.items():
        inputs = inputs_of(settings, name, dtype)
        wanted = step(F, name, [widened(it) for it in inputs])
        errors[NAMES[dtype]] = ensure_close(step(gf, name, inputs), wanted, allowed)
    return errors


def side_stream(settings: Settings, name: str) -> None:
    """The input arrives late on that stream, so a kernel on any other would read NaN."""
    x, *rest = inputs_of(settings, name, torch.float32)
    wanted, late = step(gf, name, [x, *rest]), torch.full_like(x, torch.nan)
    torch.cuda.synchronize(x.device)
    with torch.cuda.stream(torch.cuda.Stream(x.device)):
        # The first use of a stream allocates, which may wait for the device.
        step(gf, name, [x, *rest])
        torch.cuda._sleep(DELAY_CYCLES)
        got = step(gf, name, [late.copy_(x), *rest])
    torch.cuda.synchronize(x.device)
    ensure_same(got, wanted, "on a side stream")


def capture(settings: Settings, name: str) -> None:
    """A replay must compute on new inputs. A loss has checks, so it must refuse the capture."""
    static, fresh = (inputs_of(settings, name, torch.float32, seed) for seed in (0, 1))
    wanted, graph = step(gf, name, fresh), torch.cuda.CUDAGraph()
    try:
        with torch.cuda.graph(graph, stream=torch.cuda.Stream(static[0].device)):
            got = step(gf, name, static)
    except gradfuse.UnsupportedError:
        if name in FUNCTIONS:
            raise
        return ensure_same(step(gf, name, fresh), wanted, "after a refused capture")
    if name not in FUNCTIONS:
        raise Failure("the loss was captured, so its checks would never be read")
    for old, new in zip(static, fresh):
        old.copy_(new)
    graph.replay()
    torch.cuda.synchronize(static[0].device)
    ensure_same(got, wanted, "of a replay")
