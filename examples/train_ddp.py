"""Trains a small CTC model on made-up speech, in one process or in many.

    python examples/train_ddp.py one.pt
    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/train_ddp.py two.pt

Each process takes an equal share of every batch, so both commands save the same weights.
"""

from __future__ import annotations

import sys

import torch
from torch import Tensor, distributed, nn

import gradfuse.torch

BATCH, STEPS, FEATURES, HIDDEN, CLASSES = 16, 60, 12, 32, 8
FRAMES_PER_LABEL, MOST_LABELS = 3, 6


class Recognizer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convolution = nn.Conv1d(FEATURES, HIDDEN, 3, padding=1)
        self.scale = nn.Parameter(torch.ones(HIDDEN))
        self.classes = nn.Linear(HIDDEN, CLASSES)

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.convolution(features.mT).mT.tanh()
        logits: Tensor = self.classes(gradfuse.torch.layer_norm(hidden, [HIDDEN], self.scale))
        return logits


def make_batch(sounds: Tensor) -> list[Tensor]:
    """Each label is heard for a few frames, with noise."""
    labels = torch.randint(1, CLASSES, (BATCH, MOST_LABELS))
    lengths = torch.randint(1, MOST_LABELS + 1, (BATCH,))
    clean = sounds[labels].repeat_interleave(FRAMES_PER_LABEL, dim=1)
    return [clean + torch.randn_like(clean) / 4, labels, FRAMES_PER_LABEL * lengths, lengths]


def main(path: str) -> None:
    # The same seed gives every process the same batches to take its share of.
    torch.manual_seed(0)
    sounds, model = torch.randn(CLASSES, FEATURES), Recognizer()
    rank, processes, run = 0, 1, model.__call__
    if distributed.is_torchelastic_launched():
        distributed.init_process_group("gloo")
        rank, processes = distributed.get_rank(), distributed.get_world_size()
        run = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for step in range(1, STEPS + 1):
        features, labels, frames, lengths = (it[rank::processes] for it in make_batch(sounds))
        # The mean of the shares' means is that of the batch, and DDP averages the gradients.
        logits = run(features).transpose(0, 1)
        loss = gradfuse.torch.ctc_loss(logits, labels, frames, lengths, normalize=True)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if rank == 0 and (step == 1 or step % 20 == 0):
            print(f"step {step}: loss {loss.item():.4f}")
    if rank == 0:
        torch.save(model.state_dict(), path)
    if distributed.is_initialized():
        # A process that exits while Gloo still frees the last gradients may abort.
        distributed.barrier()
        del run
        distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "recognizer.pt")
