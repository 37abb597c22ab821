"""Jobs on one workload in one dtype. Those that time it need the card to themselves."""

from __future__ import annotations

import functools
import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import gradfuse
from accuracy import TOLERANCES, ensure_close, widened
from graphs import BUNDLE, Array, Case, read_arrays, write_arrays
from in_process import command
from jobs import Failure, Settings
from peers import Step
from report import DIMS, PASSES
from timers import TIMING_MS, cold_ms, copy_bytes_per_ms, replayed_ms

# A peer may round its intermediates, so this only catches another computation.
PEER_TOLERANCE = 0.1
RESULTS = ["y", "grad_x", "grad_w", "grad_b"]
DTYPES = {"F16": torch.half, "BF16": torch.bfloat16, "F32": torch.float, "F64": torch.double}
DTYPES |= {"BOOL": torch.bool, "U8": torch.uint8, "I32": torch.int, "I64": torch.long}


def to_torch(arrays: dict[str, Array], device: str) -> dict[str, Tensor]:
    def tensor(array: Array) -> Tensor:
        dtype = DTYPES[array.dtype]
        # A forward pass saves an empty tensor where the backward one needs only its dims.
        if not array.data:
            return torch.empty(array.shape, dtype=dtype)
        return torch.frombuffer(bytearray(array.data), dtype=dtype).view(array.shape).to(device)

    return {name: tensor(array) for name, array in arrays.items()}


@functools.cache
def set_up_torch(settings: Settings) -> None:
    if not settings.rehearse:
        # A graph cannot be captured on the default stream.
        stream = torch.cuda.Stream(settings.device)
        torch.cuda.set_device(stream.device)
        torch.cuda.set_stream(stream)
        # cuDNN must multiply f32 in full, as gradfuse does.
        torch.backends.cudnn.allow_tf32 = False


