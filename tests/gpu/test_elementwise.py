"""Activations, their gradients, and conversions between types."""

import numpy as np
import pytest

import nbdnn
from tests.support import oracle
from tests.support.activations import DERIVATIVE, FORWARD, PARAMETERS, evaluate
from tests.support.gpu import on_device, on_host, small
from tests.support.quantised import drawn, narrowed

pytestmark = pytest.mark.gpu

SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-40, 1e30, -1e30, 88.0, -100.0, 0.5, 2.5]


def _parameters(name):
    alpha, beta = PARAMETERS[name][-1 if name in ("pow", "relu") else 0]
    return {"alpha": alpha or None, "beta": beta or None}


@pytest.mark.parametrize("dtype", [small("float32"), "float64"])
@pytest.mark.parametrize("name", PARAMETERS)
def test_values_and_gradients(name, dtype):
    src, given = 3 * oracle.random(300, dtype=dtype), _parameters(name)
    diff_dst, numbers = oracle.random(300, dtype=dtype, seed=1), [v or 0 for v in given.values()]
    tolerance = {"rtol": 10 * np.finfo(dtype).resolution, "atol": np.finfo(dtype).resolution}
    result = on_host(nbdnn.elementwise(on_device(src), name, **given))
    expected = evaluate(FORWARD, name, src.astype(float), *numbers)
    np.testing.assert_allclose(result, expected, **tolerance)
    if name != "round":
        result = nbdnn.elementwise_backward(on_device(diff_dst), on_device(src), name, **given)
        expected = diff_dst * evaluate(DERIVATIVE, name, src.astype(float), *numbers)
        np.testing.assert_allclose(on_host(result), expected, **tolerance)


@pytest.mark.interpreted
@pytest.mark.parametrize("name", PARAMETERS)
def test_special_values_are_as_on_the_cpu(name):
    src, given = np.array(SPECIAL, np.float32), _parameters(name)
    result = on_host(nbdnn.elementwise(on_device(src), name, **given))
    np.testing.assert_allclose(result, nbdnn.elementwise(src, name, **given), rtol=1e-6, atol=1e-44)


@pytest.mark.interpreted
@pytest.mark.parametrize(
    "dtype", ["bfloat16", "float16", "float8_e4m3fn", "float8_e5m2", "int8", "uint8", "int32"]
)
def test_narrowing_and_widening(dtype):
    src = np.concatenate([50 * oracle.random(200), np.array(SPECIAL, np.float32)])
    identity = {"algorithm": "linear", "alpha": 1, "beta": 0}
    result = nbdnn.elementwise(on_device(src), **identity, dtype=dtype)
    with np.errstate(all="ignore"):
        expected = narrowed(src, dtype).astype(np.float32)
    np.testing.assert_array_equal(on_host(result).astype(np.float32), expected)
    widened = nbdnn.elementwise(on_device(on_host(result)), **identity, dtype="float32")
    np.testing.assert_array_equal(on_host(widened), expected)


@pytest.mark.interpreted
def test_scales_and_zero_points():
    src, scale = drawn((2, 3, 5), "uint8", 0), np.float32([0.5, 0.25, 2]).reshape(1, 3, 1)
    given = {"scales": {"src": scale, "dst": 0.5}, "zero_points": {"src": 100, "dst": 7}}
    expected = narrowed(np.maximum((src - 100.0) * scale, 0) / 0.5 + 7, "uint8")
    assert np.array_equal(on_host(nbdnn.elementwise(on_device(src), "relu", **given)), expected)


@pytest.mark.interpreted
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.swapaxes(0, 2),
        lambda x: x[:, 1::2, 3:],
        lambda x: x[1, 2, 3, ...],
        lambda x: x[:0],
    ],
    ids=["transposed", "sliced", "scalar", "empty"],
)
def test_any_strides_and_in_place(view):
    src = oracle.random(3, 20, 37)
    whole = on_device(src)
    result = nbdnn.elementwise(view(whole), "abs")
    assert np.array_equal(on_host(result), abs(view(src)))
    nbdnn.elementwise(view(whole), "abs", out=view(whole))
    np.abs(view(src), out=view(src))
    assert np.array_equal(on_host(whole), src)
