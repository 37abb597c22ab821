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

        def fields_of(capsule):
            get = ctypes.pythonapi.PyCapsule_GetPointer
            get.restype = ctypes.POINTER(ctypes.c_uint64)
            return get(ctypes.py_object(capsule), b"dltensor")

        class OnCard:
            def __init__(self):
                stream, self.address = made("cuStreamCreate", 1), made("cuMemAlloc_v2", X.nbytes)
                call("cuMemcpyHtoDAsync_v2", self.address, X.ctypes.data, X.nbytes, stream)
                call("cuStreamSynchronize", stream)

            def __dlpack_device__(self):
                return 2, 0

            def __dlpack__(self, stream):
                # NumPy's capsule, with the address and the device changed.
                capsule = X.__dlpack__()
                fields = fields_of(capsule)
                fields[0], fields[1] = self.address, 2
                return capsule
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
        y = model.run({"x": model.run({"x": OnCard()})["y"]})["y"]
        print(type(y).__name__, y.shape, y.dtype, y.__dlpack_device__(), (y.numpy() == 4 * X).all())
    """
    assert on_stand_in(script).splitlines() == ["True", "DeviceArray (100,) float32 (2, 0) True"]


def test_an_output_is_not_reused_while_its_consumer_may_read_it(on_stand_in):
    script = """
        model = gradfuse.parse(TEXT, "cuda")
        call("cuCtxPushCurrent_v2", made("cuDevicePrimaryCtxRetain", 0))
        stream, result = made("cuStreamCreate", 1), np.zeros_like(X)
        doubled = model.run({"x": OnCard()})["y"]
        capsule = model.run({"x": OnCard()})["y"].__dlpack__(stream=stream)
        address = fields_of(capsule)[0]
        call("cuMemcpyDtoHAsync_v2", result.ctypes.data, address, X.nbytes, stream)
        del capsule
        later = model.run({"x": doubled})["y"]
        call("cuStreamSynchronize", stream)
        capsule = later.__dlpack__()
        print((result == 2 * X).all(), fields_of(capsule)[0] == address)
    """
    assert on_stand_in(script).split() == ["True", "True"]


def test_a_graph_with_checks_is_refused_in_a_capture_and_leaves_it_whole(on_stand_in):
    script = """
        CHECK = '\\ncheck(x >= 0, iota(N, i32), "negative", limit=0)'
        place = _native.Place("cuda:0", 1, False)
        plain, checked = (_native.Model.parse(text, place) for text in (TEXT, TEXT + CHECK))
        room = checked.needs([X.shape])[1]
        call("cuCtxPushCurrent_v2", made("cuDevicePrimaryCtxRetain", 0))
        stream, result = made("cuStreamCreate", 1), np.zeros_like(X)
        x, y, z, workspace = OnCard().address, *(made("cuMemAlloc_v2", 400 + room) for _ in "yzw")
        for model in (plain, checked):
            model.launch([(X.shape, x)], [y], workspace, stream)

        call("cuStreamBeginCapture_v2", stream, 0)
        plain.launch([(X.shape, y)], [z], 0, stream)
        try:
            checked.launch([(X.shape, x)], [y], workspace, stream)
        except gradfuse.UnsupportedError as error:
            print("outside the capture" in str(error))
        graph = ctypes.c_uint64()
        call("cuStreamEndCapture", stream, ctypes.byref(graph))
        call("cuGraphLaunch", made("cuGraphInstantiateWithFlags", graph, 0), stream)
        call("cuMemcpyDtoHAsync_v2", result.ctypes.data, z, X.nbytes, stream)
        call("cuStreamSynchronize", stream)
        print((result == 4 * X).all())
    """
    assert on_stand_in(script).split() == ["True", "True"]
