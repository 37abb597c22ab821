"""gradfuse's command line, called in this process so that all commands share one CUDA context."""

from __future__ import annotations

import functools
import os
import tempfile

import gradfuse
from gradfuse import _native
from jobs import Failure, Settings


@functools.cache
def _context_holder(device: str) -> gradfuse.Model:
    """The context lasts as long as any program on the card."""
    model = gradfuse.parse("gradfuse 1\noutput y = iota(2, i32)", device)
    model.run({})
    return model


def open_device(settings: Settings) -> None:
    try:
        _context_holder(settings.device)
    except gradfuse.Error as error:
        raise Failure(str(error)) from None


def command(device: str, *arguments: object) -> str:
    """What the command prints. A status other than 0 is a `Failure` with that text."""
    _context_holder(device)
    kept = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        try:
            for descriptor in kept:
                os.dup2(output.fileno(), descriptor)
            status = _native.main(["gradfuse", *map(str, arguments), "--device", device])
        finally:
            for descriptor, copy in kept.items():
                os.dup2(copy, descriptor)
                os.close(copy)
        output.seek(0)
        said = output.read()
    if status:
        raise Failure(f"exit status {status}: {said.strip()}")
    return said
