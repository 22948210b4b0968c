"""Promise 6: safe among threads, forks, pickles and PyTorch."""

import base64
import copy
import ctypes
import ctypes.util
import pickle
import platform
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nbdnn
from tests.support.oracle import assert_convolves, random
from tests.support.process import run_python

X, W, B = random(1, 16, 40, 40), random(16, 16, 3, 3), random(16)
# Written by release 0.1.0, from the layer that `test_a_stored_pickle_loads` describes.
FORMAT_1 = b"""
gASVkQEAAAAAAACMBW5iZG5ulIwLQ29udm9sdXRpb26Uk5QpgZR9lCiMBmZvcm1hdJRLAYwHd2Vp
Z2h0c5SMFm51bXB5Ll9jb3JlLm11bHRpYXJyYXmUjAxfcmVjb25zdHJ1Y3SUk5SMBW51bXB5lIwH
bmRhcnJheZSTlEsAhZRDAWKUh5RSlChLAUsBSwFLAoeUaAqMBWR0eXBllJOUjAJmNJSJiIeUUpQo
SwOMATyUTk5OSv////9K/////0sAdJRiiUMIAACAPwAAAECUdJRijARiaWFzlGgJaAxLAIWUaA6H
lFKUKEsBSwGFlGgWiUMEAACAwJR0lGKMBnN0cmlkZZRLAoWUjAdwYWRkaW5nlEsBSwCGlIWUjAhk
aWxhdGlvbpRLAYWUjAZncm91cHOUSwGMDWNoYW5uZWxzX2xhc3SUiYwFZHR5cGWUTowJYWxnb3Jp
dGhtlIwEYXV0b5SMCHBvc3Rfb3BzlF2UjAdFbHR3aXNllH2UKGgsjARyZWx1lIwFYWxwaGGURz/g
AAAAAAAAdYaUYXViLg==
"""


@pytest.mark.parametrize("shared", ["function", "layer"])
@pytest.mark.emulated
def test_many_threads_at_once(shared):
    function = partial(nbdnn.convolution, weights=W, bias=B)
    run = function if shared == "function" else nbdnn.Convolution(W, B)
    images = [X[:, :, :height] for height in range(3, 41)] * 4
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(run, images))
    for image, result in zip(images, results):
        assert_array_equal(result, run(image))
    assert_convolves(results[-1], X, W, B)


def test_fork_after_use_and_during_another_threads_call():
    done = run_python("""
        import os, signal, threading
        nbdnn.set_num_threads(3)
        x, w = random(1, 16, 40, 40), random(16, 16, 3, 3)
        layer = nbdnn.Convolution(w)
        expected, stop = layer(x), threading.Event()

        def keep_busy():
            while not stop.is_set():
                layer(x)

        threading.Thread(target=keep_busy).start()
        for _ in range(5):
            if (child := os.fork()) == 0:
                signal.alarm(100)
                results = layer(x), nbdnn.convolution(x, w)
                os._exit(not all(np.allclose(y, expected, atol=1e-3) for y in results))
            print(os.waitpid(child, 0)[1])
        stop.set()
    """)
    assert done.stdout.split() == ["0"] * 5


def test_beside_torch():
    pytest.importorskip("torch")
    done = run_python("""
        import torch
        torch.set_num_threads(3)
        nbdnn.set_num_threads(2)
        x, w = random(1, 16, 40, 40), random(16, 16, 3, 3)
        for _ in range(2):
            torch.conv2d(torch.tensor(x), torch.tensor(w))
            assert_convolves(nbdnn.convolution(x, w), x, w)
            assert_convolves(nbdnn.Convolution(w)(x), x, w)
        print(torch.get_num_threads())
    """)
    assert done.stdout == "3\n"


def test_a_used_layer_pickles_and_loads_on_any_target(target):
    with nbdnn.use_target(nbdnn.available_targets()[0]):
        layer = nbdnn.Convolution(W, B, padding=1)
        unused = pickle.dumps(layer)
        layer(X)
        assert pickle.dumps(layer) == unused
    for loaded in (pickle.loads(unused), copy.deepcopy(layer)):
        assert loaded.explain(X).target == target.name
        assert_convolves(loaded(X), X, W, B, padding=1)


def test_a_stored_pickle_loads():
    """Weights (1, 2), bias −4, stride 2, padding (1, 0), then a relu with slope 0.5."""
    layer = pickle.loads(base64.b64decode(FORMAT_1))
    assert layer(np.float32([[1, 2, 3, 4, 5]])).tolist() == [[-1, 4, 10]]


def test_a_pickle_from_a_later_release_is_refused():
    layer = nbdnn.Convolution(W)
    with pytest.raises(ValueError, match="format 99"):
        layer.__setstate__(layer.__getstate__() | {"format": 99})


@pytest.mark.parametrize("shared", ["function", "layer"])
def test_the_gil_is_released_while_kernels_run(shared):
    src, out = np.ones((8, 16, 66, 66), np.float32), np.zeros((8, 16, 64, 64), np.float32)
    run = partial(nbdnn.convolution, weights=W) if shared == "function" else nbdnn.Convolution(W)
    run(src, out=out)
    finished, seen = threading.Event(), threading.Event()
    first, last = memoryview(out[0, 0, 0]), memoryview(out[-1, -1, -1])

    def keep_calling():
        for _ in range(2000):
            if not seen.is_set():
                first[0] = last[-1] = 0
                run(src, out=out)
        finished.set()

    nbdnn.set_num_threads(1)
    caller = threading.Thread(target=keep_calling)
    caller.start()
    # Only a kernel that is half-way leaves the first output written and the last one not.
    while not finished.wait(1e-4):
        if first[0] != 0 and last[-1] == 0:
            seen.set()
    caller.join()
    assert seen.is_set()


def test_the_floating_point_mode_is_shared_with_workers_and_left_as_found(conv):
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    upward = 0x800 if platform.machine() == "x86_64" else 0x400000
    nearest = conv(X, W)
    assert libm.fesetround(upward) == 0
    try:
        threaded = conv(X, W)
        nbdnn.set_num_threads(1)
        alone = conv(X, W)
        assert libm.fegetround() == upward
    finally:
        libm.fesetround(0)
    assert_array_equal(threaded, alone)
    nbdnn.set_num_threads(2)
    assert_array_equal(conv(X, W), nearest)


def test_subnormals_are_kept(conv):
    tiny = np.float32(1e-40)
    assert conv(np.full((1, 1), tiny), np.ones((1, 1, 1), np.float32)).item() > 0
    assert tiny * np.float32(2) > 0
