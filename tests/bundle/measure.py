"""The body of a process that measures one workload in each dtype."""

from __future__ import annotations

import fcntl
import json
import math
import sys
from argparse import Namespace

import torch

from graphs import Case, read_arrays, workload_cases
from jobs import Failure, run_case
from peers import Step, copy_bytes_per_ms, event_ms, largest_error, replay_ms, to_torch, torch_step

# The norm of an output's error over the norm of PyTorch's result in f64.
TOLERANCES = {"f32": 2e-3, "f16": 2e-3, "bf16": 1e-2}


class Measurement:
    """One workload in one dtype. Figures are saved at once, so a deadline loses only the rest."""

    def __init__(self, case: Case, options: Namespace, torch_device: str) -> None:
        self.case, self.options, self.torch_device = case, options, torch_device
        self.workload, self.dtype = case.folder.parts[-2:]
        self.is_ctc = self.workload.startswith("ctc")
        self.inputs = to_torch(case.inputs(), torch_device)
        wide = {
            key: it.double() if it.is_floating_point() else it for key, it in self.inputs.items()
        }
        self.wanted = torch_step(self.workload, "eager", wide)()
        self.steps: dict[str, Step] = {}

    def save(self, key: str, value: object) -> None:
        with (self.options.scratch / f"{self.workload}.jsonl").open("a") as file:
            print(json.dumps([self.dtype, key, value]), file=file)

    def gradfuse(self, *verb: str) -> str:
        # The main process ends this one and its children at the deadline, and removes their files.
        return run_case(self.case, verb, self.options, math.inf)

    def check_gradfuse(self) -> None:
        path = self.options.scratch / f"{self.workload}.safetensors"
        self.gradfuse("run", "--repeat", str(self.options.repeat), "-o", str(path))
        outputs = to_torch(read_arrays(path), self.torch_device)
        path.unlink()
        got = [outputs[name] for name in ("y", "y_by_x", "y_by_w", "y_by_b") if name in outputs]
        error = largest_error(got, self.wanted)
        self.save("error", error)
        allowed = 0 if self.case.is_exact else TOLERANCES[self.dtype]
        if len(got) != len(self.wanted) or error > allowed:
            self.save("gradfuse", "wrong")
            raise Failure(f"{self.dtype} differs from PyTorch by {error:.1e}")
        # The slice never reads the even rows. It needs each 32-byte sector of the others.
        x = self.inputs["x"]
        needed = {**self.inputs, "x": x[:, 1::2] if self.workload == "slice" else x}
        self.save("bytes", sum(it.numel() * it.element_size() for it in [*needed.values(), *got]))
        if self.workload.startswith(("matmul", "conv")):
            terms = self.inputs["w"].numel() // self.inputs["b"].numel()
            # Each of the three products multiplies and adds once for each term.
            self.save("flop", 6 * got[0].numel() * terms)

    def prepare(self, peer: str) -> None:
        """Checks the peer, which also compiles and warms it."""
        if peer == "cuDNN" and not self.is_ctc:
            return
        try:
            step = torch_step(self.workload, peer, self.inputs)
            # A peer may round its intermediates, so this only catches another computation.
            is_right = largest_error(step(), self.wanted) < 0.1
        except Exception as problem:
            needs = " (Triton needs a C compiler and Python.h)" if peer == "Inductor" else ""
            self.save(peer, "failed")
            self.save(f"note on {peer}", f"{peer} failed{needs}: {str(problem).strip()[:300]}")
            return
        done = "no GPU" if peer == "cuDNN" and self.options.rehearse else "ran"
        self.save(peer, done if is_right else "wrong")
        if is_right and not self.options.rehearse:
            self.steps[peer] = step

    def time_gradfuse(self) -> None:
        figures = json.loads(self.gradfuse("bench", "--json"))
        self.save("launches", figures["kernels"])
        self.save("gradfuse", "ran" if self.options.rehearse else figures["median_ms"])
        if not self.options.rehearse:
            self.save("bytes_per_ms", copy_bytes_per_ms(self.torch_device))

    def time_peers(self) -> None:
        for peer, step in self.steps.items():
            plain_ms = event_ms(step)
            self.save(peer, plain_ms)
            # PyTorch's CTC copies its lengths from the host, which a graph cannot capture.
            if not self.is_ctc:
                try:
                    self.save(peer, min(plain_ms, replay_ms(step)))
                except RuntimeError:
                    self.save(f"note on {peer}", f"{peer} was timed without a CUDA graph")


def measure(options: Namespace, workload: str, systems: list[str]) -> None:
    """Many processes prepare at once under a shared lock, and each then times alone."""
    with (options.scratch / "lock").open("a+") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        device = "cpu" if options.rehearse else options.device
        if not options.rehearse:
            # A graph cannot be captured on the default stream.
            torch.cuda.set_stream(torch.cuda.Stream(device))
            # cuDNN gets its fastest algorithm, but multiplies f32 in full, as gradfuse does.
            torch.backends.cudnn.benchmark = True
            torch.backends.cudnn.allow_tf32 = False
        ready, failures = [], []
        for case in workload_cases(options.size, options.only):
            if case.folder.parent.name != workload:
                continue
            measurement = Measurement(case, options, device)
            try:
                for system in systems:
                    if system == "gradfuse":
                        measurement.check_gradfuse()
                    else:
                        measurement.prepare(system)
                ready.append(measurement)
            except Failure as failure:
                failures.append(str(failure))
        fcntl.flock(lock, fcntl.LOCK_EX)
        for measurement in ready:
            if "gradfuse" in systems:
                measurement.time_gradfuse()
            measurement.time_peers()
    if failures:
        sys.exit("\n".join(failures))
