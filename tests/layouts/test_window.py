from itertools import pairwise, product

import pytest

from nbdnn.layouts.window import Axis, ceil_div, output_size, round_up

SMALL_AXES = [
    Axis(*sizes)
    for sizes in product((0, 1, 2, 7), (0, 1, 9), (1, 2, 5), (1, 2, 3), (1, 2, 4), (-3, 0, 1, 12))
]


def taps_in_range(axis, output):
    origin = output * axis.stride - axis.pad
    return [tap for tap in range(axis.kernel) if 0 <= origin + tap * axis.dilation < axis.src]


def test_segments_cover_each_output_once_with_its_taps():
    for axis in SMALL_AXES:
        found = [
            (output, list(range(segment.first_tap, segment.stop_tap)))
            for segment in axis.segments()
            for output in range(segment.start, segment.stop)
        ]
        assert found == [(output, taps_in_range(axis, output)) for output in range(axis.dst)], axis


def test_segments_are_cut_only_where_the_taps_change():
    for axis in SMALL_AXES:
        for left, right in pairwise(axis.segments()):
            assert (left.first_tap, left.stop_tap) != (right.first_tap, right.stop_tap), axis


def test_segments_cost_nothing_on_a_long_axis():
    size = 2**40
    assert Axis(size, size, 3, pad=1).segments() == (
        (0, 1, 1, 3),
        (1, size - 1, 0, 3),
        (size - 1, size, 0, 2),
    )


def test_pad_right_is_the_least_that_yields_dst():
    for axis in SMALL_AXES:
        window = (axis.src, axis.kernel, axis.stride, axis.dilation)
        assert output_size(*window, axis.pad + axis.pad_right) == axis.dst, axis
        assert output_size(*window, axis.pad + axis.pad_right - 1) == axis.dst - 1, axis


def test_output_size_is_zero_when_the_window_nearly_fits():
    assert output_size(src=2, kernel=3, stride=2, dilation=1, padding=0) == 0


@pytest.mark.parametrize(("value", "quotient"), [(-5, -1), (0, 0), (1, 1), (4, 1), (5, 2)])
def test_rounding_goes_up(value, quotient):
    assert ceil_div(value, 4) == quotient
    assert round_up(value, 4) == 4 * quotient
