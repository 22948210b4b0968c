"""A layer's repeated call skips Python's checks only if its arrays are like those before."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nbdnn
from tests.support.oracle import assert_convolves, random

SHAPE = 1, 16, 9, 9


class Counting(nbdnn.Convolution):
    checked = 0

    def _checked_call(self, *arguments):
        self.checked += 1
        return super()._checked_call(*arguments)


class Subclass(np.ndarray):
    pass


@pytest.fixture
def layer():
    """One that has just taken the shortcut, with `out`, on C-ordered arrays."""
    layer = Counting(random(16, 16, 3, 3), random(16), padding=1, algorithm="direct")
    for seed in range(2):
        layer(random(*SHAPE, seed=seed), out=np.empty(SHAPE, np.float32))
    assert layer.checked == 1
    layer.checked = 0
    return layer


def assert_right(layer, result, src):
    assert_convolves(result, src, layer.weights, layer.bias, padding=1)


def unaligned(array):
    copy = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


UNLIKE = {
    "transposed": lambda a: a.swapaxes(2, 3),
    "reversed": lambda a: a[:, :, ::-1],
    "spaced": lambda a: a.repeat(2, axis=2)[:, :, ::2],
    "big_endian": lambda a: a.astype(">f4"),
    "subclass": lambda a: a.view(Subclass),
}


@pytest.mark.parametrize("name", UNLIKE)
@pytest.mark.parametrize("role", ["src", "out"])
def test_another_form_is_checked(layer, role, name):
    arrays = {"src": random(*SHAPE, seed=5), "out": np.zeros(SHAPE, np.float32)}
    arrays[role] = UNLIKE[name](arrays[role])
    assert layer(**arrays) is arrays["out"] and layer.checked == 1
    assert_right(layer, arrays["out"], arrays["src"])


def test_another_type_of_the_same_size_is_checked(layer):
    src = (10 * random(*SHAPE)).astype(np.int32)
    layer(src.astype(np.float32))
    layer.checked = 0
    result = layer(src)
    assert layer.checked == 1 and result.dtype == np.float64
    assert_right(layer, result, src)


def test_like_arrays_at_other_places(layer):
    src, out = unaligned(random(*SHAPE, seed=5)), unaligned(np.zeros(SHAPE, np.float32))
    src.flags.writeable = False
    assert_right(layer, layer(src, out=out), src)


@pytest.mark.parametrize("shift", [0, 1, -1, 1295, -1295, 1296, -1296])
def test_an_out_that_overlaps_is_checked(layer, shift):
    size = np.prod(SHAPE)
    memory = random(3 * size)
    src, out = (memory[start:][:size].reshape(SHAPE) for start in (size, size + shift))
    before = src.copy()
    assert_right(layer, layer(src, out=out), before)
    assert layer.checked == (abs(shift) < size)


BAD_OUTS = {
    "read_only": lambda a: np.broadcast_to(a, a.shape),
    "shorter": lambda a: a[:, :, :-1],
    "another_rank": lambda a: a[..., None],
    "another_type": lambda a: a.view(np.int32),
    "masked": np.ma.masked_array,
    "list": np.ndarray.tolist,
    "number": lambda a: 0,
}


@pytest.mark.parametrize("name", BAD_OUTS)
def test_a_bad_out_is_refused(layer, name):
    memory = np.zeros(SHAPE, np.float32)
    with pytest.raises((ValueError, TypeError), match="out"):
        layer(random(*SHAPE), out=BAD_OUTS[name](memory))
    assert layer.checked == 1 and not memory.any()


def test_a_masked_src_is_refused(layer):
    with pytest.raises(TypeError, match="masked"):
        layer(np.ma.masked_array(random(*SHAPE)), out=np.empty(SHAPE, np.float32))


def test_a_sum_still_needs_out():
    layer = nbdnn.Convolution(random(16, 16, 3, 3), padding=1, post_ops=[nbdnn.post.Sum()])
    src = random(*SHAPE)
    layer(src, out=np.zeros_like(src))
    with pytest.raises(ValueError, match="out"):
        layer(src)


def test_a_new_thread_is_checked_until_it_has_scratch(layer):
    src = random(*SHAPE, seed=5)
    with ThreadPoolExecutor(1) as pool:
        for _ in range(2):
            assert_right(layer, pool.submit(layer, src, out=np.zeros_like(src)).result(), src)
    assert layer.checked == 1
