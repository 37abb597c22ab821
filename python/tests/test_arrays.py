import gc
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import torch

import gradfuse

DTYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "i8": np.int8,
    "u8": np.uint8,
    "i16": np.int16,
    "u16": np.uint16,
    "i32": np.int32,
    "i64": np.int64,
    "bool": np.bool_,
}

GRID = np.arange(24, dtype=np.float32).reshape(4, 6)


def identity(dtype="f32"):
    model = gradfuse.parse(f"gradfuse 1\ninput x: {dtype}[A, B]\noutput y = x")
    return lambda x: model.run({"x": x})["y"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_passes(dtype):
    x = GRID.astype(DTYPES[dtype])
    np.testing.assert_array_equal(identity(dtype)(x), x, strict=True)


@pytest.mark.parametrize(
    "x",
    [
        GRID.T,
        GRID[::-1, ::2],
        GRID[:0],
        GRID.astype(">f4"),
        np.broadcast_to(GRID[0], (3, 6)),
        np.frombuffer(b" " + GRID.tobytes(), np.float32, offset=1).reshape(4, 6),
        torch.from_numpy(GRID),
        torch.from_numpy(GRID).T,
        torch.from_numpy(GRID)[1:, 1::2],
        torch.empty(0, 3),
    ],
)
def test_any_layout_gives_the_same_values(x):
    np.testing.assert_array_equal(identity()(x), np.asarray(x))


def test_a_strided_bf16_tensor_passes():
    x = torch.from_numpy(GRID).bfloat16().T
    np.testing.assert_array_equal(identity("bf16")(x).astype(np.float32), GRID.T)


@pytest.mark.parametrize("wrap", [lambda it: it, torch.from_numpy])
def test_contiguous_inputs_and_outputs_are_not_copied(wrap):
    run, x = identity(), np.ones((1000, 1000), np.float32)
    tracemalloc.start()
    y = run(wrap(x))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 10 and not y.flags.owndata


def test_an_output_is_writable_and_outlives_its_model_and_later_runs():
    run = identity()
    first = run(GRID)
    first += 1
    later = [run(2 * GRID) for _ in range(3)]
    del run
    gc.collect()
    np.testing.assert_array_equal(first, GRID + 1)
    np.testing.assert_array_equal(later[0], 2 * GRID)
    assert GRID[0, 0] == 0
