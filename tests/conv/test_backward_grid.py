"""Every backward implementation that accepts, against the oracle, within buffers and scratch."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nbdnn
from nbdnn.dispatch.registry import search
from nbdnn.runtime.program import current_engine
from tests.support.backward_cases import (
    CASES,
    DataCase,
    NarrowWeightsCase,
    WeightsCase,
    has_fallback,
)
from tests.support.cases import Shape
from tests.support.grid import LAYOUTS, SHAPES
from tests.support.guards import SIDES
from tests.support.pairs import all_pairs

PAIRS = all_pairs(
    shape=list(SHAPES),
    layout=list(LAYOUTS),
    target=nbdnn.available_targets(),
    dtype=["float32", "float64"],
    weights=["any", "abx"],
    bias=[True, False],
)
# Each shape and each layout once at least.
QUICK = dict.fromkeys(SHAPES, "nxc") | {
    "1d": "ncx",
    "1d_strided": "exotic",
    "pointwise": "16c",
    "few_channels": "ncx",
    "first_layer": "mixed",
    "odd_groups": "4c",
    "3d_strided": "8c",
}
KNOWN_FAILURES = {
    "right_edge": Shape(9, 3, (32, 32), (5, 5), 1, stride=3),
    "depthwise_tail": Shape(1, 1, (6, 6), (3, 3), 1, stride=2, groups=24),
    "stride_above_kernel": Shape(32, 48, (67, 4), (1, 1), [(1, 0), (0, 0)], (3, 1)),
    "kernel_above_image": Shape(64, 1, (1, 1), (125, 1), [(63, 63), (0, 0)], 2, mb=2),
    "wide_padding": Shape(4, 16, (16,), (8,), 7),
}
EMPTY = {
    "batch": Shape(4, 16, (6, 7), (3, 3), 1, mb=0),
    "src": Shape(4, 16, (0, 7), (3, 3), 2),
    "dst": Shape(4, 16, (2, 7), (3, 3)),
    "both": Shape(4, 16, (0, 7), (3, 3), 1),
    "depthwise": Shape(1, 1, (6, 7), (3, 3), 1, groups=17, mb=0),
}


def check(case):
    """On ordinary data a fast form must be right without its fallback too."""
    for pd, side in product(case.offers(), SIDES):
        case.assert_right(case.run(pd, side), pd.full_name)
        if has_fallback(pd):
            case.assert_right(case.run(pd, side, fallback=False), pd.full_name)


@pytest.mark.parametrize("weights", ["any", "abx"])
@pytest.mark.parametrize(("shape", "layout"), QUICK.items())
def test_backward_data(shape, layout, weights):
    check(DataCase(SHAPES[shape], LAYOUTS[layout], weights=weights))


@pytest.mark.parametrize(("shape", "layout"), QUICK.items())
def test_backward_weights(shape, layout):
    check(WeightsCase(SHAPES[shape], LAYOUTS[layout]))


@pytest.mark.parametrize("rectified", [False, True])
@pytest.mark.parametrize("shape", ["3x3", "3x3_tails", "5x5", "1x7", "few_channels", "3d"])
def test_ordinary_data_does_not_ask_for_the_fallback(shape, rectified):
    case = WeightsCase(SHAPES[shape], LAYOUTS[QUICK[shape]])
    if rectified:
        case.src[case.src < 0] = case.diff_dst[case.diff_dst < 0] = 0
    fast = [pd for pd in case.offers() if has_fallback(pd)]
    assert fast
    for pd in fast:
        assert_array_equal(case.run(pd, fallback=False)[0], case.run(pd)[0], pd.full_name)


@pytest.mark.parametrize("direction", CASES)
def test_the_default_run_reaches_every_implementation(direction):
    listed, reached = set(), set()
    for shape, layout in QUICK.items():
        found = search(CASES[direction](SHAPES[shape], LAYOUTS[layout]).desc, current_engine())
        reached |= {pd.name for pd in found.accepted}
        listed |= {name for name, _ in found.skipped}
    assert listed - {"widened", "in_words", "paired"} <= reached  # Those need narrow types.


@pytest.mark.slow
@pytest.mark.parametrize("direction", CASES)
@pytest.mark.parametrize("row", PAIRS, ids=lambda row: "-".join(map(str, row.values())))
def test_pairs_of_options(row, direction):
    shape, layouts = SHAPES[row["shape"]], LAYOUTS[row["layout"]]
    with nbdnn.use_target(row["target"]):
        check(CASES[direction](shape, layouts, row["dtype"], row["weights"], row["bias"]))


@pytest.mark.parametrize("direction", CASES)
@pytest.mark.parametrize("shape", KNOWN_FAILURES)
@pytest.mark.emulated
def test_inputs_on_which_other_libraries_have_failed(shape, direction):
    check(CASES[direction](KNOWN_FAILURES[shape]))


@pytest.mark.slow
@pytest.mark.parametrize("direction", CASES)
@pytest.mark.parametrize("layout", ["nxc", "ncx", "16c"])
@pytest.mark.parametrize("shape", KNOWN_FAILURES)
def test_those_inputs_on_every_target(shape, layout, direction, target):
    check(CASES[direction](KNOWN_FAILURES[shape], LAYOUTS[layout]))


@pytest.mark.parametrize("shape", ["right_edge", "stride_above_kernel"])
def test_unread_inputs_get_a_gradient_of_exactly_zero(shape):
    case = DataCase(KNOWN_FAILURES[shape])
    unread = case.scales[0] == 0
    assert unread.any()
    for pd in case.offers():
        assert not case.run(pd)[0][unread].any(), pd.full_name


@pytest.mark.parametrize("direction", CASES)
@pytest.mark.parametrize("layout", ["nxc", "16c"])
@pytest.mark.parametrize("shape", EMPTY)
def test_empty_sums_are_written_as_zero(shape, layout, direction):
    CASES[direction](EMPTY[shape], LAYOUTS[layout]).check()


@pytest.mark.emulated
@pytest.mark.parametrize("direction", CASES)
def test_a_layer_that_winograd_takes(direction):
    case = CASES[direction](SHAPES["3x3_tails"])
    assert any("winograd" in pd.full_name for pd in case.offers()) or direction == "data"
    check(case)


HALVED = {
    "batch": Shape(17, 19, (7, 9), (3, 3), 1, mb=2),
    "rows": Shape(5, 33, (13, 9), (3, 3), (0, 1), stride=2, mb=3),
    "columns": Shape(4, 8, (5, 14), (3, 3), (1, 0), dilation=(1, 2), groups=3),
    "skipped_inputs": Shape(9, 2, (15, 22), (1, 1), stride=(4, 3)),
}


@pytest.mark.parametrize("layout", ["nxc", "ncx"])
@pytest.mark.parametrize("shape", HALVED)
def test_the_weights_gradient_of_bfloat16_data(shape, layout):
    case = NarrowWeightsCase(HALVED[shape], LAYOUTS[layout])
    names = {pd.name for pd in case.offers()}
    assert ("paired" in names) == bool(nbdnn.current_target().dot("bf16"))
    check(case)


@pytest.mark.emulated
def test_bfloat16_pairs_keep_an_infinity_to_its_own_sums():
    case = NarrowWeightsCase(HALVED["batch"])
    case.diff_dst[0, 3, 0, 0] = float("inf")
    for pd in case.offers():
        assert_array_equal(np.isfinite(case.run(pd)[0]), np.isfinite(case.expected[0]), pd.name)
