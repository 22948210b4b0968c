"""Inputs on which other libraries have given wrong answers or crashed."""

import numpy as np
import pytest

import nbdnn
from tests.support.cases import Case, Shape
from tests.support.grid import LAYOUTS
from tests.support.guards import SIDES
from tests.support.oracle import assert_convolves, random

SHAPES = {
    "stride above kernel": Shape(32, 48, (67, 4), (1, 1), [(1, 0), (1, 0)], (3, 1)),
    "kernel far larger than image": Shape(64, 1, (1, 1), (125, 1), 63, 2, mb=2),
    "padding wider than a tile": Shape(16, 16, (16,), (8,), 7),
    "depthwise channel tail": Shape(1, 1, (6, 6), (3, 3), 1, 2, groups=24),
    "one input channel": Shape(1, 64, (100, 100), (3, 3), 1),
}


@pytest.mark.parametrize("name", SHAPES)
def test_awkward_shapes(conv, name):
    src, weights, bias = SHAPES[name].operands()
    weights = np.asarray(nbdnn.reorder(weights, "axb"))
    window = SHAPES[name].window
    assert_convolves(conv(src, weights, bias, **window), src, weights, bias, **window)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("layout", ["nxc", "ncx", "16c"])
@pytest.mark.parametrize("name", SHAPES)
def test_awkward_shapes_in_every_implementation(name, layout, side):
    Case(SHAPES[name], LAYOUTS[layout], weights="axb").check(guard=side)


@pytest.mark.emulated
def test_the_depthwise_tail_at_each_vector_length(target):
    shape = SHAPES["depthwise channel tail"]
    src, weights, bias = shape.operands()
    result = nbdnn.convolution(nbdnn.reorder(src, "axb"), weights, bias, **shape.window)
    assert_convolves(result, src, weights, bias, **shape.window)


def test_max_pooling_of_negatives():
    src = -1 - abs(random(1, 17, 4, 6))
    expected = src.reshape(1, 17, 2, 2, 3, 2).max((3, 5))
    assert np.array_equal(nbdnn.pooling(src, "max", 2), expected)


def test_rows_that_lie_in_padding_hold_the_bias(conv):
    shape = SHAPES["stride above kernel"]
    src, weights, bias = shape.operands()
    assert (conv(src, weights, bias, **shape.window)[0, :, 0] == bias[:, None]).all()


def test_strided_weights(conv):
    x, w = random(1, 4, 9, 9), random(16, 4, 5, 5)[:, :, ::2, ::2]
    assert np.array_equal(conv(x, w), conv(x, w.copy()))


def test_nan_does_not_spread_into_the_next_image(conv):
    x = random(16, 1, 12)
    x[..., -4:] = np.nan
    assert np.array_equal(np.isnan(conv(x, random(1, 1, 3), padding=(2, 0))), np.isnan(x))


def test_relu_of_special_values(conv, target):
    x = np.float32([[np.nan, np.inf, -np.inf, -1]])
    result = conv(x, np.ones((1, 1, 1), np.float32), post_ops=["relu"])
    assert np.array_equal(result, [[np.nan, np.inf, 0, 0]], equal_nan=True)


def test_channel_padding_stays_zero_beside_nan(conv):
    src = nbdnn.reorder(np.full((1, 17, 9, 5), np.nan, np.float32), "nChw16c")
    blocks = conv(src, random(17, 17, 1, 1), random(17)).buffer.reshape(2, -1, 16)
    assert not blocks[1, :, 1:].view(np.uint32).any()
