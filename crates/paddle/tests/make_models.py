"""Writes the small models under models/, each with Paddle's own answers for one input.

Run it once with Paddle 3.3, which saves inference.json, and once with 2.6, which saves
inference.pdmodel. It also needs safetensors.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle import nn
from paddle.base.proto.framework_pb2 import ProgramDesc
from paddle.nn import functional as fn
from safetensors.numpy import save_file

RANDOM = np.random.default_rng(0)
# Negative lengths are open in the saved model.
IMAGES, SEQUENCES = (-2, 4, -5, -6), (-2, -5, 6)


class Model(nn.Layer):  # type: ignore[misc]
    def __init__(self, function: Callable[..., list[Any]], layers: list[Any]) -> None:
        super().__init__()
        self.function = function
        self.parts = nn.LayerList(layers)

    def forward(self, x: Any) -> list[Any]:
        return self.function(x, *self.parts)


def each(x: Any, *layers: Any) -> list[Any]:
    return [layer(x) for layer in layers]


def recurrent(x: Any, lstm: Any, gru: Any, plain: Any) -> list[Any]:
    lengths = paddle.arange(paddle.shape(x)[0]).astype("int32") + 2
    y, (state, memory) = lstm(x, sequence_length=lengths)
    return [y, state, memory, *gru(x), *plain(x)]


def resized(x: Any) -> list[Any]:
    return [
        fn.interpolate(x, scale_factor=1.5),
        fn.interpolate(x, size=paddle.shape(x)[2:] * 2),
        fn.interpolate(x, scale_factor=0.6, mode="bilinear"),
        fn.interpolate(x, scale_factor=1.5, mode="bilinear", align_mode=1),
        fn.interpolate(x, size=[3, 7], mode="bilinear", align_corners=True),
        fn.interpolate(x, size=[paddle.shape(x)[2] + 1, 4], mode="bicubic"),
        fn.grid_sample(x, x[:, :2].transpose([0, 2, 3, 1])),
    ]


def moved(x: Any) -> list[Any]:
    (a, b), (c, d) = paddle.split(x, 2, 1), paddle.split(x, [1, -1], 1)
    written = x * 1
    written[:, 1] = 0
    written[:, :, 1:3] = x[:, :, 2:4]
    return [
        *(paddle.stack([a, b], -1), d - c, written, x[:, :, ::-1, 1:-1:2], x[:, -1]),
        *(paddle.tile(c, [1, 2, 1, 1]), c.expand([-1, 3, -1, -1]), paddle.flip(c, [2, 3])),
        *(paddle.roll(c, 2, 3), c.reshape([0, -1]), paddle.unbind(x, 1)[1], paddle.triu(c, 1)),
        *(c.unsqueeze([0, 2]).squeeze(0), fn.pad(c, [0, 0, 1, 0, 0, 2, 1, 1])),
        paddle.gather(x, paddle.to_tensor([2, 0]), 1),
    ]


def computed(whole: Any) -> list[Any]:
    x = whole[:, :, 0]
    p = x.abs() + 0.5
    return [
        *(x / p, p**1.5, p**x, p.rsqrt(), x.erf(), x.clip(-0.5, 0.5), x % 1.5, x.mean()),
        *(x.sum(1), x.max(-1), x.prod(1), x.logsumexp(1), x.argmax(1), x.cumsum(2)),
        *(paddle.where(x > 0, x, p), (x > 1).any(1), (x * 9).astype("int64") // 4),
        *(*paddle.topk(x, 2), paddle.matmul(x, x, transpose_x=True), paddle.scale(x, 2, 1, False)),
        *(fn.normalize(x), paddle.linalg.norm(x, p=3, axis=2), paddle.einsum("ncw,ndw->ncd", x, x)),
    ]


def ctc(x: Any) -> list[Any]:
    steps, batch = paddle.shape(x)[0], paddle.shape(x)[1]
    labels = paddle.tile(paddle.to_tensor([[1, 2, 2]], "int32"), [batch, 1])
    frames = paddle.zeros([batch], "int64") + steps.astype("int64")
    return [fn.ctc_loss(x, labels, frames, paddle.full([batch], 3, "int64"), blank=5)]


def recognizer(x: Any, conv: Any, head: Any) -> list[Any]:
    return [fn.softmax(head(conv(x).tanh().squeeze(2).transpose([0, 2, 1])))]


def models() -> dict[str, tuple[Callable[..., list[Any]], list[Any], tuple[int, ...]]]:
    norms = [nn.BatchNorm2D(4), nn.InstanceNorm2D(4), nn.GroupNorm(2, 4)]
    norms.append(nn.utils.spectral_norm(nn.Conv2D(4, 2, 1)))
    last = [nn.BatchNorm2D(4, data_format="NHWC"), nn.GroupNorm(2, 4, data_format="NHWC")]
    last += [nn.LayerNorm(4), nn.Conv2D(4, 3, 3, 2, "SAME", data_format="NHWC")]
    activations = [nn.ReLU6(), nn.GELU(), nn.LeakyReLU(0.1), nn.Mish(), nn.Softplus(2, 1)]
    activations += [nn.Hardsigmoid(), nn.Hardswish(), nn.PReLU(4), nn.Swish(), nn.LogSoftmax(1)]
    activations.append(nn.Dropout(0.3, mode="downscale_in_infer"))
    windows = [nn.MaxPool2D(3, 2, 1, ceil_mode=True), nn.AvgPool2D(3, 2, 1, exclusive=False)]
    windows += [
        nn.AvgPool2D(2, 2, ceil_mode=True),
        nn.AdaptiveAvgPool2D(3),
        nn.AdaptiveMaxPool2D(2),
    ]
    windows += [nn.Conv2D(4, 4, 2, padding=[1, 0, 2, 1], groups=4), nn.PixelShuffle(2)]
    windows += [nn.Conv2DTranspose(4, 2, 3, 2, 1, 1, groups=2), nn.Pad2D([1, 2, 0, 1], "reflect")]
    cells = [nn.LSTM(6, 3, 2, "bidirect"), nn.GRU(6, 3, 1, "bidirect"), nn.SimpleRNN(6, 3)]
    return {
        "norms": (each, norms, IMAGES),
        "channels_last": (each, last, (-2, -5, -6, 4)),
        "activations": (each, activations, (-1, 4, -2, -3)),
        "windows": (each, windows, IMAGES),
        "resized": (resized, [], (-1, 2, -5, -6)),
        "moved": (moved, [], IMAGES),
        "computed": (computed, [], IMAGES),
        "recurrent": (recurrent, cells, SEQUENCES),
        "attention": (each, [nn.TransformerEncoderLayer(6, 2, 8)], SEQUENCES),
        "ctc": (ctc, [], (-7, -2, 6)),
        "recognizer": (
            recognizer,
            [nn.Conv2D(3, 8, (8, 4), (8, 4)), nn.Linear(8, 5)],
            (-1, 3, 8, -16),
        ),
    }


def drop_call_stacks(path: Path) -> None:
    """They name this machine's files."""
    program = ProgramDesc.FromString(path.read_bytes())
    for op in program.blocks[0].ops:
        for attribute in [it for it in op.attrs if it.name == "op_callstack"]:
            op.attrs.remove(attribute)
    path.write_bytes(program.SerializeToString())


def main() -> None:
    paddle.seed(0)
    version = "paddle" + paddle.__version__[0]
    for name, (function, layers, shape) in models().items():
        model, folder = Model(function, layers), Path(__file__).parent / "models" / version / name
        model.eval()
        # Norms begin as the identity, which would hide a mix-up of their operands.
        for weight in model.state_dict().values():
            if weight.ndim == 1 and name != "recognizer":
                weight.set_value(RANDOM.uniform(0.3, 1.5, weight.shape).astype(np.float32))
        x = RANDOM.standard_normal(np.abs(shape), np.float32)
        answers = {
            f"y{at:02}": np.array(y.numpy(), order="C")
            for at, y in enumerate(model(paddle.to_tensor(x)))
        }
        spec = paddle.static.InputSpec([max(length, -1) for length in shape], "float32", "x")
        paddle.jit.save(model, str(folder / "inference"), [spec])
        save_file({"x": x, **answers}, folder / "case.safetensors")
        (folder / "inference.pdiparams.info").unlink(missing_ok=True)
        for program in folder.glob("*.pdmodel"):
            drop_call_stacks(program)


if __name__ == "__main__":
    main()
