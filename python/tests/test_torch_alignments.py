import itertools

import pytest
import torch
from torch.testing import assert_close

import gradfuse
import gradfuse.torch as gf
from cases import with_gradients

TARGETS = torch.tensor([[1, 1], [2, 0]], dtype=torch.int32)
FRAMES, LENGTHS = torch.tensor([4, 3]), torch.tensor([2, 1])


def scores(*shape):
    torch.manual_seed(0)
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def transducer_losses(log_probs):
    """By recursion over the lattice, with the blank last."""

    def rest(sample, t, u):
        node, is_done = log_probs[sample, t, u], u == LENGTHS[sample]
        ways = [] if is_done else [node[TARGETS[sample, u]] + rest(sample, t, u + 1)]
        if t + 1 < FRAMES[sample]:
            ways.append(node[-1] + rest(sample, t + 1, u))
        elif is_done:
            ways.append(node[-1])
        return torch.stack(ways).logsumexp(0)

    return -torch.stack([rest(sample, 0, 0) for sample in range(2)])


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_rnnt_loss_sums_every_path(reduction, fused):
    def expected(logits):
        losses = transducer_losses(logits.log_softmax(-1) if fused else logits)
        return losses if reduction == "none" else getattr(losses, reduction)()

    def ours(logits):
        module = gf.RNNTLoss(reduction=reduction, fused_log_softmax=fused)
        return module(logits, TARGETS, FRAMES, LENGTHS)

    logits = [scores(2, 4, 3, 4)]
    assert_close(with_gradients(ours, logits), with_gradients(expected, logits))


def test_clamp_bounds_a_samples_gradient_before_the_reduction():
    logits = scores(2, 4, 3, 4)
    (whole,) = torch.autograd.grad(transducer_losses(logits.log_softmax(-1)).sum(), logits)
    gf.rnnt_loss(logits, TARGETS, FRAMES, LENGTHS, clamp=0.1).backward()
    assert_close(logits.grad, whole.clamp(-0.1, 0.1) / 2)


def test_rnnt_loss_names_a_lattice_that_does_not_fit_its_labels():
    with pytest.raises(gradfuse.InvalidError, match="logits"):
        gf.rnnt_loss(scores(2, 4, 2, 4), TARGETS, FRAMES, LENGTHS)


def test_forced_align_finds_the_best_of_all_paths():
    log_probs = scores(2, 4, 3).detach().log_softmax(-1)
    paths, along = gf.forced_align(log_probs, TARGETS, FRAMES, LENGTHS)
    assert paths.dtype == TARGETS.dtype
    for sample, frames in enumerate(FRAMES.tolist()):
        labels = TARGETS[sample, : LENGTHS[sample]].tolist()
        totals = {
            path: log_probs[sample, range(frames), path].sum()
            for path in itertools.product(range(3), repeat=frames)
            if [it for it, _ in itertools.groupby(path) if it != 0] == labels
        }
        best = max(totals, key=totals.get)
        assert tuple(paths[sample, :frames].tolist()) == best
        assert_close(along[sample].sum(), totals[best])


def test_forced_align_takes_whole_lengths_by_default():
    paths, along = gf.forced_align(torch.zeros(2, 2, 3), torch.tensor([[1, 2], [1, 1]]))
    assert paths.tolist() == [[1, 2], [-1, -1]]
    assert along.tolist() == [[0, 0], [-torch.inf] * 2]


def test_a_tie_goes_to_the_path_that_comes_to_each_label_first():
    paths, _ = gf.forced_align(torch.zeros(1, 5, 3), torch.tensor([[1, 2]]))
    assert paths.tolist() == [[1, 2, 2, 2, 2]]


def test_both_pass_whole_through_torch_compile():
    def both(logits):
        along = gf.forced_align(logits[:, :, 0], TARGETS, FRAMES, LENGTHS)[1]
        return gf.rnnt_loss(logits, TARGETS, FRAMES, LENGTHS) + along.sum()

    compiled = torch.compile(both, backend="aot_eager", fullgraph=True, dynamic=True)
    logits = [scores(2, 4, 3, 4)]
    assert_close(with_gradients(compiled, logits), with_gradients(both, logits))
