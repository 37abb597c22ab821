"""The ops that are timed, and their inputs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

DTYPES: dict[str, Any] = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
GROUPS = 32

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Case:
    op: str
    dtype: str
    # For CTC: the batch, the frames, the classes and the labels.
    shape: tuple[int, ...]
    channels_last: bool = False

    @property
    def name(self) -> str:
        return self.op + (", channels last" if self.channels_last else "")

    @property
    def channel_axis(self) -> int:
        if self.op == "CTC":
            return 2
        return len(self.shape) - 1 if self.channels_last else 1

    def inputs(self) -> tuple[Arrays, Arrays, NDArray[Any]]:
        """The floats, the integers and the cotangent."""
        random = np.random.default_rng(0)

        def normal(*shape: int) -> NDArray[Any]:
            return random.standard_normal(shape, np.float32).astype(DTYPES[self.dtype])

        if self.op == "CTC":
            batch, frames, classes, labels = self.shape
            integers = {"labels": random.integers(1, classes, (batch, labels), np.int32)}
            for name, most in [("frames", frames), ("lengths", labels)]:
                integers[name] = random.integers(most * 3 // 4, most + 1, batch, np.int32)
            return {"x": normal(batch, frames, classes)}, integers, normal(batch)
        x = normal(*self.shape)
        if self.op == "Slice":
            return {"x": x}, {}, normal(*x[:, 1::2, ::-3].shape)
        channels = self.shape[self.channel_axis]
        return {"x": x, "w": normal(channels), "b": normal(channels)}, {}, normal(*self.shape)

    def traffic(self) -> int:
        """The bytes of the inputs, the output and their gradients."""
        floats, _, seed = self.inputs()
        return 2 * sum(array.nbytes for array in [*floats.values(), seed])


def _in_both_dtypes(op: str, *shape: int) -> list[Case]:
    return [Case(op, dtype, shape) for dtype in ["f32", "bf16"]]


def _in_both_layouts(op: str, n: int, c: int, h: int, w: int) -> list[Case]:
    last = [Case(op, dtype, (n, h, w, c), channels_last=True) for dtype in ["f32", "bf16"]]
    return _in_both_dtypes(op, n, c, h, w) + last


CASES = [
    Case("CTC", "f32", (32, 400, 32, 100)),
    *_in_both_dtypes("CTC", 16, 250, 5000, 60),
    Case("CTC", "f32", (4, 80, 100, 20)),
    *_in_both_dtypes("Layer norm", 16384, 768),
    *_in_both_dtypes("Layer norm", 512, 768),
    *_in_both_layouts("Group norm + SiLU", 8, 320, 64, 64),
    Case("Group norm + SiLU", "f32", (32, 96, 57, 57)),
    Case("Group norm + SiLU", "f32", (1, 320, 32, 32)),
    *_in_both_layouts("Batch norm + ReLU", 32, 64, 56, 56),
    Case("Batch norm + ReLU", "f32", (8, 256, 14, 14)),
    Case("Slice", "f32", (64, 512, 1024)),
    Case("Slice", "f16", (64, 512, 1024)),
    Case("Slice", "bf16", (8, 128, 512)),
]
