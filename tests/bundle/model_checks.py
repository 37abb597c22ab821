"""Jobs on the ONNX model that `make_model.py` writes."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

import gradfuse
from graphs import BUNDLE
from in_process import command
from jobs import Failure, Settings

MODEL = BUNDLE / "model" / "model.onnx"
TRAINING = ["--loss", "ctc", "--data", MODEL.with_name("train.tsv"), "--batch", "4", "--lr", "0.01"]
# The difference between two devices' trained models, over what training has changed.
TRAINING_TOLERANCE = 1e-3
CHECKED_SHAPE = (3, 3, 16, 76)
TIMED_SHAPE = (64, 3, 16, 1024)


def random_array(*shape: int) -> Any:
    return np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)


def input_flag(settings: Settings, job: str, name: str, array: Any) -> str:
    path = Path(settings.scratch) / f"{job}-{name}.npy"
    np.save(path, array)
    return f"--input={name}={path}"


def forward(settings: Settings) -> None:
    x = input_flag(settings, "forward", "x", random_array(*CHECKED_SHAPE))
    command(settings.device, "check", MODEL, x, "--repeat", 3)


def gradient(settings: Settings) -> None:
    path, model = Path(settings.scratch) / "gradient.gf", gradfuse.load(MODEL)
    model.grad("weight_*").save(path)
    inputs = {"x": random_array(*CHECKED_SHAPE)}
    inputs["seed_y"] = random_array(*model.run(inputs)["y"].shape)
    flags = [input_flag(settings, "gradient", name, array) for name, array in inputs.items()]
    command(settings.device, "check", path, *flags, "--repeat", 3)


def trained(settings: Settings, device: str, name: str) -> Path:
    """In a process of its own, since `train` takes over the signals."""
    path = Path(settings.scratch) / f"{name}.onnx"
    arguments = map(str, ["train", MODEL, *TRAINING, "--device", device, "-o", path])
    done = subprocess.run(
        [sys.executable, "-B", "-m", "gradfuse", *arguments],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    if done.returncode or "step 10/10" not in done.stdout:
        raise Failure(f"expected ten steps on {device}, got: {done.stdout}{done.stderr}")
    return path


def train(settings: Settings) -> dict[str, float]:
    first, second = (trained(settings, settings.device, name) for name in ("first", "second"))
    if first.read_bytes() != second.read_bytes():
        raise Failure("two runs of the same training gave other bits")
    inputs = {"x": random_array(*CHECKED_SHAPE)}
    paths = MODEL, first, trained(settings, "cpu", "host")
    before, got, wanted = (gradfuse.load(path).run(inputs)["y"] for path in paths)
    error = float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted - before))
    if not error <= TRAINING_TOLERANCE:
        raise Failure(f"the trained model differs from the CPU's by {error:.1e} of its change")
    return {"error": error}


def bench(settings: Settings) -> Any:
    shape = CHECKED_SHAPE if settings.rehearse else TIMED_SHAPE
    x = input_flag(settings, "bench", "x", random_array(*shape))
    return json.loads(command(settings.device, "bench", MODEL, x, "--json"))
