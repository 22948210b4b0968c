"""Accuracy, non-finite values and the same bits, for each backward implementation."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nbdnn
from tests.support import oracle
from tests.support.backward_cases import CASES, DataCase, WeightsCase
from tests.support.cases import Shape
from tests.support.grid import LAYOUTS, SHAPES

# Between them, these reach every implementation with several splits of the outputs.
SPLIT = {
    "dense": (Shape(16, 16, (45, 44), (3, 3), 1, mb=3), "nxc"),
    "few_channels": (Shape(1, 3, (61, 65), (3, 3), 1, mb=2), "ncx"),
    "depthwise": (Shape(1, 1, (41, 48), (3, 3), 1, groups=17, mb=2), "nxc"),
}
LONG = {
    "dense": (Shape(4, 4, (512, 512), (3, 3), 1, mb=8), "nxc"),
    "few_channels": (Shape(1, 3, (1024, 1024), (3, 3), 1, mb=2), "ncx"),
    "depthwise": (Shape(1, 1, (1024, 1024), (3, 3), 1, groups=4, mb=2), "nxc"),
    "signal": (Shape(1, 1, (16_000_000,), (3,), 1), "ncx"),
    "dilated": (Shape(1, 3, (1024, 1024), (3, 3), 2, dilation=2, mb=2), "nxc"),
}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize("direction", CASES)
@pytest.mark.parametrize("name", [*SPLIT, "strided_pointwise"])
def test_the_same_bits_for_any_thread_count(name, direction):
    shape, layout = SPLIT.get(name, (Shape(4, 8, (32, 32), (1, 1), stride=2, mb=32), "nxc"))
    case, outcomes = CASES[direction](shape, LAYOUTS[layout]), []
    for threads in (1, 2, 3, 7):
        nbdnn.set_num_threads(threads)
        outcomes.append([])
        for pd in case.offers(reference=False):
            results = case.run(pd, "end")
            case.assert_right(results, pd.full_name)
            outcomes[-1].append((pd.full_name, [result.tobytes() for result in results]))
    assert all(outcome == outcomes[0] for outcome in outcomes)


@pytest.mark.parametrize("data", ["constant", "random"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", [name if name == "few_channels" else slow(name) for name in LONG])
def test_sums_of_millions_of_terms(name, dtype, data):
    shape, layout = LONG[name]
    case = WeightsCase(shape, LAYOUTS[layout], dtype)
    if data == "constant":
        case.src[...], case.diff_dst[...] = 0.1, 0.7
        # Counting the terms is exact, where an oracle's own sum of them would drift.
        one = WeightsCase(replace(shape, ic=1, oc=1, groups=1))
        one.src[...] = one.diff_dst[...] = 1
        (taps, outputs), x, dy = one.expected, case.src.item(0), case.diff_dst.item(0)
        case.expected = (
            np.broadcast_to(taps * x * dy, case.weights.shape),
            np.broadcast_to(outputs * dy, len(case.weights)),
        )
    elif dtype == "float64":
        if np.finfo(np.longdouble).eps == np.finfo(float).eps:
            pytest.skip("the oracle needs a type wider than float64")
        case.oracle_dtype = np.longdouble
    for pd in case.offers():
        for result, expected in zip(case.run(pd), case.expected):
            oracle.assert_within(result, expected, expected, pd.full_name)


@pytest.mark.parametrize("fill", [1e20, -9999.0])
@pytest.mark.parametrize("region", ["block", "pixel", "most"])
@pytest.mark.parametrize("filled", ["src", "diff_dst"])
@pytest.mark.parametrize("name", SPLIT)
def test_fill_values_under_zeros_do_not_show(name, filled, region, fill):
    shape, layout = SPLIT[name]
    case = WeightsCase(shape, LAYOUTS[layout])
    first, stop = {"block": (9, 22), "pixel": (14, 15), "most": (3, 39)}[region]
    fills, zeros = (case.src, case.diff_dst)[:: 1 if filled == "src" else -1]
    fills[..., first:stop, first:stop] = fill
    zeros[..., first - 1 : stop + 1, first - 1 : stop + 1] = 0
    case.check()


@pytest.mark.parametrize("name", SPLIT)
def test_a_fill_value_in_one_channel_under_a_zero_gradient(name):
    shape, layout = SPLIT[name]
    case = WeightsCase(shape, LAYOUTS[layout])
    case.src[0, 0, 12:24, 12:24] = 1e20
    case.diff_dst[0, :, 11:25, 11:25] = 0
    case.check()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("place", [0, 5, -1], ids=["first", "inner", "last"])
@pytest.mark.parametrize(
    ("kind", "role"), [(WeightsCase, "src"), (WeightsCase, "diff_dst"), (DataCase, "diff_dst")]
)
@pytest.mark.parametrize("name", ["3x3", "few_channels", "depthwise", "depthwise_strided"])
def test_a_non_finite_value_reaches_only_the_sums_that_hold_it(name, kind, role, place, value):
    """As in `direct`, which skips the padding exactly."""
    case = kind(SHAPES[name], LAYOUTS["ncx" if name == "few_channels" else "nxc"])
    scales = case.scales
    vars(case)[role][0, 0, min(place, 3), place] = value
    for pd in case.offers():
        for result, expected, scale in zip(case.run(pd), case.expected, scales):
            finite = np.isfinite(expected)
            assert_array_equal(result[~finite], expected[~finite], pd.full_name)
            oracle.assert_within(result[finite], expected[finite], scale, pd.full_name)
