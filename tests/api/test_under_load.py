"""The promises hold all at once among threads, in forked pools, and after Ctrl-C."""

import sys
from textwrap import dedent

import pytest

from tests.support.process import run_python

# One call of `exercise` checks promises 1, 2, 4, 5 and 8, and returns the bits for promise 3.
WORKLOAD = """
import multiprocessing, os, signal, sys, threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

nbdnn.set_num_threads(3)
X, W = random(1, 16, 48, 24), random(16, 16, 3, 3)
layer = nbdnn.Convolution(W, padding=1)

def exercise(layer, height):
    x = X[:, :, :height].copy()
    y = layer(x)
    assert_convolves(y, x, W, padding=1)
    spoiled = x.copy()
    spoiled[0, 0, 0, 0] = np.nan
    assert np.isnan(layer(spoiled, out=spoiled)).sum() == 16 * 2 * 2
    try:
        layer(x[:, :5], out=y)
    except ValueError:
        return y.tobytes()
    raise AssertionError("five channels were taken for sixteen")
"""


def run_workload(code, **environment):
    return run_python(WORKLOAD + dedent(code), **environment).stdout.split()


def test_eight_threads_on_one_layer():
    """There are more sizes than a layer keeps plans for, so it drops some while they are in use."""
    assert run_workload("""
        def train(height):
            x = X[:, :, :height]
            diff_src = nbdnn.convolution_backward_data(x, W, x.shape, padding=1)
            diff_weights, _ = nbdnn.convolution_backward_weights(x, x, W.shape, padding=1)
            return exercise(layer, height), diff_src.tobytes(), diff_weights.tobytes()

        heights = [*range(3, 43)]
        sys.setswitchinterval(1e-5)
        with ThreadPoolExecutor(8) as pool:
            results = list(pool.map(train, heights * 3))
        nbdnn.set_num_threads(1)
        print(results == list(map(train, heights)) * 3)
    """) == ["True"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_eight_threads_and_thousands_of_shapes_leave_memory_flat():
    first, last = run_workload("""
        import itertools, mmap, pathlib
        x = random(1, 16, 260, 16)
        for widths in [3], range(4, 12):
            with ThreadPoolExecutor(8) as pool:
                sizes = itertools.product(range(3, 253), widths)
                list(pool.map(lambda size: layer(x[:, :, : size[0], : size[1]]).shape, sizes))
            print(int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE)
    """)
    assert int(last) - int(first) < 100e6


def test_a_pool_forked_during_a_compile_races_on_an_empty_cache(tmp_path):
    code = """
        signal.alarm(120)  # A deadlock ends here.
        compiling = threading.Thread(target=exercise, args=(layer, 40))
        compiling.start()
        while "numba" not in sys.modules:
            compiling.join(0.01)
        heights = [40, 40, 9, 9]
        with multiprocessing.get_context("fork").Pool(2) as pool:
            results = pool.map(partial(exercise, layer), heights, 1)
        compiling.join()
        print(results == [exercise(layer, height) for height in heights])
    """
    assert run_workload(code, NBDNN_CACHE_DIR=tmp_path) == ["True"]


def test_ctrl_c_during_compiles(tmp_path):
    """The first lands half-way through Numba's import, and the others wherever a timer has it."""
    code = """
        class Interrupter:
            def find_spec(self, name, *_):
                if name == "numba.core.types.misc":
                    sys.meta_path.remove(self)
                    signal.raise_signal(signal.SIGINT)

        sys.meta_path.insert(0, Interrupter())
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for interrupts in range(200):
            timer = threading.Timer(0.02 * interrupts or 60, os.kill, (os.getpid(), signal.SIGINT))
            try:
                timer.start()
                layer(X)
                timer.cancel()
                timer.join()
                break
            except KeyboardInterrupt:
                timer.cancel()
        exercise(layer, 48)
        print(interrupts > 1, signal.getsignal(signal.SIGINT) is signal.default_int_handler)
    """
    assert run_workload(code, NBDNN_CACHE_DIR=tmp_path) == ["True", "True"]
