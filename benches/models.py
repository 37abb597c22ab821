"""The table of whole models."""

from __future__ import annotations

import statistics
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from model_files import MODELS, Model
from timing import CORES, Process, Step, in_turns, print_head, print_row, ratio_text, shape_text


def gradfuse_step(model: Model) -> Step:
    import gradfuse

    loaded, inputs = gradfuse.load(model.path(), cache=False), model.inputs()
    return lambda: list(loaded.run(inputs).values())


def onnx_runtime_step(model: Model) -> Step:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    session = onnxruntime.InferenceSession(model.path(), options, ["CPUExecutionProvider"])
    return partial(session.run, None, model.inputs())


def openvino_step(model: Model) -> Step:
    import openvino

    settings = {"INFERENCE_NUM_THREADS": CORES, "INFERENCE_PRECISION_HINT": "f32"}
    compiled, inputs = openvino.compile_model(model.path(), "CPU", settings), model.inputs()
    return lambda: compiled(inputs, share_outputs=True).to_tuple()


SYSTEMS = {"gradfuse": gradfuse_step, "ONNX Runtime": onnx_runtime_step, "OpenVINO": openvino_step}
PEERS = list(SYSTEMS)[1:]


def first_output(outputs: list[Any]) -> Any:
    return np.array(outputs[0])


def run(words: list[str]) -> dict[str, float]:
    """Gives our speed over the best peer's, by model."""
    paths = {model: model.path() for model in MODELS if all(word in model.name for word in words)}
    print_head("Whole models", "Model", "Input", "gradfuse", *PEERS, "Over the best")
    rows = {}
    with ExitStack() as stack:
        processes = {name: stack.enter_context(Process(0.5)) for name in SYSTEMS}
        for model in paths:
            got, wanted, _ = (
                processes[name].prepare(partial(system, model), first_output)
                for name, system in SYSTEMS.items()
            )
            np.testing.assert_allclose(got, wanted, atol=1e-3 * np.abs(wanted).max())
            times = in_turns({name: process.time for name, process in processes.items()})
            rows[model.name] = {peer: times[peer] / times["gradfuse"] for peer in PEERS}
            cells = map(times.get, SYSTEMS)
            ratio = min(rows[model.name].values())
            print_row([model.name, shape_text(model.shape), *cells, ratio_text(ratio)])
    print()
    for peer in PEERS:
        mean = statistics.geometric_mean(ratios[peer] for ratios in rows.values())
        print(f"The geometric mean over {peer} is {mean:.2f}x.")
    return {name: min(ratios.values()) for name, ratios in rows.items()}
