import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import gradfuse

SQUARES = """gradfuse 1
input x: f32[N, 2]
output loss = sum(x * x, axes=[0, 1], keep_dims=false)
output double = x * 2
"""

X = np.array([[1, 2], [3, 4]], np.float32)


@pytest.fixture
def reshape(tmp_path):
    """A model whose input decides a shape."""
    text = """<ir_version: 8, opset_import: ["": 17]>
    g (float[4] x, int64[2] shape) => (float[A, B] y) { y = Reshape(x, shape) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "reshape.onnx")
    return tmp_path / "reshape.onnx"


@pytest.mark.parametrize("device", ["cpu", "cuda-sim"])
def test_a_run_gives_the_outputs_in_order(device):
    outputs = gradfuse.parse(SQUARES, device).run({"x": X, "other": None})
    assert list(outputs) == ["loss", "double"]
    assert (outputs["loss"].shape, outputs["loss"]) == ((), 30)
    np.testing.assert_array_equal(outputs["double"], 2 * X, strict=True)


def test_types_show_open_dims_as_text():
    model = gradfuse.parse(SQUARES)
    assert model.inputs == {"x": ("float32", ("N", 2))}
    assert model.outputs["loss"] == gradfuse.TensorType("float32", ())


def test_one_compilation_serves_all_lengths(compilations):
    model, before = gradfuse.parse("gradfuse 1\ninput x: f32[N]\noutput y = x * 7"), compilations()
    for length in [3, 0, 1, 1000]:
        assert model.run({"x": np.ones(length, np.float32)})["y"].sum() == 7 * length
    assert compilations() == before + 1


def test_gradients_are_of_the_first_output_by_default():
    model = gradfuse.parse(SQUARES)
    np.testing.assert_array_equal(model.grad(wrt=["x"]).run({"x": X})["grad_x"], 2 * X)
    outputs = model.grad("*", of="double").run({"x": X, "seed_double": X + 1})
    np.testing.assert_array_equal(outputs["grad_x"], 2 * X + 2)


@pytest.mark.parametrize("name", ["saved.gf", "saved.gfx", "SAVED.GFX"])
@pytest.mark.parametrize("device", ["cpu", "cuda-sim"])
def test_what_is_saved_loads_again(tmp_path, name, device):
    gradfuse.parse(SQUARES, device).grad(["x"]).save(tmp_path / name)
    model = gradfuse.load(tmp_path / name, device)
    np.testing.assert_array_equal(model.run({"x": X})["grad_x"], 2 * X)


def test_a_saved_program_has_no_graph(tmp_path):
    gradfuse.parse(SQUARES).save(tmp_path / "saved.gfx", target="x86-64-v3")
    with pytest.raises(gradfuse.UnsupportedError, match="holds no graph"):
        gradfuse.load(tmp_path / "saved.gfx").grad("x")


def test_tf32_is_used_only_on_request(tmp_path):
    text = "gradfuse 1\ninput x: f32[N, N]\noutput y = matmul(x, x)"
    x = np.eye(2, dtype=np.float32) * np.float32(1 + 2**-12)
    assert gradfuse.parse(text, "cuda-sim").run({"x": x})["y"][0, 0] > 1
    model = gradfuse.parse(text, "cuda-sim", tf32=True)
    assert model.run({"x": x})["y"][0, 0] == 1
    assert "tf32" in model.grad("x").emit("ptx")

    model.save(tmp_path / "model.gf")
    gradfuse.load(tmp_path / "model.gf", "cuda-sim", tf32=True).save(tmp_path / "model.gfx")
    assert gradfuse.load(tmp_path / "model.gfx", "cuda-sim").run({"x": x})["y"][0, 0] == 1
    with pytest.raises(gradfuse.Error, match="compiled already"):
        gradfuse.load(tmp_path / "model.gfx", "cuda-sim", tf32=True)


def test_dims_can_be_fixed(tmp_path):
    (tmp_path / "model.gf").write_text(SQUARES)
    assert gradfuse.load(tmp_path / "model.gf", dims={"N": 5}).inputs["x"].shape == (5, 2)


@pytest.mark.parametrize("stage", ["graph", "optimized", "kernels", "ptx"])
def test_emit_gives_what_the_command_line_prints(tmp_path, stage):
    path = tmp_path / "model.gf"
    path.write_text(SQUARES)
    command = [sys.executable, "-m", "gradfuse", "compile", path, "--emit", stage]
    assert gradfuse.load(path).emit(stage) == subprocess.check_output(command, text=True)


def test_an_input_may_decide_a_shape_or_an_axis(reshape, tmp_path):
    model = gradfuse.load(reshape)
    for shape in [(1, 4), (2, 2), (1, 4)]:
        assert model.run({"x": X.ravel(), "shape": np.array(shape)})["y"].shape == shape
    assert "shape" in model.grad("x").inputs
    text = """<ir_version: 8, opset_import: ["": 17]>
    g (float[2, 2] x, int64[1] axes) => (float[A, B] y) { y = ReduceSum(x, axes) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "sum.onnx")
    with pytest.raises(ValueError, match="give it to `load` as constants"):
        gradfuse.load(tmp_path / "sum.onnx").grad("x")


