"""Promise 7: scratch does not grow with the image, nor the process with the shapes it has seen."""

import sys
import tracemalloc

import numpy as np
import pytest

import nbdnn
from nbdnn import MemoryDesc
from tests.support.oracle import random
from tests.support.process import run_python


def scratch_bytes(size, layout, channels, groups):
    data = MemoryDesc((1, channels, size, size), "f32", layout)
    weights = MemoryDesc((groups, channels // groups, channels // groups, 3, 3), "f32")
    desc = nbdnn.ConvDesc("forward", data, weights, data, padding_l=1)
    return {pd.name: pd.scratch_bytes for pd in nbdnn.primitive_descs(desc)}


@pytest.mark.parametrize(("channels", "groups"), [(1, 1), (64, 1), (32, 32)])
@pytest.mark.parametrize("layout", ["nchw", "nhwc", "nChw16c"])
def test_scratch_does_not_grow_with_the_image(layout, channels, groups):
    small, large = (scratch_bytes(size, layout, channels, groups) for size in (2_000, 20_000))
    for name, nbytes in large.items():
        assert nbytes <= 2 * small[name], name


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_a_call_with_out_copies_no_image(conv, layout):
    src = nbdnn.reorder(random(1, 16, 256, 256), layout)
    out, weights = nbdnn.Tensor(src.desc), random(16, 16, 3, 3)
    conv(src, weights, padding=1, out=out)
    tracemalloc.start()
    conv(src, weights, padding=1, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < np.asarray(src).nbytes / 8


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_thousands_of_shapes_leave_memory_flat():
    done = run_python("""
        import mmap, pathlib
        x, w = random(1, 16, 520, 8), random(16, 16, 3, 3)
        layer = nbdnn.Convolution(w)
        for width in (3, 4, 5, 6, 7):
            for height in range(3, 503):
                layer(x[:, :, :height, :width])
                nbdnn.convolution(x[:, :, :height, :width], w)
            print(int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE)
    """)
    first, *_, last = map(int, done.stdout.split())
    assert last - first < 100e6
