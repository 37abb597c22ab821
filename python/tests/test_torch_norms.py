import inspect
from functools import partial

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import gradfuse
import gradfuse.torch
from cases import with_gradients


@pytest.mark.parametrize("name", [it for it in gradfuse.torch.__all__ if hasattr(functional, it)])
def test_signatures_are_pytorchs(name):
    def parameters(module):
        signature = inspect.signature(getattr(module, name))
        return [(it.name, it.default) for it in signature.parameters.values()]

    added = [("normalize", None)] if name == "ctc_loss" else []
    assert parameters(gradfuse.torch) == parameters(functional) + added


@pytest.mark.parametrize(
    "call",
    [
        lambda f, x: f.layer_norm(x, x.shape[1:]),
        lambda f, x: f.layer_norm(x, [3, 5], None, torch.ones(3, 5), 0.1),
        lambda f, x: f.rms_norm(x, [3, 5]),
        lambda f, x: f.group_norm(x[:, :, 0, 0], 1),
        lambda f, x: f.group_norm(x[:0], 2),
        lambda f, x: f.instance_norm(x.transpose(2, 3)),
        lambda f, x: f.batch_norm(x.flatten(1), None, None, training=True, eps=0.1),
        lambda f, x: f.instance_norm(x, torch.ones(4), torch.ones(4), use_input_stats=False),
    ],
)
def test_other_ranks_and_missing_parameters(call):
    torch.manual_seed(0)
    inputs = [torch.randn(2, 4, 3, 5, requires_grad=True)]
    expected = with_gradients(partial(call, functional), inputs)
    assert_close(with_gradients(partial(call, gradfuse.torch), inputs), expected)


@pytest.mark.parametrize("name", ["batch_norm", "instance_norm"])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_running_statistics_are_updated_in_place(name, is_compiled):
    def after_two_steps(norm):
        torch.manual_seed(0)
        mean, variance = torch.randn(4), torch.rand(4)
        steps = [torch.randn(3, 4, 5, requires_grad=True) for _ in range(2)]
        sum(norm(x, mean, variance, None, None, True, 0.3).sum() for x in steps).backward()
        return mean, variance

    ours = getattr(gradfuse.torch, name)
    if is_compiled:
        ours = torch.compile(ours, backend="aot_eager", fullgraph=True)
    assert_close(after_two_steps(ours), after_two_steps(getattr(functional, name)))


@pytest.mark.parametrize("shape", [(2, 5, 4), (2, 3, 5, 4), (2, 2, 3, 5, 4)])
@pytest.mark.parametrize(
    "call",
    [
        lambda f, x: f.group_norm(x, 2),
        lambda f, x: f.instance_norm(x),
        lambda f, x: f.batch_norm(x, None, None, training=True),
    ],
)
def test_outputs_have_pytorchs_strides(shape, call):
    x = torch.randn(shape).movedim(-1, 1)
    assert_close(call(gradfuse.torch, x), call(functional, x), check_stride=True)


def test_forward_mode_is_refused():
    x = torch.ones(2, 4)
    with pytest.raises(gradfuse.UnsupportedError, match="forward-mode"):
        torch.func.jvp(lambda x: gradfuse.torch.layer_norm(x, [4]), (x,), (x,))


def test_channels_last_stays_so_and_the_output_can_be_written():
    x = torch.randn(2, 4, 3, 5).to(memory_format=torch.channels_last).requires_grad_()
    got, expected = (
        with_gradients(lambda x, f=f: f.group_norm(x, 2).relu_(), [x])
        for f in [gradfuse.torch, functional]
    )
    assert_close(got, expected)
    assert got[0].is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f, x: f.layer_norm(x, [3]), r"ends in \[3\], got \[1, 4\]"),
        (lambda f, x: f.layer_norm(x, [4], torch.ones(3)), "input `weight`"),
        (lambda f, x: f.group_norm(x, 3), "divide"),
        (lambda f, x: f.batch_norm(x, None, None), "needed outside training"),
        (lambda f, x: f.batch_norm(x, None, None, training=True), "more than 1 value"),
        (lambda f, x: f.instance_norm(x[..., None]), "more than 1 value"),
        (lambda f, x: f.rms_norm(x.bool(), [4], eps=0.1), "got torch.bool"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(gradfuse.InvalidError, match=message):
        call(gradfuse.torch, torch.ones(1, 4))