def test_a_stream_compiles_each_variant_once(tmp_path, monkeypatch):
    text = """<ir_version: 8, opset_import: ["": 17]>
    g (float[B, T] x, float[M, T] mask, float[1] gain) => (float[B, T] y) <float[1] gain = {2}> {
        masked = Mul(x, mask)
        y = Mul(masked, gain)
    }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "masked.onnx")
    cache = tmp_path / "cache"
    monkeypatch.setenv("GRADFUSE_CACHE_DIR", str(cache))
    model = gradfuse.load(tmp_path / "masked.onnx")
    for length in range(1, 151):
        inputs = {"x": np.ones((3, length), np.float32), "mask": np.ones((1, length), np.float32)}
        np.testing.assert_array_equal(model.run(inputs)["y"], 2 * inputs["x"], strict=True)
        # A last axis of 1 has a size class to itself.
        assert cache.exists() == (length <= 2)
        shutil.rmtree(cache, ignore_errors=True)
    given = {**inputs, "gain": np.array([5], np.float32)}
    np.testing.assert_array_equal(model.run(given)["y"], 5 * inputs["x"], strict=True)


def test_a_constant_refuses_another_value(reshape):
    model = gradfuse.load(reshape, constants={"shape": np.array([4, 1])})
    assert model.run({"x": X.ravel()})["y"].shape == (4, 1)
    with pytest.raises(ValueError, match="`shape` decides a shape"):
        model.run({"x": X.ravel(), "shape": np.array([2, 2])})


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda it: it.run({}), ValueError, r"input `x` of type f32\[N, 2\] is missing"),
        (lambda it: it.run([X]), TypeError, "expected a dict of inputs, got list"),
        (lambda it: it.run({"x": X.astype(float)}), TypeError, "input `x`: expected f32.*got f64"),
        (lambda it: it.run({"x": X.astype(str)}), TypeError, "input `x`.*got the dtype <U"),
        (lambda it: it.run({"x": [1.0]}), TypeError, "input `x`.*got list, which is no array"),
        (lambda it: it.run({"x": X[:, :1]}), ValueError, r"got f32\[2, 1\]"),
        (lambda it: it.grad(["z"]), ValueError, "no float input or weight matches `z`"),
        (lambda it: it.emit("ir"), ValueError, "expected a stage of.*kernels"),
        (lambda it: it.save("a.gf", "sm_80"), ValueError, "only a .gfx program has a target"),
        (lambda _: gradfuse.parse(SQUARES, "tpu"), ValueError, "tpu"),
        (lambda _: gradfuse.parse(SQUARES, threads=0), ValueError, "threads: expected 1 or more"),
        (lambda _: gradfuse.parse("gradfuse 1\noutput y = z"), ValueError, "`z`"),
    ],
)
def test_errors_are_exceptions_that_name_the_cause(action, error, message):
    with pytest.raises(error, match=message) as raised:
        action(gradfuse.parse(SQUARES))
    assert isinstance(raised.value, gradfuse.Error)


def test_a_missing_file_is_pythons_own_error(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent.onnx"):
        gradfuse.load(tmp_path / "absent.onnx")


@pytest.mark.parametrize("name", ["paddle3/recognizer", "paddle2/recognizer/inference.pdmodel"])
def test_a_paddle_model_loads_by_its_folder_or_its_program(name):
    model = gradfuse.load(Path(__file__).parents[2] / "crates/paddle/tests/models" / name)
    (scores,) = model.run({"x": np.ones((2, 3, 8, 20), np.float32)}).values()
    np.testing.assert_allclose(scores.sum(-1), np.ones((2, 5)), rtol=1e-6)
