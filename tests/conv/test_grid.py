"""Every implementation that accepts, against the oracle, and within its buffers and scratch."""

from itertools import product

import pytest

import nbdnn
from nbdnn.conv.nesting import CONVERTERS
from nbdnn.dispatch.registry import search
from nbdnn.runtime.program import current_engine
from tests.support.cases import Case, Shape
from tests.support.grid import LAYOUTS, OPTIONS, PAIRS, SHAPES, case_of, row_id
from tests.support.guards import SIDES

EDGES = [block + step for block in (4, 8, 16, 64) for step in (-1, 0, 1)]
# Too large for one box of pixels, one chunk of weights or one thread.
LARGE = {
    "image": Shape(4, 16, (61, 67), (3, 3), 1, mb=2),
    "channels": Shape(531, 65, (5, 4), (3, 3), 1),
}


def check(row):
    with case_of(row) as case:
        for side in SIDES:
            case.check(guard=side)


@pytest.mark.parametrize("row", PAIRS, ids=row_id)
def test_pairs_of_options(row):
    check(row)


@pytest.mark.parametrize("weights", ["any", "abx"])
@pytest.mark.parametrize("layout", ["nxc", "ncx", "16c"])
@pytest.mark.parametrize("shape", LARGE)
def test_work_that_is_cut_into_parts(shape, layout, weights):
    Case(LARGE[shape], LAYOUTS[layout], weights=weights).check(guard="end")


@pytest.mark.parametrize("layout", ["nxc", "ncx"])
def test_every_width_up_to_two_tiles(layout, target):
    for width in range(1, 34):
        Case(Shape(4, 16, (2, width), (3, 3), 1), LAYOUTS[layout]).check(guard="end")


def test_the_pairs_reach_every_implementation_on_every_target():
    listed, reached = set(), set()
    for row in PAIRS:
        with case_of(row) as case:
            found = search(case.desc, current_engine())
        reached |= {(pd.name, row["target"]) for pd in found.accepted}
        listed |= {name for name, _ in found.skipped}
    listed -= set(CONVERTERS)  # test_types_grid.py reaches those.
    assert set(product(listed, nbdnn.available_targets())) <= reached


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", SHAPES)
def test_all_options(shape, layout, target):
    fixed = {"shape": [shape], "layout": [layout], "target": [target.name]}
    for values in product(*(OPTIONS | fixed).values()):
        check(dict(zip(OPTIONS, values)))


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("oc", EDGES)
def test_all_channel_edges(oc, layout, target):
    for ic in EDGES:
        Case(Shape(ic, oc, (6, 7), (3, 3), 1), LAYOUTS[layout]).check(guard="end")
    Case(Shape(1, 1, (6, 7), (3, 3), 1, groups=oc), LAYOUTS[layout]).check(guard="end")
