from functools import partial

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import gradfuse
import gradfuse.torch
from cases import with_gradients

LABELS = torch.tensor([[1, 2, 2], [3, 0, 0]])
JOINED = torch.tensor([1, 2, 2, 3])


def scores(*shape):
    torch.manual_seed(0)
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def compare(x, *arguments, **options):
    def loss(f, x):
        return f.ctc_loss(x.log_softmax(-1), *arguments, **options)

    expected = with_gradients(partial(loss, functional), [x])
    assert_close(with_gradients(partial(loss, gradfuse.torch), [x]), expected)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("labels", [LABELS, JOINED, JOINED.int()])
def test_lengths_may_be_lists_and_targets_concatenated(reduction, labels):
    compare(scores(7, 2, 5), labels, [7, 5], (3, 1), reduction=reduction)


@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_one_sample_needs_no_batch_axis(reduction):
    lengths = torch.tensor(7), torch.tensor(3)
    compare(scores(7, 5), LABELS[0], *lengths, reduction=reduction)


def test_another_blank_and_no_labels_at_all():
    compare(scores(7, 2, 5), LABELS, [7, 5], [3, 3], blank=4)
    compare(scores(7, 2, 5), JOINED[:0], [7, 5], [0, 0])


def test_transposed_logits_give_the_loss_of_their_log_softmax():
    x, rest = scores(2, 7, 5), (LABELS, [7, 5], [3, 1])
    ours, theirs = gradfuse.torch.CTCLoss(normalize=True), torch.nn.CTCLoss()
    got = with_gradients(lambda x: ours(x.transpose(0, 1), *rest), [x])
    assert_close(
        got, with_gradients(lambda x: theirs(x.log_softmax(2).transpose(0, 1), *rest), [x])
    )


@pytest.mark.parametrize(("zero_infinity", "loss"), [(False, float("inf")), (True, 0)])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_sample_with_no_alignment_has_no_gradient(zero_infinity, loss, is_compiled):
    criterion = gradfuse.torch.CTCLoss(
        reduction="none", zero_infinity=zero_infinity, normalize=True
    )
    if is_compiled:
        criterion = torch.compile(criterion, backend="aot_eager", fullgraph=True)
    losses, gradient = with_gradients(
        lambda x: criterion(x, JOINED, [1, 1], [3, 1]), [scores(1, 2, 5)]
    )
    assert losses[0] == loss and losses[1].isfinite()
    assert not gradient[:, 0].any() and gradient[:, 1].all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((JOINED, [7, 5], [3, 2]), "target_lengths add up to 5, but targets has 4"),
        ((LABELS, [8, 5], [3, 1]), "8"),
        ((LABELS, [7, 5], [3, 2]), "blank"),
        ((LABELS, [7], [3, 1]), "input_lengths"),
        ((LABELS, [7.0, 5.0], [3, 1]), "input_lengths: expected integers"),
        ((LABELS, [7, 5], [3, 1], 0, "average"), "average"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(gradfuse.InvalidError, match=message):
        gradfuse.torch.ctc_loss(scores(7, 2, 5).log_softmax(-1), *arguments)


def test_compiled_code_checks_the_sum_of_the_lengths():
    compiled = torch.compile(gradfuse.torch.ctc_loss, backend="aot_eager", fullgraph=True)
    with pytest.raises(RuntimeError, match="must add up"):
        compiled(-scores(7, 2, 5).abs(), JOINED, torch.tensor([7, 7]), torch.tensor([1, 1]))


def test_transposed_logits_of_one_frame_or_sample_compile_nothing(compilations):
    def count_after(batch, frames):
        lengths = [frames] * batch, [0] * batch
        logits = scores(batch, frames, 5).transpose(0, 1)
        gradfuse.torch.ctc_loss(logits, JOINED[:0], *lengths, normalize=True)
        return compilations()

    assert count_after(4, 9) == count_after(1, 7) == count_after(3, 1)


@pytest.mark.parametrize(("normalize", "shift"), [(None, -2.0), (False, 3.0)])
def test_a_shifted_blank_gives_pytorchs_loss_and_the_true_gradient(normalize, shift):
    x, rest = scores(7, 2, 5).log_softmax(-1), (LABELS, [7, 5], [3, 1])
    x = (x + shift * torch.eye(5)[0]).detach().requires_grad_()
    loss = gradfuse.torch.CTCLoss(normalize=normalize)
    assert_close(loss(x, *rest), functional.ctc_loss(x, *rest))
    assert torch.autograd.gradcheck(lambda x: loss(x, *rest), [x])


def test_logits_need_a_choice_but_padding_may_hold_anything():
    x, rest = scores(7, 2, 5).log_softmax(-1).detach(), (LABELS, [7, 5], [3, 1])
    expected = functional.ctc_loss(x, *rest)
    x[5:, 1] = 9
    assert_close(gradfuse.torch.ctc_loss(x, *rest), expected)
    x[4, 1, 2] = 0.1
    message = "sample 1 .* frame 4.*normalize=True.*normalize=False"
    with pytest.raises(gradfuse.InvalidError, match=message):
        gradfuse.torch.ctc_loss(x, *rest)


@pytest.mark.parametrize("normalize", [None, True])
def test_zero_infinity_does_not_hide_an_infinite_score(normalize):
    x = scores(7, 2, 5).log_softmax(-1).detach()
    x[2, 1, 4] = float("inf")
    loss = gradfuse.torch.CTCLoss(reduction="none", zero_infinity=True, normalize=normalize)
    assert loss(x, LABELS, [7, 5], [3, 1]).isnan().tolist() == [False, True]
