import numpy as np
import onnx
import pytest
import torch

import gradfuse
import gradfuse.torch

HALVE_THE_POSITIVE = """gradfuse 1
input x: f64[N]
kept = compress(x, x > 0, 0)
output y = while(amax(kept) > 1, carry v = kept) { return amax(v) > 2, sin(v) + v / 4 }
"""


def test_ctrl_c_stops_a_loop_that_never_ends(python):
    script = """
    import signal, numpy, gradfuse
    text = "gradfuse 1\\ninput x: f32[]\\noutput y = while(x > 0, carry v = x) { return true, -v }"
    model = gradfuse.parse(text)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(1)
    try:
        model.run({"x": numpy.array(1, "f4")})
    except KeyboardInterrupt:
        print(model.run({"x": numpy.array(-2, "f4")})["y"])
    """
    assert python(script) == "-2.0\n"


def test_a_seed_repeats_a_run():
    model = gradfuse.parse("gradfuse 1\ninput x: f32[N]\noutput y = random_normal(x, seed())")
    x = {"x": np.zeros(100_000, np.float32)}
    first, again = (model.run({**x, "random_seed": np.array(5)})["y"] for _ in range(2))
    assert (first == again).all() and (first != model.run(x)["y"]).any()
    assert abs(first.mean()) < 0.02 and abs(first.std() - 1) < 0.02


def test_one_compilation_serves_every_computed_length(compilations, tmp_path):
    text = """<ir_version: 8, opset_import: ["": 17]>
    g (int64[B] lengths) => (bool[B, T] mask)
    <int64 zero = {0}, int64 one = {1}, int64[1] last = {1}> {
        longest = ReduceMax<keepdims = 0>(lengths)
        positions = Range(zero, longest, one)
        column = Unsqueeze(lengths, last)
        mask = Less(positions, column)
    }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "mask.onnx")
    model = gradfuse.load(tmp_path / "mask.onnx")
    counts = set()
    for longest in range(20, 40):
        lengths = np.array([3, longest])
        mask = model.run({"lengths": lengths})["mask"]
        np.testing.assert_array_equal(mask, np.arange(longest) < lengths[:, None])
        counts.add(compilations())
    assert len(counts) == 1


@pytest.mark.parametrize("values", [[3.0, -1.0, 9.0, 0.5], [0.5, -2.0], [-1.0]])
def test_pytorch_differentiates_through_control_flow(values):
    x = torch.tensor(values, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(gradfuse.torch.function(HALVE_THE_POSITIVE), x)


def test_a_scripted_break_leaves_a_placeholder_of_another_rank(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 17]>
    g (float[N] x) => (float[N] y) <int64 most = {9}, float limit = {10}> {
        y = Loop(most, "", x) <body = body (int64 i, bool c, float[N] v) => (bool on, float[N] w) {
            total = ReduceSum<keepdims = 0>(v)
            on = Less(total, limit)
            next = If(on) <
                then_branch = a () => (float[N] twice) { twice = Add(v, v) },
                else_branch = b () => (float unused) { unused = Constant<value_float = 0.0>() }
            >
            w = Where(on, next, v)
        }>
    }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "loop.onnx")
    y = gradfuse.load(tmp_path / "loop.onnx").run({"x": np.float32([1, 2])})["y"]
    np.testing.assert_array_equal(y, [4, 8])
