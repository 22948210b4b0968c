"""Every implementation that accepts, against the oracle, and within its buffers and scratch."""

from itertools import product

import pytest

import nbdnn
from nbdnn.conv.nesting import CONVERTERS
from nbdnn.dispatch.registry import search
from nbdnn.runtime.program import current_engine
from tests.support import oracle
from tests.support.cases import Case, Shape
from tests.support.grid import LAYOUTS, OPTIONS, PAIRS, SHAPES, case_of, row_id
from tests.support.guards import SIDES
from tests.support.pairs import some_emulated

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


@pytest.mark.parametrize("row", some_emulated(PAIRS, 11), ids=row_id)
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


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("shape", "layout", "expected"),
    [
        (Shape(64, 64, (28, 28), (3, 3), 1), "nxc", "winograd"),
        (Shape(64, 128, (14, 14), (1, 1)), "nxc", "direct"),
        (Shape(1, 1, (28, 28), (3, 3), 1, groups=64), "nxc", "depthwise"),
        (Shape(1, 1, (90, 200), (5, 5), 2), "ncx", ("filter", "width")),
        (Shape(2, 2, (60, 200), (3, 3), 1), "nxc", "width"),
    ],
)
def test_typical_layers_get_their_own_kernels(shape, layout, expected, target):
    case = Case(shape, LAYOUTS[layout])
    pd = next(nbdnn.primitive_descs(case.desc))
    assert pd.name.startswith(expected) or target.name == "portable"
    oracle.assert_convolves(case.run(pd), case.src, case.weights, case.bias, **shape.window)
