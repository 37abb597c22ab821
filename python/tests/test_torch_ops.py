"""What holds for every PyTorch function."""

from functools import partial

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import gradfuse.torch
from cases import CASES, with_gradients


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


@pytest.fixture
def ours(case):
    return partial(case.call, gradfuse.torch)


class Calls(torch.overrides.TorchFunctionMode):
    """Records the ops that the functions call."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, function, types, arguments=(), named=None):
        if getattr(function, "namespace", None) == "gradfuse":
            self.calls.append((function, arguments))
        return function(*arguments, **(named or {}))


class Runs(TorchDispatchMode):
    """Records the ops that those come down to."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, arguments=(), named=None):
        if function.namespace == "gradfuse":
            self.calls.append((function, arguments))
        return function(*arguments, **(named or {}))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_values_and_gradients_are_pytorchs(case, ours, dtype):
    inputs = case.inputs(dtype=dtype)
    expected = with_gradients(partial(case.call, functional), inputs)
    assert_close(with_gradients(ours, inputs), expected)


def test_first_and_second_derivatives_match_finite_differences(case, ours):
    inputs = case.inputs()
    assert torch.autograd.gradcheck(ours, inputs)
    assert torch.autograd.gradgradcheck(ours, inputs)


@pytest.mark.parametrize("recorder", [Calls, Runs])
def test_opcheck(case, ours, recorder):
    with recorder() as recorded:
        ours(*case.inputs())
    ((op, arguments),) = recorded.calls
    leaves = torch.utils._pytree.tree_map_only(
        torch.Tensor, lambda it: it.detach().requires_grad_(it.requires_grad), arguments
    )
    assert set(torch.library.opcheck(op, leaves).values()) == {"SUCCESS"}


def test_only_a_graph_with_checks_is_kept_out_of_cuda_graphs(ours, case, request):
    with Runs() as recorded:
        ours(*case.inputs())
    ((op, _),) = recorded.calls
    has_checks = request.node.callspec.params["case"].startswith("ctc")
    assert (torch.Tag.cudagraph_unsafe in op.tags) == has_checks


def test_a_new_batch_size_or_length_compiles_nothing(case, ours, compilations):
    # Short rows have a size class of their own.
    for length in [6, 60]:
        with_gradients(ours, case.inputs(length=length))
    before = compilations()
    for batch, length in [(1, 6), (4, 4), (17, 90)]:
        inputs = case.inputs(batch, length)
        expected = with_gradients(partial(case.call, functional), inputs)
        assert_close(with_gradients(ours, inputs), expected)
    assert compilations() == before > 0


def test_torch_compile_takes_it_whole_and_once(case, ours):
    torch.compiler.reset()
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True, dynamic=True)
    with_gradients(compiled, case.inputs(7, 18))
    for inputs in [case.inputs(2, 30), case.inputs(40, 11)]:
        with torch.compiler.set_stance("fail_on_recompile"):
            assert_close(with_gradients(compiled, inputs), with_gradients(ours, inputs))


def test_autocast_gives_pytorchs_dtypes(case, ours):
    x, *rest = case.inputs(dtype=torch.float32)
    inputs = [x.detach().bfloat16().requires_grad_(), *rest]
    with torch.autocast("cpu"):
        got, expected = ours(*inputs), case.call(functional, *inputs)
    assert_close(got, expected, atol=2**-5, rtol=2**-6)
    assert torch.autograd.grad(got.sum(), inputs[0])[0].dtype == torch.bfloat16


def test_inference_mode_gives_the_same(case, ours):
    inputs = case.inputs()
    expected = ours(*inputs)
    with torch.inference_mode():
        assert_close(ours(*inputs), expected)


def test_inductor_finds_the_backward_pass_in_a_later_process(python):
    script = """
        import torch
        import gradfuse.torch as gf

        def loss(x, weight, labels, frames, lengths):
            logits = gf.layer_norm(x, [5], weight)
            return gf.ctc_loss(logits.transpose(0, 1), labels, frames, lengths, normalize=True)

        x, weight = torch.randn(3, 9, 5, requires_grad=True), torch.rand(5, requires_grad=True)
        inputs = x, weight, torch.randint(1, 5, (3, 2)), torch.full([3], 9), torch.full([3], 2)
        got = torch.autograd.grad(torch.compile(loss, fullgraph=True)(*inputs), [x, weight])
        torch.testing.assert_close(got, torch.autograd.grad(loss(*inputs), [x, weight]))
        print(torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"])
    """
    assert [python(script), python(script)] == ["0\n", "1\n"]


def test_a_mode_sees_a_call_like_one_that_bypassed_the_dispatcher():
    seen = []

    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append(str(op))
            return op(*args, **(kwargs or {}))

    x = torch.randn(3, 8)
    plain = [gradfuse.torch.layer_norm(x, [8]) for _ in range(2)]
    with Watcher():
        watched = gradfuse.torch.layer_norm(x, [8])
    assert any("gradfuse" in name for name in seen)
    assert all(torch.equal(it, watched) for it in plain)
    assert_close(gradfuse.torch.layer_norm(torch._neg_view(x), [8]), -watched)
