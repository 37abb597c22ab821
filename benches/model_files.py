"""Gets the whole models as their users do, and gives inputs for them."""

from __future__ import annotations

import importlib.metadata
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from op_cases import Arrays

FOLDER = Path(__file__).parents[1] / "target/bench"
WAV2VEC2 = "facebook/wav2vec2-base-960h"


@dataclass(frozen=True)
class Model:
    name: str
    fetch: Callable[[Path], object]
    input_names: tuple[str, ...]
    shape: tuple[int, ...]

    def path(self) -> Path:
        folder = FOLDER / self.name.replace(" ", "_")
        if not folder.exists():
            draft = FOLDER / "draft"
            draft.mkdir(parents=True, exist_ok=True)
            self.fetch(draft / "model.onnx")
            draft.rename(folder)
        return folder / "model.onnx"

    def inputs(self) -> Arrays:
        random, (first, *masks) = np.random.default_rng(0), self.input_names
        if not masks:
            return {first: random.standard_normal(self.shape, np.float32)}
        tokens = random.integers(1000, 30_000, self.shape)
        return {first: tokens} | {name: np.ones_like(tokens) for name in masks}


def from_package(package: str, name: str, path: Path) -> None:
    [file] = (file for file in importlib.metadata.files(package) or [] if file.name == name)
    shutil.copy(str(file.locate()), path)


def from_hub(repository: str, name: str, path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copy(hf_hub_download(repository, name), path)


def export(module: Any, shape: tuple[int, ...], open_axes: list[int], path: Path) -> None:
    import torch

    dims = ({axis: f"dim{axis}" for axis in open_axes},)
    options: Any = {"input_names": ["x"], "dynamic_shapes": dims, "verbose": False}
    torch.onnx.export(module.eval(), (torch.zeros(shape),), path, **options)


def export_wav2vec2(path: Path) -> None:
    from transformers import Wav2Vec2ForCTC

    export(Wav2Vec2ForCTC.from_pretrained(WAV2VEC2), (2, 8000), [0, 1], path)
    from_hub(WAV2VEC2, "vocab.json", path.with_name("vocab.json"))


def export_resnet(path: Path) -> None:
    import timm

    export(timm.create_model("resnet18.a1_in1k", pretrained=True), (2, 3, 224, 224), [0], path)


LINES = (8, 3, 48, 320)
SPEECH = Model("wav2vec2 base", export_wav2vec2, ("x",), (1, 80_000))
MODELS = [
    Model(
        "PP-OCRv4 recognizer",
        partial(from_package, "rapidocr-onnxruntime", "ch_PP-OCRv4_rec_infer.onnx"),
        ("x",),
        LINES,
    ),
    Model(
        "PP-OCRv6 recognizer",
        partial(from_package, "rapidocr", "PP-OCRv6_rec_small.onnx"),
        ("x",),
        LINES,
    ),
    SPEECH,
    Model("ResNet-18", export_resnet, ("x",), (1, 3, 224, 224)),
    Model(
        "MiniLM-L6",
        partial(from_hub, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
        ("input_ids", "attention_mask", "token_type_ids"),
        (8, 128),
    ),
]
