import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import gradfuse
import gradfuse.torch as gf
from cases import with_gradients

TARGETS = torch.tensor([[1, 1, 3], [2, 0, 0]])
FRAMES, LENGTHS = torch.tensor([6, 4]), torch.tensor([3, 1])


def floats(*shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def with_nan_after(x, ends):
    is_padding = torch.arange(x.shape[1]) >= ends[:, None]
    return torch.where(is_padding[:, :, None], torch.nan, x)


@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_linear_ctc_loss_is_the_loss_of_the_logits_whatever_the_padding_holds(reduction):
    def expected(hidden, weight, bias):
        log_probs = F.linear(hidden, weight, bias).log_softmax(-1).transpose(0, 1)
        return F.ctc_loss(log_probs, TARGETS, FRAMES, LENGTHS, reduction=reduction)

    def ours(hidden, weight, bias):
        hidden = with_nan_after(hidden, FRAMES)
        return gf.linear_ctc_loss(hidden, weight, bias, TARGETS, FRAMES, LENGTHS, 0, reduction)

    tensors = floats([2, 6, 4], [90, 4], [90])
    assert_close(with_gradients(ours, tensors), with_gradients(expected, tensors))


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_joiner_rnnt_loss_is_the_loss_of_the_logits_whatever_the_padding_holds(activation):
    def expected(encoded, predicted, weight):
        joint = getattr(torch, activation)(encoded[:, :, None] + predicted[:, None])
        return gf.rnnt_loss(F.linear(joint, weight), TARGETS, FRAMES, LENGTHS)

    def ours(encoded, predicted, weight):
        padded = with_nan_after(encoded, FRAMES), with_nan_after(predicted, LENGTHS + 1)
        labels = (TARGETS, FRAMES, LENGTHS)
        return gf.joiner_rnnt_loss(*padded, weight, None, *labels, activation=activation)

    tensors = floats([2, 6, 5], [2, 4, 5], [7, 5])
    assert_close(with_gradients(ours, tensors), with_gradients(expected, tensors))


def test_no_logits_wait_for_the_backward_pass():
    hidden, weight = floats([2, 300, 4], [500, 4])
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda it: saved.append(it) or it, lambda it: it):
        gf.linear_ctc_loss(hidden, weight, None, TARGETS, [300, 250], LENGTHS, reduction="none")
    assert 0 < sum(it.numel() for it in saved) < 2 * 300 * 500 / 10


def test_a_mistake_is_named():
    encoded, predicted, weight = floats([2, 6, 5], [2, 4, 5], [7, 5])
    labels = (TARGETS, FRAMES, LENGTHS)
    with pytest.raises(gradfuse.InvalidError, match="`activation` must be one of"):
        gf.joiner_rnnt_loss(encoded, predicted, weight, None, *labels, activation="swish")
    with pytest.raises(gradfuse.InvalidError, match="`hidden`"):
        gf.linear_ctc_loss(encoded, weight[:, :4], None, *labels)
