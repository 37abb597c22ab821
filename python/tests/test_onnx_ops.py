"""ONNX ops against the standard's own cases and reference, and against ONNX Runtime."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

import gradfuse

MANUAL = (Path(__file__).parents[2] / "docs/onnx.md").read_text()
DTYPES = {
    getattr(TensorProto, it)
    for it in ["FLOAT", "DOUBLE", "INT8", "UINT8", "INT32", "INT64", "BOOL"]
}
RANDOM = np.random.default_rng(0)


def load(model, tmp_path):
    onnx.save(model, tmp_path / "model.onnx")
    return gradfuse.load(tmp_path / "model.onnx")


def model_of(op, inputs, weights=(), outputs=("y",), **attributes):
    """An input of `None` is left out. Those named in `weights` are initializers."""
    domain, _, op = op.rpartition("::")
    names = ["" if value is None else name for name, value in inputs.items()]
    tensors = [numpy_helper.from_array(np.asarray(inputs[name]), name) for name in names if name]
    graph = helper.make_graph(
        [helper.make_node(op, names, outputs, domain=domain, **attributes)],
        "one node",
        [
            helper.make_tensor_value_info(it.name, it.data_type, it.dims)
            for it in tensors
            if it.name not in weights
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [it for it in tensors if it.name in weights],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    given = {it.name: np.asarray(inputs[it.name]) for it in graph.input}
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), given


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def integers(dtype, *shape, most=None):
    least, greatest = (np.iinfo(dtype).min, np.iinfo(dtype).max) if most is None else (-most, most)
    return RANDOM.integers(least, greatest, shape, dtype, endpoint=True)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def scales(*shape):
    return np.asarray(RANDOM.uniform(0.01, 0.02, shape), np.float32)


def test_a_standard_case_of_each_listed_op_passes(tmp_path):
    standard = MANUAL.split("## Ops")[1].split("`com.microsoft`")[0]
    # Its case has NumPy's random numbers.
    waiting = set(re.findall(r"\w+", standard)) - {"Bernoulli"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    passed = set()
    for case in cases:
        graph, op = case.model.graph, case.model.graph.node[-1].op_type
        types = {it.type.tensor_type.elem_type for it in (*graph.input, *graph.output)}
        if op not in waiting - passed or len(graph.node) > 1 or not types <= DTYPES:
            continue
        inputs, wanted = (map(as_array, values) for values in case.data_sets[0])
        try:
            given = {it.name: value for it, value in zip(graph.input, inputs)}
            outputs = load(case.model, tmp_path).run(given)
        except gradfuse.UnsupportedError:
            continue
        for declared, value in zip(graph.output, wanted):
            np.testing.assert_allclose(outputs[declared.name], value, 1e-3, 1e-4, err_msg=case.name)
        passed.add(op)
    assert len(passed) > 150


def linear(name, x):
    return {name: x, f"{name}_scale": scales(), f"{name}_zero": integers(x.dtype)}


def layers(left, right):
    a, b = integers(left, 2, 33, 130), integers(right, 130, 150)
    image, filters = integers(left, 2, 6, 9, 20), integers(right, 20, 6, 3, 3)
    zeros = {"a_zero": integers(left), "b_zero": integers(right)}
    result = {"y_scale": np.float32(0.4), "y_zero": integers(left)}
    yield "MatMulInteger", {"a": a, "b": b, **zeros}, {}
    yield "MatMulInteger", {"a": a, "b": b // 2, **zeros}, {}
    yield "ConvInteger", {"a": image, "b": filters // 2, **zeros}, {"pads": [1, 0, 1, 2]}
    yield "ConvInteger", {"a": image, "b": filters, **zeros}, {"pads": [1, 0, 1, 2]}
    yield "ConvInteger", {"a": image, "b": filters[:6, :1], **zeros}, {"group": 6}
    yield "QLinearMatMul", {**linear("a", a), **linear("b", b), **result}, {}
    bias = {"bias": integers(np.int32, 20, most=9000)}
    yield "QLinearConv", {**linear("a", image), **linear("b", filters), **result, **bias}, {}


@pytest.mark.parametrize("left", [np.uint8, np.int8])
@pytest.mark.parametrize("right", [np.uint8, np.int8])
def test_a_quantised_layer_is_exactly_the_reference(left, right, tmp_path):
    for op, inputs, attributes in layers(left, right):
        model, given = model_of(op, inputs, set(inputs) - {"a"}, **attributes)
        [wanted] = ReferenceEvaluator(model).run(None, given)
        np.testing.assert_array_equal(load(model, tmp_path).run(given)["y"], wanted, op)


@pytest.mark.parametrize("length", [7, 400, 512, 1009])
def test_a_transform_of_any_length_is_numpys(length, tmp_path):
    model, given = model_of("DFT", {"x": floats(2, length, 1)}, onesided=1)
    y = load(model, tmp_path).run(given)["y"]
    wanted = np.fft.rfft(given["x"][..., 0].astype(np.float64))
    np.testing.assert_allclose(y[..., 0] + 1j * y[..., 1], wanted, atol=1e-5 * length**0.5)


def contributed():
    """Weights have 7 bits, so that ONNX Runtime's products cannot saturate."""
    x, image, mask = floats(2, 5, 16), integers(np.uint8, 1, 4, 6, 6), np.int32([[1] * 5] * 2)
    mask[1, 3:] = 0
    projection = {"x": x, "w": floats(16, 48) / 4, "bias": floats(48)}
    yield "Attention", {**projection, "mask": mask}, {"num_heads": 2}
    yield (
        "MultiHeadAttention",
        {"x": x, "k": floats(2, 7, 16), "v": floats(2, 7, 16)},
        {"num_heads": 4},
    )
    yield "SkipLayerNormalization", {"x": x, "skip": x**2, "g": floats(16), "b": floats(16)}, {}
    yield "FusedMatMul", {"x": x, "w": floats(9, 16)}, {"transB": 1, "alpha": 0.5}
    yield "BiasGelu", {"x": x, "bias": floats(16)}, {}
    yield "FastGelu", {"x": x}, {}
    yield (
        "DynamicQuantizeMatMul",
        {"x": x, "w": integers(np.int8, 16, 9, most=63), "s": scales(9)},
        {},
    )
    blocks = {"x": floats(3, 64), "w": integers(np.uint8, 9, 2, 16), "s": scales(18)}
    yield "MatMulNBits", blocks, {"K": 64, "N": 9, "bits": 4, "block_size": 32}
    inputs = {
        **projection,
        "x": integers(np.uint8, 2, 5, 16),
        "w": integers(np.int8, 16, 48, most=63),
    }
    inputs |= {"xs": scales(), "ws": scales(48) / 2, "mask": mask, "xz": np.uint8(120)}
    yield "QAttention", inputs, {"num_heads": 2}
    w, r = integers(np.int8, 2, 16, 32, most=63), integers(np.int8, 2, 8, 32, most=63)
    inputs = {"x": floats(3, 1, 16), "w": w, "r": r, "bias": floats(2, 64), **dict.fromkeys("nhcp")}
    inputs |= {"ws": scales(2) / 4, "wz": np.int8([0, 0]), "rs": scales(2, 32), "rz": r[:, 0] * 0}
    yield "DynamicQuantizeLSTM", inputs, {"hidden_size": 8, "direction": "bidirectional"}
    tables = {name: integers(np.uint8, 9, 16) for name in ["words", "places", "segments"]}
    inputs = {"x": np.int32([[3, 8, 0]]), "segment": np.int32([[0, 1, 1]]), **tables}
    inputs |= {"g": integers(np.uint8, 16), "b": integers(np.uint8, 16), "mask": None}
    inputs |= {f"scale{at}": scales() for at in range(5)}
    inputs |= {f"zero{at}": integers(np.uint8) for at in range(5)}
    yield "QEmbedLayerNormalization", inputs, {"epsilon": 1e-5, "outputs": ["y", "lengths"]}
    result = {"y_scale": np.float32(0.02), "y_zero": np.uint8(100)}
    unary, other = {**linear("x", image), **result}, linear("z", image[:, ::-1])
    yield "QLinearAdd", {**linear("x", image), **other, **result}, {}
    yield "QLinearLeakyRelu", unary, {"alpha": 0.2}
    yield "QLinearAveragePool", unary, {"kernel_shape": [2, 3], "channels_last": 1}
    yield "QLinearConcat", {**result, **linear("x", image), **other}, {"axis": 1}
    yield "QLinearWhere", {"keep": image > 99, **linear("x", image), **other, **result}, {}
    result = {"y_scale": np.float32(1 / 256), "y_zero": np.uint8(0)}
    yield "QLinearSoftmax", {**linear("x", image), **result}, {"axis": 1, "opset": 13}


@pytest.mark.parametrize("op, inputs, attributes", list(contributed()))
def test_onnx_runtimes_own_op_agrees_with_it(op, inputs, attributes, tmp_path):
    onnxruntime.disable_telemetry_events()
    model, given = model_of(f"com.microsoft::{op}", inputs, set(inputs) - {"x"}, **attributes)
    wanted, *_ = onnxruntime.InferenceSession(model.SerializeToString()).run(None, given)
    # It rounds some quantised results in another way, by a step.
    error = 1 if wanted.dtype == np.uint8 else 1e-4
    got = load(model, tmp_path).run(given)["y"]
    np.testing.assert_allclose(got.astype(float), wanted, atol=error)
