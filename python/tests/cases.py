"""Calls of each PyTorch function, written once for ours and for PyTorch's."""

from typing import Callable, NamedTuple

import torch


class Case(NamedTuple):
    # Takes a module of functions, and then the tensors.
    call: Callable
    # Takes a batch size and a length.
    tensors: Callable

    def inputs(self, batch=3, length=6, dtype=torch.float64):
        torch.manual_seed(0)
        tensors = self.tensors(batch, length)
        return [it.to(dtype).requires_grad_() if it.is_floating_point() else it for it in tensors]


def ctc_tensors(batch, length):
    lengths = torch.arange(batch) % 3
    frames = length - torch.arange(batch) % 2
    return torch.randn(length, batch, 5), torch.randint(1, 5, (batch, length // 2)), frames, lengths


def concatenated_tensors(batch, length):
    scores, _, frames, _ = ctc_tensors(batch, length)
    lengths = 2 - torch.arange(batch) % 2
    return scores, torch.randint(1, 5, (int(lengths.sum()),)), frames, lengths


def affine(shape):
    return lambda n, t: (torch.randn(shape(n, t)), torch.randn(4), torch.randn(4))


def last(x):
    return x.unsqueeze(1).movedim(-1, 1)


def frozen(f, x, weight, bias):
    mean, variance = torch.arange(4).to(bias.dtype), torch.arange(1, 5).to(bias.dtype)
    return f.batch_norm(x, mean, variance, weight, bias)


CHANNELS_FIRST, CHANNELS_LAST = affine(lambda n, t: (n, 4, t)), affine(lambda n, t: (n, t, 4))

CASES = {
    "ctc": Case(lambda f, x, *rest: f.ctc_loss(x.log_softmax(-1), *rest), ctc_tensors),
    "ctc_concatenated": Case(
        lambda f, x, *rest: f.ctc_loss(x.log_softmax(-1), *rest, reduction="none"),
        concatenated_tensors,
    ),
    "layer": Case(lambda f, x, w, b: f.layer_norm(x, (4,), w, b), CHANNELS_LAST),
    "rms": Case(lambda f, x, w, b: f.rms_norm(x, (4,), w) + b, CHANNELS_LAST),
    "group": Case(lambda f, x, w, b: f.group_norm(x, 2, w, b), CHANNELS_FIRST),
    "group_last": Case(lambda f, x, w, b: f.group_norm(last(x), 2, w, b), CHANNELS_LAST),
    "instance": Case(lambda f, x, w, b: f.instance_norm(x, weight=w, bias=b), CHANNELS_FIRST),
    "batch": Case(lambda f, x, w, b: f.batch_norm(x, None, None, w, b, True), CHANNELS_FIRST),
    "batch_frozen": Case(frozen, CHANNELS_FIRST),
}


def with_gradients(function, inputs):
    """The output, and the gradients for a cotangent that depends only on its shape."""
    output = function(*inputs)
    cotangent = torch.arange(output.numel()).cos().reshape(output.shape).to(output.dtype)
    return output, *torch.autograd.grad(
        output, [it for it in inputs if it.requires_grad], cotangent
    )
