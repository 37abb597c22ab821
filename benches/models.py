"""The table of whole models."""

from __future__ import annotations

import json
import math
import statistics
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from floors import PRODUCT_FLOPS, large_product
from model_files import MODELS, Model
from timing import CORES, Process, Step, in_turns, print_head, print_row, ratio_text, shape_text


def gradfuse_step(model: Model) -> Step:
    import gradfuse

    loaded, inputs = gradfuse.load(model.path(), cache=False), model.inputs()
    return lambda: list(loaded.run(inputs).values())


def open_session(model: Model, **settings: Any) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    for name, value in (settings | {"intra_op_num_threads": CORES}).items():
        setattr(options, name, value)
    return onnxruntime.InferenceSession(model.path(), options, providers=["CPUExecutionProvider"])


def onnx_runtime_step(model: Model) -> Step:
    return partial(open_session(model).run, None, model.inputs())


def openvino_step(model: Model) -> Step:
    import openvino

    settings = {"INFERENCE_NUM_THREADS": CORES, "INFERENCE_PRECISION_HINT": "f32"}
    compiled, inputs = openvino.compile_model(model.path(), "CPU", settings), model.inputs()
    return lambda: compiled(inputs, share_outputs=True).to_tuple()


SYSTEMS = {"gradfuse": gradfuse_step, "ONNX Runtime": onnx_runtime_step, "OpenVINO": openvino_step}
PEERS = list(SYSTEMS)[1:]


def product_flops(model: Model) -> int:
    """Counts them from the shapes in a profile of the graph as it is written."""
    from onnxruntime import GraphOptimizationLevel

    with TemporaryDirectory() as folder:
        session = open_session(
            model,
            enable_profiling=True,
            profile_file_prefix=f"{folder}/profile",
            graph_optimization_level=GraphOptimizationLevel.ORT_DISABLE_ALL,
        )
        session.run(None, model.inputs())
        nodes = [event["args"] for event in json.loads(Path(session.end_profiling()).read_text())]

    def flops(node: Any) -> int:
        typed_shapes = node["output_type_shape"] + node["input_type_shape"]
        result, left, *others = (shape for typed in typed_shapes for shape in typed.values())
        terms = math.prod(others[0][1:]) if node["op_name"] == "Conv" else left[-1]
        return int(2 * math.prod(result) * terms)

    return sum(flops(node) for node in nodes if node.get("op_name") in ["Conv", "Gemm", "MatMul"])


def first_output(outputs: list[Any]) -> Any:
    return np.array(outputs[0])


def run(words: list[str]) -> dict[str, float]:
    """Gives our speed over the best peer's, by model."""
    paths = {model: model.path() for model in MODELS if all(word in model.name for word in words)}
    print_head("Whole models", "Model", "Input", "gradfuse", "Floor", *PEERS, "Over the best")
    rows = {}
    with ExitStack() as stack:
        processes = {name: stack.enter_context(Process(0.5)) for name in [*SYSTEMS, "product"]}
        processes["product"].prepare(large_product, type)
        for model in paths:
            got, wanted, _ = (
                processes[name].prepare(partial(system, model), first_output)
                for name, system in SYSTEMS.items()
            )
            np.testing.assert_allclose(got, wanted, atol=1e-3 * np.abs(wanted).max())
            times = in_turns({name: process.time for name, process in processes.items()})
            floor = times["product"] * product_flops(model) / PRODUCT_FLOPS
            rows[model.name] = {peer: times[peer] / times["gradfuse"] for peer in PEERS}
            cells = [times["gradfuse"], floor, *map(times.get, PEERS)]
            ratio = min(rows[model.name].values())
            print_row([model.name, shape_text(model.shape), *cells, ratio_text(ratio)])
    print()
    for peer in PEERS:
        mean = statistics.geometric_mean(ratios[peer] for ratios in rows.values())
        print(f"The geometric mean over {peer} is {mean:.2f}x.")
    return {name: min(ratios.values()) for name, ratios in rows.items()}
