"""Within an emulated Python: keep to the CPU's best target, and have a native Python compile.

nbdnn compiles for any target on any machine, and that takes a tenth of the time natively. Tests
that start a process of their own still compile under emulation.
"""

import os
import pickle
import subprocess
import sys

import nbdnn
from nbdnn.runtime import kernels
from nbdnn.simd import host


def pytest_addoption():
    """The earliest hook, before any test module lists the targets."""
    # Under emulation archspec sees no particular core.
    host.tuning = lambda: (f'"tune-cpu"="{os.environ["TUNING"]}"',)
    best = nbdnn.available_targets()[0]
    assert best == os.environ["EXPECTED_TARGET"], f"nbdnn picks {best}"
    nbdnn.available_targets = lambda: (best,)

    native = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    command = [os.environ["NATIVE_PYTHON"], "-m", __name__]
    compiler = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=native)

    def compile_natively(*request):
        pickle.dump(request, compiler.stdin)
        compiler.stdin.flush()
        return pickle.load(compiler.stdout)

    kernels._compile = compile_natively


if __name__ == "__main__":
    while sys.stdin.buffer.peek():
        pickle.dump(kernels._compile(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
        sys.stdout.flush()
