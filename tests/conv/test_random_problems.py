"""Drawn windows and layouts, through every implementation that accepts."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.cases import Case, Shape
from tests.support.grid import LAYOUTS


@st.composite
def axes(draw):
    size, kernel, stride, dilation = (draw(st.integers(1, most)) for most in (12, 5, 3, 3))
    left = draw(st.integers(0, 6))
    least = max(1 - stride, (kernel - 1) * dilation + 1 - size - left)
    return size, kernel, (left, draw(st.integers(least, least + 5))), stride, dilation


@st.composite
def cases(draw, channels, layouts):
    window = zip(*draw(st.lists(axes(), min_size=1, max_size=3)))
    groups, mb = draw(st.integers(1, 3)), draw(st.integers(1, 2))
    shape = Shape(draw(channels), draw(channels), *window, groups, mb)
    weights = draw(st.sampled_from(["any", "abx", "axb"]))
    return {
        "shape": shape,
        "layouts": draw(layouts),
        "weights": weights,
        "flip": draw(st.booleans()),
    }


@given(cases(st.sampled_from([1, 4, 16]), st.sampled_from(list(LAYOUTS.values())[:3])))
def test_any_window(options):
    Case(**options).check(guard="end")


TAGS = st.sampled_from(["abx", "axb", "xba", "bxa", "aBx4b", "aBx16b", "Bax3b", "aBx2b4b", "Abx2a"])


@pytest.mark.slow
@settings(max_examples=1000)
@given(cases(st.integers(1, 40), st.tuples(TAGS, TAGS)))
def test_any_window_channels_and_layouts(options):
    Case(**options).check(guard="end")