class Workload:
    """The inputs on PyTorch's device, and the results in f64."""

    def __init__(self, settings: Settings, name: str) -> None:
        set_up_torch(settings)
        self.case = Case(BUNDLE / name)
        self.kind = self.case.folder.parent.name
        self.inputs = to_torch(self.case.inputs(), settings.torch_device)
        self.allowed = 0 if self.case.is_exact else TOLERANCES[self.inputs["x"].dtype]
        torch.backends.cudnn.benchmark = False
        wide = {key: widened(it) for key, it in self.inputs.items()}
        self.wanted = Step(self.kind, "eager", wide).results()

    def least_bytes(self) -> int:
        """Each pass reads what it needs once, and writes its results once."""
        x, y = self.inputs["x"].nbytes, self.inputs["seed_y"].nbytes
        parameters = sum(self.inputs[name].nbytes for name in "wb" if name in self.inputs)
        if self.kind == "slice":
            # It needs each 32-byte sector of the odd rows, and its gradient needs no `x`.
            return (x // 2 + y) + (y + x)
        return (x + parameters + y) + (x + parameters + y + x + parameters)

    def flop(self) -> int | None:
        """Each of the three GEMMs multiplies and adds once for each term."""
        if not self.kind.startswith(("matmul", "conv")):
            return None
        terms = self.inputs["w"].numel() // self.inputs["b"].numel()
        return 6 * self.inputs["seed_y"].numel() * terms

    def checked_step(self, system: str) -> Step:
        """Its first run compiles and tunes."""
        if system == "Inductor":
            from torch._inductor import config

            # Compiled kernels come from the disk, but a choice made on a busy card must not.
            config.autotune_local_cache = False
        step = Step(self.kind, system, self.inputs)
        allowed = self.allowed if system == "wheel" else PEER_TOLERANCE
        ensure_close(step.results(), self.wanted, allowed)
        return step


# Jobs on the same workload follow each other.
workload = functools.lru_cache(maxsize=1)(Workload)


def tensors_file(settings: Settings, name: str, dims: str) -> Path:
    """It has the inputs, and what the forward pass saves for the backward one."""
    return Path(settings.scratch) / f"{name.replace('/', '-')}-{dims}.safetensors"


def check(settings: Settings, name: str) -> dict[str, Any]:
    """Holds gradfuse to PyTorch, and leaves its programs in the cache."""
    it, errors = workload(settings, name), []
    for dims in DIMS:
        path, arrays = tensors_file(settings, name, dims), it.case.inputs()
        results = path.with_suffix(".out.safetensors")
        for half in PASSES:
            model = it.case.folder / dims / f"{half}.gf"
            write_arrays(path, arrays)
            command(settings.device, "run", model, "--inputs", path, "-o", results)
            arrays |= read_arrays(results)
            results.unlink()
        tensors = to_torch(arrays, settings.torch_device)
        try:
            got = [tensors[key] for key in RESULTS if key in tensors]
            errors.append(ensure_close(got, it.wanted, it.allowed))
        except Failure as failure:
            raise Failure(f"with {dims} dims, {failure}") from None
    return {"error": max(errors), "bytes": it.least_bytes(), "flop": it.flop()}


def bytes_of(outputs: dict[str, Any]) -> dict[str, Tensor]:
    """Views, not copies."""

    def view(output: Any) -> Tensor:
        if isinstance(output, gradfuse.DeviceArray):
            return torch.from_dlpack(output).reshape(-1).view(torch.uint8)
        return torch.from_numpy(output.reshape(-1).view("uint8"))

    return {name: view(output) for name, output in outputs.items() if all(output.shape)}


def repeat(settings: Settings, name: str) -> None:
    """Every run must have the bits of the first. They are compared where they lie, on the card."""
    set_up_torch(settings)
    for dims in DIMS:
        inputs = to_torch(read_arrays(tensors_file(settings, name, dims)), settings.torch_device)
        for half in PASSES:
            model = gradfuse.load(BUNDLE / name / dims / f"{half}.gf", settings.device)
            first = bytes_of(model.run(inputs))
            for run in range(2, settings.repeat + 1):
                for key, bits in bytes_of(model.run(inputs)).items():
                    if not torch.equal(bits, first[key]):
                        raise Failure(f"`{key}` has other bits in run {run}, with {dims} dims")
                    # A later run gets this memory, and must not pass by writing nothing.
                    bits.fill_(0xFF)


def compile_ahead(settings: Settings, name: str, system: str) -> None:
    workload(settings, name).checked_step(system)


def time_gradfuse(settings: Settings, name: str, dims: str) -> dict[str, Any]:
    path, figures = tensors_file(settings, name, dims), {}
    flags: list[object] = ["--json", "--timing-ms", 0 if settings.rehearse else TIMING_MS]
    if settings.device != "cuda-sim":
        flags.append("--cold")
    for half in PASSES:
        model = BUNDLE / name / dims / f"{half}.gf"
        bench = json.loads(command(settings.device, "bench", model, "--inputs", path, *flags))
        figures[f"{half}_launches"] = bench["launches"]
        if not settings.rehearse:
            figures[f"{half}_ms"] = bench["median_ms"]
    path.unlink()
    return figures


def time_in_torch(settings: Settings, name: str, system: str) -> dict[str, Any]:
    it = workload(settings, name)
    torch.backends.cudnn.benchmark = True
    step = it.checked_step(system)
    if settings.rehearse:
        return {}
    passes, figures = [step.forward, step.backward], dict[str, Any]()
    times = cold_ms(passes)
    # Every CTC here waits for the host, which a graph cannot capture.
    if not it.kind.startswith("ctc"):
        try:
            times = list(map(min, times, replayed_ms(passes)))
        except RuntimeError as error:
            figures["note"] = f"timed without a CUDA graph: {str(error)[:200]}"
    return figures | {f"{half}_ms": ms for half, ms in zip(PASSES, times)}


def time_copy(settings: Settings) -> float:
    set_up_torch(settings)
    return copy_bytes_per_ms()
