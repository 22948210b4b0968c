"""Promise 8: no cache gives a wrong answer."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nbdnn
from tests.support.oracle import assert_convolves, random
from tests.support.process import PACKAGE, run_python

CONVOLVE = """
import sys
x, w = random(1, 5, 1, 16), random(16, 16, 1, 1)
layer = nbdnn.Convolution(w, channels_last=True, post_ops=["relu"])
for y in layer(x), nbdnn.convolution(x, w, channels_last=True, post_ops=["relu"]):
    assert np.allclose(y, EXPECTED(x @ w[:, :, 0, 0].T), atol=1e-4)
print("compiled" if "numba" in sys.modules else "loaded")
"""


def convolve_with(folder, expected="(lambda y: y.clip(0))", **settings):
    code = CONVOLVE.replace("EXPECTED", expected)
    return run_python(code, NBDNN_CACHE_DIR=folder, **settings).stdout.strip()


@pytest.fixture(scope="module")
def raced_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    with ThreadPoolExecutor(3) as pool:
        assert "compiled" in list(pool.map(convolve_with, [folder] * 3))
    return folder


@pytest.fixture
def folder(raced_folder, tmp_path):
    return shutil.copytree(raced_folder, tmp_path / "kernels")


def test_racing_processes_leave_a_cache_that_needs_no_compiler(folder):
    assert convolve_with(folder) == "loaded"


def test_damaged_files_are_replaced(folder):
    first, second, truncated, altered, *_ = files = sorted(folder.iterdir())
    stored = {file: file.read_bytes() for file in files}
    damaged = {
        first: stored[second],
        second: stored[first],
        truncated: stored[truncated][:-100],
        altered: stored[altered][:200] + b"\xcc" * 64 + stored[altered][264:],
    }
    for file, content in damaged.items():
        file.write_bytes(content)
    assert convolve_with(folder) == "compiled"
    assert all(file.read_bytes() != content for file, content in damaged.items())
    assert convolve_with(folder) == "loaded"


def test_a_folder_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()  # Unlike permissions, this stops root too.
    assert convolve_with(tmp_path / "file" / "kernels") == "compiled"


@pytest.mark.skipif(len(nbdnn.available_targets()) < 2, reason="needs two targets")
def test_another_target_compiles_its_own_kernels(folder):
    assert convolve_with(folder, NBDNN_TARGET="portable") == "compiled"


def test_changed_source_is_never_served_old_code(folder, tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "upgraded" / "nbdnn")
    with (package / "eltwise" / "activations.py").open("a") as file:
        file.write('\nFORMULAS["relu"] = lambda x, alpha, beta: x + x\n')
    assert convolve_with(folder, "2 * ", root=package.parent) == "compiled"


def test_the_function_sees_weights_that_change_in_place():
    x, w, b = random(1, 16, 9, 9), random(16, 16, 3, 3), random(16)
    for _ in range(3):
        assert_convolves(nbdnn.convolution(x, w, b), x, w, b)
        w[3, 5] += 1
        b[7] += 1


def test_a_layer_keeps_the_weights_that_it_was_given():
    x, w, b = random(1, 16, 9, 9), random(16, 16, 3, 3), random(16)
    given = w.copy(), b.copy()
    layer = nbdnn.Convolution(*given)
    for array in given:
        array[...] = np.nan
    assert_convolves(layer(x), x, w, b)
    assert not layer.weights.flags.writeable and not layer.bias.flags.writeable


def test_one_layer_across_layouts_types_and_targets():
    x, w = random(1, 16, 9, 9), random(16, 16, 3, 3)
    layer = nbdnn.Convolution(w)
    images = x, x.astype(float), np.asarray(nbdnn.reorder(x, "nhwc")), nbdnn.reorder(x, "nChw8c")
    for name in nbdnn.available_targets() * 2:
        with nbdnn.use_target(name):
            for image in images:
                assert_convolves(layer(image), x, w)
