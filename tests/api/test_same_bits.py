"""Promise 3: the same bits for any thread count, run after run."""

import pytest

import nbdnn
from tests.support.cases import Case, Shape
from tests.support.grid import LAYOUTS

SHAPES = {
    "image": Shape(16, 16, (45, 47), (3, 3), 1),
    "small_image": Shape(64, 64, (14, 14), (3, 3), 1),
    "channels": Shape(531, 65, (5, 4), (3, 3), 1),
    "batch": Shape(4, 16, (32, 32), (1, 1), stride=2, mb=32),
    "depthwise": Shape(1, 1, (40, 41), (3, 3), 1, groups=17, mb=2),
    "few_channels": Shape(1, 3, (150, 170), (3, 3), 1),
}


@pytest.mark.parametrize("layout", ["nxc", "ncx"])
@pytest.mark.parametrize("name", SHAPES)
def test_the_chosen_implementation(conv, name, layout):
    src, weights, bias = SHAPES[name].operands()
    src = nbdnn.reorder(src, LAYOUTS[layout][0])
    found = set()
    for threads in (1, 2, 3, 7, 7):
        nbdnn.set_num_threads(threads)
        found.add(conv(src, weights, bias, **SHAPES[name].window).buffer.tobytes())
    assert len(found) == 1


@pytest.mark.parametrize("layout", ["nxc", "ncx"])
@pytest.mark.parametrize("name", SHAPES)
def test_every_implementation(name, layout):
    case = Case(SHAPES[name], LAYOUTS[layout])
    first = case.results()
    for threads in (1, 3, 7):
        nbdnn.set_num_threads(threads)
        for who, result in case.results().items():
            assert result.tobytes() == first[who].tobytes(), (who, threads)
