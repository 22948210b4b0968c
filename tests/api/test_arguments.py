"""What each argument of a convolution means."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nbdnn
from nbdnn import post
from tests.support.oracle import assert_convolves, assert_within, convolve, magnitude, random

X, W, B = random(2, 4, 9, 8), random(16, 4, 3, 3), random(16)


@pytest.mark.parametrize(
    ("padding", "stride", "pairs"),
    [
        ("valid", 1, 0),
        ("same", 1, 1),
        ("same", 2, [(1, 1), (0, 1)]),
        ((2, 0), 1, [(2, 2), (0, 0)]),
        ([(0, 1), (2, 3)], (1, 2), [(0, 1), (2, 3)]),
        (np.array([1, 2]), np.int8(2), [1, 2]),
    ],
)
def test_padding(conv, padding, stride, pairs):
    result = conv(X, W, B, padding=padding, stride=stride)
    assert_convolves(result, X, W, B, padding=pairs, stride=stride)


def test_a_bare_pair_is_left_and_right_in_1d(conv):
    x, w = X[:, :, 0], W[:, :, 0]
    assert_convolves(conv(x, w, padding=(2, 0)), x, w, padding=[(2, 0)])


def test_unbatched_and_channels_last_shapes(conv):
    assert_convolves(conv(X[0], W)[None], X[:1], W)
    pixels = np.moveaxis(X, 1, -1).copy()
    assert_convolves(np.moveaxis(conv(pixels, W, channels_last=True), -1, 1), X, W)
    assert_convolves(np.moveaxis(conv(pixels[0], W, channels_last=True), -1, 0)[None], X[:1], W)


def test_the_result_keeps_the_memory_order(conv):
    assert conv(X, W).flags.c_contiguous
    assert np.moveaxis(conv(np.asarray(nbdnn.reorder(X, "nhwc")), W), 1, -1).flags.c_contiguous
    assert conv(np.asfortranarray(X), W).flags.f_contiguous
    tie = conv(X[:, :, :1, :1].copy(), W, padding=2)
    assert np.moveaxis(tie, 1, -1).flags.c_contiguous


@pytest.mark.parametrize("layout", ["nChw16c", "nChw8c", "NChw2n4c", "nhwc"])
@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_a_tensor_in_gives_a_tensor_out(conv, layout, dtype):
    x, w = (X * 9).astype(dtype), W[:, :2]
    src = nbdnn.reorder(x, layout)
    result = conv(src, nbdnn.reorder(w, "OIhw16i16o"), nbdnn.reorder(B, "A3a"), groups=2)
    assert result.desc.tag == src.desc.tag
    assert_convolves(result, x, w, B, groups=2)


@pytest.mark.parametrize("wrap", [list, iter])
def test_post_ops_apply_in_order(conv, wrap):
    old = random(2, 16, 7, 6)
    out = old.copy()
    assert conv(X, W, B, post_ops=wrap(["relu", post.Sum(2), "leaky_relu"]), out=out) is out
    total = np.maximum(convolve(X, W, B), 0) + 2 * old
    assert_within(out, np.where(total < 0, total / 100, total), magnitude(X, W, B))


@pytest.mark.parametrize(
    ("src", "weights", "result"),
    [
        ("uint16", "float32", "float32"),
        ("int32", "float32", "float64"),
        ("float32", "float64", "float64"),
        ("float16", "float16", "float16"),
        (ml_dtypes.bfloat16, "float32", "float32"),
        (ml_dtypes.bfloat16, ml_dtypes.bfloat16, ml_dtypes.bfloat16),
        ("uint8", "int8", "int32"),
        ("int16", "int8", "int64"),
        ("bool", "float32", "float32"),
    ],
)
def test_default_result_type(conv, src, weights, result):
    x, w = (X > 0).astype(src), np.sign(W).astype(weights)
    assert_array_equal(conv(x, w), convolve(x, w).astype(result), strict=True)


def test_narrowing_rounds_to_even_and_saturates(conv):
    x = np.float32([[0.5, 1.5, 2.5, -3, 300, np.inf, -np.inf, np.nan]])
    result = conv(x, np.ones((1, 1, 1), np.float32), dtype=np.uint8)
    assert_array_equal(result, np.uint8([[0, 2, 2, 0, 255, 255, 0, 0]]), strict=True)
