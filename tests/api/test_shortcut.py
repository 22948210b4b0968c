"""A repeated call skips Python's checks only if its arrays are like those before."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest

import nbdnn
from nbdnn.api.call import Call
from nbdnn.dispatch.cache import forget_all
from tests.support.oracle import assert_convolves, random

SHAPE = 1, 16, 9, 9


class Counting(nbdnn.Convolution):
    checked = 0

    def _plan(self, *arguments):
        self.checked += 1
        return super()._plan(*arguments)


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


def test_tensors_take_the_shortcut_only_in_the_same_layouts(layer):
    values = random(*SHAPE, seed=5)
    for src_layout, out_layout in product(("aBx16b", "aBx8b", "axb"), repeat=2):
        src, out = nbdnn.reorder(values, src_layout), nbdnn.reorder(0 * values, out_layout)
        layer(nbdnn.reorder(values + 1, src_layout), out=out)
        checked = layer.checked
        assert layer(src, out=out) is out and layer.checked == checked
        assert_right(layer, np.asarray(out), values)
    assert layer.checked == 9


def test_a_tensor_that_is_its_own_out_is_checked(layer):
    values = random(*SHAPE, seed=5)
    src = nbdnn.reorder(values, "aBx8b")
    for _ in range(2):
        assert layer(src, out=layer(src)).desc == src.desc
    assert layer.checked == 2
    assert_right(layer, np.asarray(layer(src, out=src)), values)


def test_an_activation_runs_in_place_only_within_one_layout():
    values = random(*SHAPE)
    src = nbdnn.reorder(values, "aBx8b")
    nbdnn.elementwise(src, "relu", out=nbdnn.reorder(values, "axb"))
    out = nbdnn.Tensor(src.desc.with_layout("axb"), src.buffer)
    np.testing.assert_array_equal(nbdnn.elementwise(src, "relu", out=out), np.maximum(values, 0))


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


X, W, B = random(2, 4, 4, 4), random(4, 4, 3, 3), random(4)
BYTES = (X * 20).astype(np.int8), (W * 20).astype(np.int8)
# For each function: its first call, and another value for each keyword.
FIRST_CALLS = {
    nbdnn.convolution: (*BYTES, B),
    nbdnn.deconvolution: (*BYTES, B),
    nbdnn.convolution_backward_data: (X, W, X.shape),
    nbdnn.deconvolution_backward_data: (X, W, X.shape),
    nbdnn.elementwise: (X, "linear"),
    nbdnn.elementwise_backward: (X, X + 1, "hardswish"),
    nbdnn.pooling: (X, "max", 3),
    nbdnn.pooling_backward: (X[:, :, :2, :2], X, "max", 3),
}
OTHER_VALUES = {
    "stride": 2,
    "padding": 2,
    "output_padding": 1,
    "dilation": 2,
    "groups": 2,
    "padding_mode": "reflect",
    "channels_last": True,
    "post_ops": ["relu"],
    "operands": [B],
    "scales": {"dst": 2},
    "zero_points": {"dst": 2},
    "fpmath": "wrong",
    "dtype": "f64",
    "algorithm": "wrong",
    "alpha": 0.3,
    "beta": 0.4,
    "ceil_mode": "wrong",
    "out": np.empty(1),
}


def outcome(function, *arguments, **keywords):
    try:
        result = function(*arguments, **keywords)
    except (ValueError, TypeError) as error:
        return str(error)
    return result.dtype, result.tolist()


@pytest.mark.parametrize("function", FIRST_CALLS)
def test_a_functions_repeat_heeds_every_keyword(function, monkeypatch):
    arguments, names = FIRST_CALLS[function], function.__kwdefaults__
    usual = {"padding": 1} if "padding" in names else {}
    for name in names:
        changed = usual | {name: OTHER_VALUES[name]}
        forget_all()
        expected = outcome(function, *arguments, **changed)
        forget_all()
        first = function(*arguments, **usual)
        assert outcome(function, *arguments, **changed) == expected
        assert expected != (first.dtype, first.tolist())
    monkeypatch.setattr(Call, "run", None)
    np.testing.assert_array_equal(function(*arguments, **usual), first)


def test_a_functions_repeat_reads_the_arrays_of_each_call():
    keywords = {"padding": 1, "post_ops": [nbdnn.post.Binary("add")]}
    nbdnn.convolution(X, W, B, operands=[X], **keywords)
    src, weights, bias, residual = X + 1, W * 2, B - 1, X * 3
    result = nbdnn.convolution(src, weights, bias, operands=[residual], **keywords)
    plain = nbdnn.Convolution(weights, bias, padding=1)(src)
    np.testing.assert_allclose(result, plain + residual, atol=1e-4)


def test_a_repeat_notices_arguments_that_changed_in_place():
    padding, scale = [1, 1], np.ones(4, np.float32)
    keywords = {"padding": padding, "scales": {"weights": scale}, "dtype": "f32"}
    first = nbdnn.convolution(*BYTES, **keywords)
    scale *= 2
    np.testing.assert_array_equal(nbdnn.convolution(*BYTES, **keywords), 2 * first)
    padding[0] = 0
    np.testing.assert_array_equal(nbdnn.convolution(*BYTES, **keywords), 2 * first[:, :, 1:-1])


class Learnt:
    """Like a tensor with no axes, which hashes by identity."""

    ndim, value = 0, 0.25

    def item(self):
        return self.value


def test_an_activation_notices_a_parameter_that_changed_in_place():
    slope, src = Learnt(), -np.ones(4, np.float32)
    for slope.value in (0.25, 0.25, 0.5):
        assert nbdnn.elementwise(src, "relu", alpha=slope)[0] == -slope.value
        assert nbdnn.elementwise_backward(src, src, "relu", alpha=slope)[0] == -slope.value
        assert nbdnn.elementwise(src, "linear", beta=slope)[0] == slope.value - 1
    nbdnn.elementwise(src, "relu", alpha=1.0)
    with pytest.raises(TypeError, match="alpha"):
        nbdnn.elementwise(src, "relu", alpha=1 + 0j)
