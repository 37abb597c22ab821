import copy
import pickle

import onnx
import pytest
import torch
from torch.testing import assert_close

import gradfuse
import gradfuse.torch
from cases import with_gradients

TWO_OUTPUTS = """gradfuse 1
input x: f64[N, T]
input y: f64[N, T]
output product = tanh(x) * y
output halved = exp(strided_slice(x, steps=[2], axes=[1]))
output is_less = x < y
"""


@pytest.fixture
def two_outputs(tmp_path):
    (tmp_path / "model.gf").write_text(TWO_OUTPUTS)
    return gradfuse.torch.function(tmp_path / "model.gf")


@pytest.fixture
def linear(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 17]>
    g (float[N, 2] x) => (float[N, 2] y) <float[2, 2] w = {1, 2, 3, 4}, float[2] b = {5, 6}> {
        product = MatMul(x, w)
        y = Add(product, b)
    }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "linear.onnx")
    return tmp_path / "linear.onnx"


def pair(*shape):
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for _ in range(2)]


def test_inputs_go_by_position_or_by_name(two_outputs):
    x, y = pair(2, 5)
    expected = (x.tanh() * y, x[:, ::2].exp(), x < y)
    assert_close(two_outputs(x, y), expected)
    assert_close(two_outputs(y=y, x=x), expected)
    with pytest.raises(gradfuse.InvalidError, match=r"expected the inputs \['x', 'y'\]"):
        two_outputs(x, z=y)
    with pytest.raises(TypeError, match="input `y`: expected torch.float64"):
        two_outputs(x, y.long())


def test_derivatives_of_each_output_and_of_all(two_outputs):
    inputs = pair(2, 3)
    assert torch.autograd.gradcheck(lambda *it: two_outputs(*it)[:2], inputs)
    assert torch.autograd.gradcheck(lambda *it: sum(y.sum() for y in two_outputs(*it)), inputs)
    assert torch.autograd.gradgradcheck(lambda *it: two_outputs(*it)[:2], inputs)


def test_torch_compile_follows_dims_that_are_formulas(two_outputs):
    def total(x, y):
        product, halved, _ = two_outputs(x, y=y)
        return product[:, ::2] + halved

    compiled = torch.compile(total, backend="aot_eager", fullgraph=True, dynamic=True)
    with_gradients(compiled, pair(2, 7))
    inputs = pair(5, 12)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_close(with_gradients(compiled, inputs), with_gradients(total, inputs))


def test_chosen_weights_train(linear):
    model = gradfuse.torch.function(linear, train="w")
    assert model.weight_names == ["w"]
    model(torch.ones(3, 2)).sum().backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    assert model(torch.eye(2)).tolist() == [[3, 5], [5, 7]]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_has_the_trained_weights_for_itself(linear, duplicate):
    model = gradfuse.torch.function(linear, train="*")
    model.weights[1].data.zero_()
    other = duplicate(model)
    model.weights[0].data.zero_()
    del model
    assert other(torch.eye(2)).tolist() == [[1, 2], [3, 4]]


def test_autocast_casts_to_the_graphs_dtypes(linear):
    with torch.autocast("cpu"):
        y = gradfuse.torch.function(linear)(torch.eye(2) @ torch.eye(2))
    assert_close(y, torch.tensor([[6.0, 8], [8, 10]]))


def test_an_input_that_the_loss_does_not_use_has_no_gradient(two_outputs):
    x, y = pair(2, 3)
    two_outputs(x, y)[1].sum().backward()
    assert x.grad is not None and y.grad is None


DECAYED = """gradfuse 1
input x: f32[N, T]
input counts: i32[N]
output total = scan(carry h = zeros([N]), each e = x, counts=counts) { return 0.1 * h + e }
output doubled = counts * 2
"""


def decayed(x):
    return x @ 0.1 ** torch.arange(x.shape[1] - 1, -1, -1, dtype=x.dtype)


def test_it_takes_text_or_a_model():
    x, counts = torch.randn(2, 3), torch.tensor([3, 3], dtype=torch.int32)
    of_text, of_model = map(gradfuse.torch.function, [DECAYED, gradfuse.parse(DECAYED)])
    for function in [of_text, of_model, pickle.loads(pickle.dumps(of_text))]:
        assert_close(function(x, counts)[0], decayed(x))
    with pytest.raises(gradfuse.UnsupportedError, match="cannot be pickled"):
        pickle.dumps(of_model)
    with pytest.raises(gradfuse.InvalidError, match="only to a file"):
        gradfuse.torch.function(DECAYED, dims={"N": 2})


@pytest.mark.parametrize("floats", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("integers", [torch.int64, torch.int32, torch.uint8])
def test_it_follows_the_dtypes_of_its_arguments(floats, integers):
    x = pair(2, 4)[0].detach().to(floats).requires_grad_()
    total, doubled = gradfuse.torch.function(DECAYED)(x, torch.tensor([4, 4], dtype=integers))
    exact = {"rtol": 1e-14, "atol": 0} if floats == torch.float64 else {}
    assert_close(total, decayed(x.double()).to(floats), **exact)
    assert_close(*(torch.autograd.grad(it.sum(), x) for it in [total, decayed(x.double())]))
    assert doubled.dtype == torch.promote_types(integers, torch.int32)


def test_a_wide_integer_is_not_wrapped():
    double = gradfuse.torch.function("gradfuse 1\ninput n: i32[N]\noutput y = n * 2")
    assert double(torch.tensor([2**40])).tolist() == [2**41]


def test_a_promoted_graph_passes_through_torch_compile(linear):
    model = gradfuse.torch.function(linear)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    assert_close(with_gradients(compiled, pair(3, 2)[:1]), with_gradients(model, pair(3, 2)[:1]))


def test_emit_shows_a_stage_and_its_gradient():
    function = gradfuse.torch.function(DECAYED)
    assert function.emit("kernels", "sm_90") == gradfuse.parse(DECAYED).emit("kernels", "sm_90")
    assert "grad_x" in function.emit("kernels", "sm_90", wrt="x")


def test_a_call_does_not_import_dynamo(python):
    script = """
    import sys, torch, gradfuse.torch
    gradfuse.torch.layer_norm(torch.ones(2, 3, requires_grad=True), [3]).sum().backward()
    print("torch._dynamo" in sys.modules)
    """
    assert python(script) == "False\n"
