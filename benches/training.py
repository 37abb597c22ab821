"""The table of a training step: wav2vec2 on two clips of 5 s, with its front end frozen."""

from __future__ import annotations

import re
import statistics
import wave
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from command import gradfuse
from model_files import SPEECH, WAV2VEC2
from timing import Process, Step, print_head, print_row, ratio_text, shape_text

BATCH, SAMPLES, LABELS, STEPS = 2, 80_000, 55, 6


def pytorch_step() -> Step:
    """With fused AdamW, clipping and no dropout."""
    import torch
    from transformers import Wav2Vec2ForCTC

    dropouts = ["activation", "attention", "feat_proj", "final", "hidden"]
    chances = [*(f"{name}_dropout" for name in dropouts), "layerdrop", "mask_time_prob"]
    model = Wav2Vec2ForCTC.from_pretrained(WAV2VEC2, **dict.fromkeys(chances, 0.0)).train()
    model.freeze_feature_encoder()
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, 1e-5, fused=True)
    clips, labels = torch.randn(BATCH, SAMPLES), torch.randint(4, 32, (BATCH, LABELS))

    def step() -> None:
        model(clips, labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimizer.step()
        optimizer.zero_grad()

    return step


def gradfuse_ms(model: Path) -> float:
    with TemporaryDirectory() as folder:
        with wave.open(f"{folder}/noise.wav", "wb") as sound:
            sound.setparams((1, 2, 16_000, 0, "NONE", ""))
            sound.writeframes(np.random.default_rng(0).bytes(2 * SAMPLES))
        listing = Path(folder, "train.tsv")
        listing.write_text(f"noise.wav\t{('NOISE ' * LABELS)[:LABELS]}\n" * BATCH * STEPS)
        flags = ["--batch", BATCH, "--epochs", 1, "--freeze-up-to", "*feature_extractor*"]
        printed, _ = gradfuse("train", model, "--data", listing, *flags, "-o", f"{folder}/out.onnx")
    return statistics.median(map(float, re.findall(r"(\d+) ms a step", printed)[1:]))


def run(words: list[str]) -> dict[str, float]:
    model = SPEECH.path()
    with Process(5) as peer:
        peer.prepare(pytorch_step, type)
        rounds = [(gradfuse_ms(model), peer.time()) for _ in range(3)]
    ours, theirs = map(statistics.median, zip(*rounds))
    print_head("Training", "Model", "Batch", "gradfuse", "PyTorch", "Ratio")
    print_row([SPEECH.name, shape_text([BATCH, SAMPLES]), ours, theirs, ratio_text(theirs / ours)])
    return {f"{SPEECH.name}, a training step": theirs / ours}
