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
from paddle.base.layer_helper import LayerHelper
from paddle.base.proto.framework_pb2 import ProgramDesc
from paddle.nn import functional as fn
from safetensors.numpy import save_file

IS_PIR = paddle.__version__[0] != "2"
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


def functions(x: Any) -> list[Any]:
    y, z, unit, whole = x * 2, x.flip([1]), x.tanh(), (x * 9).astype("int32")
    powers = (
        paddle.to_tensor([2.0**15, 2.0**20 - 1, 2.0**29, 1e3, 1e9]) + whole[0].astype("float32") * 0
    )
    p, a, b, odd = x.abs() + 1, x > 0, z > 0, 1 / y.trunc() + x.sqrt()
    return [
        *(fn.celu(y, 2.0), fn.elu(y, 0.5), fn.hardshrink(y), fn.hardtanh(y), fn.log_sigmoid(y)),
        *(fn.selu(y), fn.sigmoid(y), fn.silu(y), fn.softshrink(y), fn.softsign(y)),
        *(fn.tanhshrink(y), fn.thresholded_relu(y), y.ceil(), y.floor(), y.trunc(), y.sign()),
        *((y.floor() / 2).round(), x.cos(), x.sin(), x.tan(), x.cosh(), x.sinh(), x.exp()),
        *(x.expm1(), unit.acos(), unit.asin(), y.atan(), p.acosh(), y.asinh(), unit.atanh()),
        *(p.log(), p.log1p(), p.log2(), p.log10(), p.sqrt(), p.reciprocal(), x.square()),
        *(paddle.pow(p, 1.5), x * z, x.minimum(z), paddle.add_n([x, y, z]), paddle.assign(y)),
        *(
            it.floor()
            for wide in (powers, powers.astype("float64"))
            for it in (wide.log2(), wide.log10())
        ),
        *(odd.isnan(), odd.isinf(), odd.isfinite(), x == z, x != z, x >= z, x < z, x <= z),
        *(a.logical_and(b), a.logical_or(b), a.logical_xor(b), a.logical_not()),
        *(whole & whole.flip([0]), whole | whole.flip([0]), whole ^ whole.flip([0]), ~whole),
        *(a.all(1), x.argmin(1), x.min(0), x.amax(1), x.amin(0), x.cumprod(1), x.numel()),
        *(x.max().cumprod(0), x.max().sort(), (whole // 4).expm1()),
    ]


def indexed(x: Any, table: Any) -> list[Any]:
    rows, order, pairs = x[:, 0], x.argsort(2, True), paddle.to_tensor([[1, 2], [0, 1], [1, 2]])
    picks, count = order[:, :, :2], paddle.shape(x)[2].astype("int32")
    return [
        *(order, x.sort(1), table(order), fn.one_hot(picks, 5), x.index_select(pairs[0], 2)),
        *(x.take_along_axis(picks, 2), rows.index_sample(picks[:, 0]), x.gather_nd(pairs)),
        *(x.put_along_axis(picks, x[:, :, :2] * 2, 2, it) for it in ("assign", "add", "mul")),
        *(paddle.scatter_nd_add(x, pairs, x[0]), (x > 1).nonzero(), x.masked_select(x > 1)),
        *(x.masked_fill(x[:, :1] > 0, 2.5), x.repeat_interleave(2, 1), x.tril(-1)),
        *(*paddle.meshgrid(rows[0], rows[:, 0]), paddle.eye(2, 3) + rows[:, :3], paddle.eye(2)),
        *(paddle.linspace(-1, 2, count), paddle.linspace(3, 4, 1), paddle.full_like(rows, 3)),
        *(paddle.concat([x, x * 2], 1), x.unstack(1)[2], x.flatten(1), x[:, :1].expand_as(x)),
    ]


def algebra(x: Any) -> list[Any]:
    a, b = x[0], x[1].t()
    # The first pivot is 0, so rows must be swapped.
    square = x[:, :, :3].reshape([-1, 3, 3]) * (1 - paddle.eye(3))
    return [
        *(paddle.addmm(a[:, :1].expand([3, 3]), a, b, 0.5, 2.0), x.bmm(x.transpose([0, 2, 1]))),
        *(a.dot(a), a.mv(a[0]), square.astype("float64").inverse(), square[0].inverse()),
        paddle.linalg.norm(x, "fro", [1, 2]),
    ]


def sampled(x: Any, *layers: Any) -> list[Any]:
    volume, theta = x.unsqueeze(2).tile([1, 1, 2, 1, 1]), x[:, 0, :2, :3].reshape([-1, 2, 3])
    return [
        *(fn.affine_grid(theta, paddle.shape(x)), fn.affine_grid(theta, [9, 1, 3, 4], False)),
        *(fn.unfold(x, [2, 3], [1, 2], [1, 0, 0, 2], [2, 1]), fn.channel_shuffle(x, 2)),
        fn.interpolate(x[:, :, 0], size=[9], mode="linear", data_format="NCW"),
        fn.interpolate(volume, size=[3, 2, 4], mode="trilinear", data_format="NCDHW"),
        *(fn.pixel_unshuffle(x, 2), layers[0](x), *each(volume, *layers[1:])),
    ]


def appended(kind: str, inputs: dict[str, Any], results: str = "Out", **attributes: Any) -> Any:
    """The first result of an op of Paddle 2."""
    helper = LayerHelper(kind)
    outputs = {it: helper.create_variable_for_type_inference("float32") for it in results.split()}
    helper.append_op(type=kind, inputs=inputs, outputs=outputs, attrs=attributes)
    return next(iter(outputs.values()))


def older(x: Any, *layers: Any) -> list[Any]:
    """The ops that only Paddle 1 had a function for."""
    own, matrix = {"X": x}, x[0].reshape([4, 24])
    size: dict[str, Any] = {"out_h": 3, "out_w": 9}
    return [
        *each(x, *layers),
        appended(
            "affine_channel",
            {"X": x, "Scale": matrix[:, 0], "Bias": matrix[:, 1]},
            data_layout="NCHW",
        ),
        appended("lrn", own, "Out MidOut", n=3, k=1.5, alpha=0.3, beta=0.6),
        appended("clip_by_norm", own, max_norm=2.0),
        *(appended(it, own) for it in ("l1_norm", "squared_l2_norm", "mean")),
        appended("norm", own, "Out Norm", axis=1, epsilon=0.1),
        appended("bilinear_interp", own, interp_method="bilinear", align_corners=False, **size),
        appended("nearest_interp", own, interp_method="nearest", align_corners=True, **size),
        appended("matmul", {"X": x, "Y": x}, transpose_Y=True, alpha=0.5),
        appended("mul", {"X": x, "Y": matrix.t()}, x_num_col_dims=2),
        appended("shuffle_channel", own, group=2),
        appended("expand", own, expand_times=[1, 2, 1, 1]),
        appended("flatten2", own, "Out XShape", axis=2),
        appended("fill_constant_batch_size_like", {"Input": x}, shape=[-1, 3], value=2.0, dtype=5),
    ]


def internal(x: Any, *layers: Any) -> list[Any]:
    """The ops that Paddle 3 has no public function for."""
    ops, matrix = paddle._C_ops, x[0].reshape([4, 24])
    return [
        *each(x, *layers),
        ops.affine_channel(x, matrix[:, 0], matrix[:, 1], "NCHW"),
        *(ops.clip_by_norm(x, 2.0), ops.l1_norm(x), ops.squared_l2_norm(x), ops.mean_all(x)),
        *(ops.norm(x, 1, 0.1, True)[0], ops.shuffle_channel(x, 2), ops.shape(x)),
        ops.frobenius_norm(x, [2, 3], False, False),
        ops.full_batch_size_like(x, [-1, 3], paddle.float32, 2.0, 0, 0, paddle.CPUPlace()),
        ops.linear_v2(x, matrix.t()[:6], matrix[:, 0], False),
    ]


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
        "functions": (functions, [], (-3, -5)),
        "indexed": (indexed, [nn.Embedding(5, 2, padding_idx=1)], (-2, 3, -5)),
        "algebra": (algebra, [], (-2, 3, 4)),
        "sampled": (
            sampled,
            [
                nn.Conv2DTranspose(4, 4, 2, groups=4),
                nn.Conv3D(4, 2, 2),
                nn.AvgPool3D(2),
                nn.Conv3DTranspose(4, 1, 2),
            ],
            (-1, 4, 4, 6),
        ),
        "unusual": (
            internal if IS_PIR else older,
            [nn.SpectralNorm([2, 4, 4, 6], 1, 2)],
            (-2, 4, 4, 6),
        ),
    }


def drop_call_stacks(path: Path) -> None:
    """They name this machine's files."""
    program = ProgramDesc.FromString(path.read_bytes())
    for op in program.blocks[0].ops:
        for attribute in [it for it in op.attrs if it.name == "op_callstack"]:
            op.attrs.remove(attribute)
    path.write_bytes(program.SerializeToString())


def answers(saved: Path, x: Any) -> dict[str, Any]:
    paddle.enable_static()
    executor = paddle.static.Executor()
    program, _, outputs = paddle.static.load_inference_model(str(saved), executor)
    ys = executor.run(program, feed={"x": x}, fetch_list=outputs)
    paddle.disable_static()
    return {f"y{at:02}": np.array(y, order="C") for at, y in enumerate(ys)}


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
        spec = paddle.static.InputSpec([max(length, -1) for length in shape], "float32", "x")
        paddle.jit.save(model, str(folder / "inference"), [spec])
        save_file({"x": x, **answers(folder / "inference", x)}, folder / "case.safetensors")
        (folder / "inference.pdiparams.info").unlink(missing_ok=True)
        for program in folder.glob("*.pdmodel"):
            drop_call_stacks(program)


if __name__ == "__main__":
    main()
