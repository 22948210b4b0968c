"""Promise 1: rounding errors are bounded on any input, and integer sums are exact."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.support.cases import Case, Shape
from tests.support.oracle import assert_within, convolve

DTYPES = ["float32", "float64"]
LONG = {
    "channels": Shape(20_000, 16, (3,), (1,)),
    "taps": Shape(1, 1, (5_010,), (5_000,)),
    "3x3": Shape(1_024, 16, (8, 8), (3, 3)),
    "depthwise": Shape(1, 1, (33, 34), (31, 31), groups=16),
}


def results(conv, shape, src, weights):
    """From the arrays' entry point, and from each implementation."""
    case = Case(shape, dtype=src.dtype, bias=False, operands=(src, weights, None))
    return {"chosen": conv(src, weights, **shape.window), **case.results()}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", ["3x3", "depthwise"])
def test_relative_error_on_random_data(conv, shape, dtype):
    src, weights, _ = LONG[shape].operands(dtype)
    src = abs(src)
    expected = convolve(src, weights, **LONG[shape].window)
    for name, result in results(conv, LONG[shape], src, weights).items():
        assert_within(result, expected, expected, name)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", LONG)
@pytest.mark.parametrize("terms", ["constant", "one big, then tiny"])
def test_long_sums(conv, shape, dtype, terms):
    src, weights, _ = LONG[shape].operands(dtype)
    src[...], weights[...] = 1, 0.1
    rows = weights.reshape(len(weights), -1)
    if terms != "constant":
        rows[...] = 0.49 * np.finfo(dtype).eps
        rows[:, 0] = 1
    total = math.fsum(rows[0].tolist())
    for name, result in results(conv, LONG[shape], src, weights).items():
        expected = np.full(result.shape, total)
        assert_within(result, expected, expected, name)


def test_integer_sums_are_exact(conv, target):
    assert conv(np.uint8([[255], [255]]), np.int8([[[127], [127]]])).item() == 64770
    weights = np.full((1, 6656, 1), -128, np.int8)
    weights[0, 5] = -87
    assert conv(np.full((6656, 1), 50, np.uint8), weights).item() == -42596350
    rng = np.random.default_rng(0)
    x, w, b = (rng.integers(-(2**27), 2**27, s) for s in [(1, 5, 6, 7), (9, 5, 3, 3), (9,)])
    assert_array_equal(conv(x, w, b, padding=1), convolve(x, w, b, padding=1, dtype=np.int64))


def test_integer_sums_that_could_wrap_are_refused(conv):
    with pytest.raises(ValueError, match="int64"):
        conv(np.full((1, 4), 2**62), np.ones((1, 1, 2), np.int64))
