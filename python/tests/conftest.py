import os
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture(autouse=True, scope="session")
def program_cache(tmp_path_factory):
    """Empty at first, so that its files count the compilations."""
    folder = tmp_path_factory.mktemp("programs")
    os.environ["GRADFUSE_CACHE_DIR"] = str(folder)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(tmp_path_factory.mktemp("inductor"))
    return folder


@pytest.fixture
def compilations(program_cache):
    return lambda: sum(path.is_file() for path in program_cache.rglob("*"))


@pytest.fixture
def python():
    """Runs a script in a new process, and gives what it printed."""

    def run(script, *arguments, **environment):
        command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
        options = {"capture_output": True, "text": True, "timeout": 300}
        done = subprocess.run(command, env={**os.environ, **environment}, **options)
        assert done.returncode == 0 and "driver misuse" not in done.stderr, done.stderr
        return done.stdout

    return run
