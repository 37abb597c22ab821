import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import gradfuse

TRIPLE = "gradfuse 1\ninput x: f32[N]\noutput y = x * 3"


def test_many_threads_run_one_model():
    model = gradfuse.parse(TRIPLE)
    lengths = [1 + 7919 * at for at in range(64)]
    with ThreadPoolExecutor(8) as pool:
        sums = pool.map(lambda n: model.run({"x": np.ones(n, np.float32)})["y"].sum(), lengths)
    assert list(sums) == [3 * length for length in lengths]


def test_a_run_releases_the_gil():
    model, inputs = gradfuse.parse(TRIPLE), {"x": np.ones(1 << 20, np.float32)}
    start, has_run = threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: (start.wait(), has_run.set()))
    interval = sys.getswitchinterval()
    model.run(inputs)
    other.start()
    # Python itself now never takes the GIL from this thread.
    sys.setswitchinterval(1000)
    try:
        start.set()
        assert any(model.run(inputs) and has_run.is_set() for _ in range(10_000))
    finally:
        sys.setswitchinterval(interval)


def test_a_child_runs_and_compiles_though_threads_were_busy_at_the_fork(python):
    script = """
        import os, sys, threading
        import numpy as np
        import gradfuse

        inputs, is_over = {"x": np.ones(1 << 20, np.float32)}, threading.Event()
        model = gradfuse.parse(sys.argv[1], threads=3)
        fresh = lambda: gradfuse.parse(sys.argv[1], threads=2, cache=False)

        def repeat(get):
            while not is_over.is_set():
                get().run(inputs)

        for get in [lambda: model, fresh]:
            threading.Thread(target=repeat, args=[get]).start()
        for _ in range(10):
            model.run(inputs)
            if os.fork() == 0:
                sums = [it.run(inputs)["y"].sum() for it in [model, fresh()]]
                del model
                os._exit(int(sums != [3 << 20] * 2))
            print(os.wait()[1], end="", flush=True)
        is_over.set()
    """
    assert python(script, TRIPLE) == "0" * 10


def test_a_child_calls_the_pytorch_functions(python):
    script = """
        import os
        import torch
        import gradfuse.torch

        torch.set_num_threads(2)
        x = torch.randn(1000, 1000)
        before = gradfuse.torch.layer_norm(x, [1000]).numpy()
        if os.fork() == 0:
            os._exit(int((gradfuse.torch.layer_norm(x, [1000]).numpy() != before).any()))
        print(os.wait()[1])
    """
    assert python(script) == "0\n"


def test_the_package_does_not_import_pytorch(python):
    assert python("import sys, gradfuse; print('torch' in sys.modules)") == "False\n"
