"""Times a training step of transformers' wav2vec2, to set beside that of `gradfuse train`.

It takes two clips of 5 s, with the front end frozen, fused AdamW, clipping and no dropout.
"""

import statistics
import timeit

import torch
from transformers import Wav2Vec2ForCTC

DROPOUTS = ["activation", "attention", "feat_proj", "final", "hidden"]
SETTINGS = {f"{name}_dropout": 0.0 for name in DROPOUTS} | {"layerdrop": 0.0, "mask_time_prob": 0.0}


def main() -> None:
    model = Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h", **SETTINGS).train()
    model.freeze_feature_encoder()
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, 1e-5, fused=True)
    clips, labels = torch.randn(2, 80_000), torch.randint(4, 32, (2, 55))

    def step() -> None:
        model(clips, labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimizer.step()
        optimizer.zero_grad()

    print(f"{1e3 * statistics.median(timeit.repeat(step, number=1, repeat=8)[2:]):.0f} ms a step")


if __name__ == "__main__":
    main()
