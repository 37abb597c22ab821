import os
import socket
import subprocess
import sys
from pathlib import Path

import torch

DDP = Path(__file__).parents[2] / "examples/train_ddp.py"


def test_two_processes_train_as_one_does_on_the_joined_batch(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    for name, launcher in [("one", []), ("two", [*torchrun, f"--master-port={port}"])]:
        command = [sys.executable, *launcher, DDP, tmp_path / name]
        printed = subprocess.check_output(command, env=environment, text=True, timeout=300)
        losses = [float(line.split()[-1]) for line in printed.splitlines()]
        assert losses[-1] < losses[0] / 5
    torch.testing.assert_close(torch.load(tmp_path / "two"), torch.load(tmp_path / "one"))
