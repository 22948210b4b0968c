"""Drawn mixtures of views, tensors, types and keywords, which no list of cases would think of."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nbdnn
from tests.support.oracle import assert_within, convolve, magnitude

TYPES = st.sampled_from(["float32", "float32", "float64", "int16"])


def draw_holder(draw, array):
    """The same values in a blocked tensor, or in a view with drawn order, gaps and directions."""
    order = draw(st.permutations(range(array.ndim)))
    if draw(st.integers(0, 3)) == 0:
        letters, blocked = (
            "".join("abcde"[axis] for axis in order),
            "abcde"[draw(st.sampled_from(order))],
        )
        return nbdnn.reorder(array, f"{letters.replace(blocked, blocked.upper())}4{blocked}")
    steps = [draw(st.sampled_from([1, 1, -1, 2])) for _ in order]
    memory = np.full([array.shape[axis] * abs(s) for axis, s in zip(order, steps)], 99, array.dtype)
    view = memory[tuple(slice(None, None, s) for s in steps)].transpose(np.argsort(order))
    view[...] = array
    return view


def check(draw, channels):
    rank, groups, mb = (draw(st.integers(1, most)) for most in (3, 2, 2))
    kernel = [draw(st.integers(1, 3)) for _ in range(rank)]
    size = [k + draw(st.integers(0, 3)) for k in kernel]
    ic, oc, rng = draw(channels), groups * draw(channels), np.random.default_rng(0)
    shapes = (mb, groups * ic, *size), (oc, ic, *kernel), (oc,)
    # Small whole numbers, so that every type holds the sums.
    src, weights, bias = (rng.integers(-3, 4, shape).astype(draw(TYPES)) for shape in shapes)
    keywords = {
        "groups": groups,
        "stride": draw(st.integers(1, 2)),
        "padding": draw(st.integers(0, 2)),
    }
    expected = convolve(src, weights, bias, **keywords)
    scale = magnitude(src, weights, bias, **keywords)
    if draw(st.booleans()):
        keywords["channels_last"] = True
        src, expected = np.moveaxis(src, 1, -1), np.moveaxis(expected, 1, -1)
    if draw(st.booleans()):
        src, expected = src[0], expected[0]
    keywords["dtype"], out = draw(TYPES), None
    if draw(st.booleans()):
        old = rng.integers(-3, 4, expected.shape).astype(keywords["dtype"])
        out = draw_holder(draw, old)
        if draw(st.booleans()):
            keywords["post_ops"], expected = [nbdnn.post.Sum()], expected + old
            scale = np.linalg.norm(scale) + np.linalg.norm(old)
    src, weights, bias = (draw_holder(draw, array) for array in (src, weights, bias))
    if draw(st.booleans()):
        result = nbdnn.Convolution(weights, bias, **keywords)(src, out=out)
    else:
        result = nbdnn.convolution(src, weights, bias, out=out, **keywords)
    assert (result.shape, result.dtype) == (expected.shape, keywords["dtype"])
    assert_within(np.asarray(result).astype(np.float32), expected, scale)


@settings(max_examples=100)
@given(st.data())
def test_drawn_calls(data):
    check(data.draw, st.sampled_from([1, 4]))


@pytest.mark.slow
@settings(max_examples=2000)
@given(st.data())
def test_drawn_calls_with_any_channels(data):
    check(data.draw, st.integers(1, 18))
