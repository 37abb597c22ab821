"""The CUDA paths, on the stand-in for NVIDIA's driver."""

import os
from pathlib import Path

import pytest

STAND_IN = Path(__file__).parents[2] / "target/debug/deps/libcuda_stand_in.so"

PRELUDE = """
        import ctypes
        import numpy as np
        import gradfuse
        from gradfuse import _native

        TEXT = "gradfuse 1\\ninput x: f32[N]\\noutput y = x * 2"
        X = np.arange(100, dtype=np.float32)
        cuda = ctypes.CDLL("libcuda.so")

        def call(name, *arguments):
            words = [ctypes.c_uint64(it) if isinstance(it, int) else it for it in arguments]
            assert getattr(cuda, name)(*words) == 0, name

        def made(name, *arguments):
            handle = ctypes.c_uint64()
            call(name, ctypes.byref(handle), *arguments)
            return handle.value
"""


@pytest.fixture
def on_stand_in(python, tmp_path):
    os.symlink(STAND_IN, tmp_path / "libcuda.so")
    return lambda script: python(PRELUDE + script, LD_LIBRARY_PATH=str(tmp_path))


def test_a_launch_uses_the_callers_stream_and_memory(on_stand_in):
    script = """
        model = _native.Model.parse(TEXT, _native.Place("cuda:0", 1, False))
        print(model.needs([X.shape]))
        call("cuCtxPushCurrent_v2", made("cuDevicePrimaryCtxRetain", 0))
        stream = made("cuStreamCreate", 1)
        x, y = made("cuMemAlloc_v2", X.nbytes), made("cuMemAlloc_v2", X.nbytes)
        result = np.zeros_like(X)
        # Nothing takes effect until the last call, so only the stream's order makes this right.
        call("cuMemcpyHtoDAsync_v2", x, X.ctypes.data, X.nbytes, stream)
        model.launch([(X.shape, x)], [y], 0, stream)
        call("cuMemcpyDtoHAsync_v2", result.ctypes.data, y, X.nbytes, stream)
        print(result.any())
        call("cuStreamSynchronize", stream)
        print((result == 2 * X).all())
        try:
            model.launch([((1,), x + 4)], [y], 0, stream)
        except ValueError as error:
            print("multiple of 16 bytes" in str(error))
        model.launch([(X.shape, x)], [y], 0, stream)
        del model
    """
    assert on_stand_in(script).splitlines() == ["([[100]], 0)", "False", "True", "True"]


def test_outputs_stay_on_the_card_if_an_input_is_there(on_stand_in):
    script = """
        model = gradfuse.parse(TEXT, "cuda")
        print((model.run({"x": X})["y"] == 2 * X).all())
        call("cuCtxPushCurrent_v2", made("cuDevicePrimaryCtxRetain", 0))
        stream, address = made("cuStreamCreate", 1), made("cuMemAlloc_v2", X.nbytes)
        call("cuMemcpyHtoDAsync_v2", address, X.ctypes.data, X.nbytes, stream)
        call("cuStreamSynchronize", stream)

        class OnCard:
            def __dlpack_device__(self):
                return 2, 0

            def __dlpack__(self, stream):
                # NumPy's capsule, with the address and the device changed.
                capsule, get = X.__dlpack__(), ctypes.pythonapi.PyCapsule_GetPointer
                get.restype = ctypes.POINTER(ctypes.c_uint64)
                fields = get(ctypes.py_object(capsule), b"dltensor")
                fields[0], fields[1] = address, 2
                return capsule

        y = model.run({"x": model.run({"x": OnCard()})["y"]})["y"]
        print(type(y).__name__, y.shape, y.dtype, y.__dlpack_device__(), (y.numpy() == 4 * X).all())
    """
    assert on_stand_in(script).splitlines() == ["True", "DeviceArray (100,) float32 (2, 0) True"]
