"""Writes a small ONNX text recognizer with random weights, and samples for ten training steps.

It has the layers of a mobile OCR model: convolutions, batch norm, pooling and attention.
"""

from __future__ import annotations

import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

ALPHABET = "abcdefg"
HEIGHT = 16
FEATURES = 32
HEADS = 2
# Ten batches of four.
SAMPLES = 40


class Network:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.random = np.random.default_rng(0)

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        output = f"{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [output], output, **attributes))
        return output

    def constant(self, kind: str, values: Any, dtype: type = np.float32) -> str:
        name = f"{kind}_{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def weight(self, shape: list[int], deviation: float, mean: float = 0) -> str:
        return self.constant("weight", self.random.normal(mean, deviation, shape))

    def scale_and_shift(self, channels: int) -> tuple[str, str]:
        return self.weight([channels], 0.1, 1), self.weight([channels], 0.1)

    def reshape(self, x: str, *shape: int) -> str:
        return self.add("Reshape", x, self.constant("shape", shape, np.int64))

    def conv(self, x: str, shape: list[int], **attributes: Any) -> str:
        filters = self.weight(shape, math.sqrt(2 / math.prod(shape[1:])))
        x = self.add("Conv", x, filters, pads=[shape[2] // 2] * 4, **attributes)
        statistics = [self.constant("statistic", np.full(shape[0], it)) for it in (0.1, 0.9)]
        x = self.add("BatchNormalization", x, *self.scale_and_shift(shape[0]), *statistics)
        return self.add("Mul", x, self.add("Sigmoid", x))

    def linear(self, x: str, outputs: int = FEATURES) -> str:
        return self.add("MatMul", x, self.weight([FEATURES, outputs], FEATURES**-0.5))

    def attention(self, x: str) -> str:
        normal = self.add("LayerNormalization", x, *self.scale_and_shift(FEATURES))
        width = FEATURES // HEADS
        queries, keys, values = (
            self.add("Transpose", self.reshape(self.linear(normal), 0, 0, HEADS, width), perm=perm)
            for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        scale = self.constant("scale", width**-0.5)
        scores = self.add("Mul", self.add("MatMul", queries, keys), scale)
        mixed = self.add("MatMul", self.add("Softmax", scores), values)
        joined = self.reshape(self.add("Transpose", mixed, perm=[0, 2, 1, 3]), 0, 0, FEATURES)
        return self.add("Add", x, self.linear(joined))


def recognizer() -> onnx.ModelProto:
    net, classes = Network(), len(ALPHABET) + 1
    x = net.conv("x", [16, 3, 3, 3], strides=[2, 2])
    x = net.conv(x, [16, 1, 3, 3], strides=[2, 1], group=16)
    x = net.conv(x, [FEATURES, 16, 1, 1])
    x = net.add("AveragePool", x, kernel_shape=[HEIGHT // 4, 2], strides=[HEIGHT // 4, 2])
    x = net.add("Squeeze", x, net.constant("axes", [2], np.int64))
    x = net.attention(net.add("Transpose", x, perm=[0, 2, 1]))
    logits = net.add("Add", net.linear(x, classes), net.weight([classes], 0.1))
    net.nodes.append(helper.make_node("Softmax", [logits], ["y"]))
    image = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", 3, HEIGHT, "W"])
    scores = helper.make_tensor_value_info("y", TensorProto.FLOAT, ["N", "T", classes])
    graph = helper.make_graph(net.nodes, "recognizer", [image], [scores], net.weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {"character": "\n".join(ALPHABET)})
    onnx.checker.check_model(model)
    return model


def bitmap(text: str) -> bytes:
    """A BMP file in which each letter is a bar at its own height, with a gap after it."""
    pixels = np.full([HEIGHT, 8 * len(text) + 8, 3], 255, np.uint8)
    for position, letter in enumerate(text):
        row = 2 * ALPHABET.index(letter)
        pixels[row : row + 3, 8 * position + 2 : 8 * position + 7] = 0
    # The file's size and the pixels' offset; the header's size, the shape, one plane of 24 bits.
    header = [54 + pixels.size, 0, 54, 40, pixels.shape[1], HEIGHT, 24 << 16 | 1, *[0] * 6]
    return b"BM" + np.array(header, "<u4").tobytes() + pixels.tobytes()


def main(folder: Path) -> None:
    folder.mkdir(parents=True)
    onnx.save(recognizer(), folder / "model.onnx")
    random, lines = np.random.default_rng(1), []
    for number in range(SAMPLES):
        text = "".join(random.choice(list(ALPHABET), random.integers(2, 7)))
        (folder / f"{number}.bmp").write_bytes(bitmap(text))
        lines.append(f"{number}.bmp\t{text}\n")
    (folder / "train.tsv").write_text("".join(lines))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
