"""Promise 3: the same bits for any thread count, run after run."""

import hashlib

import numpy as np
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


@pytest.mark.emulated
def test_integer_results_are_the_same_on_every_cpu(target):
    """The digest is x86's."""
    digest, rng = hashlib.sha256(), np.random.default_rng(0)
    quantised = {
        "scales": {"src": 0.013, "weights": 0.007, "dst": 0.11},
        "zero_points": {"src": 9, "dst": 40},
    }
    for dtype, groups in (("u1", 1), ("i1", 1), ("u1", 24)):
        x = rng.integers(0, 256, (1, 9, 17, 24), "u1").view(dtype)
        w = rng.integers(-128, 128, (24, 24 // groups, 3, 3), "i1")
        for keywords in ({}, {**quantised, "dtype": dtype, "post_ops": ["relu"]}):
            digest.update(
                nbdnn.convolution(
                    x, w, padding=1, groups=groups, channels_last=True, **keywords
                ).tobytes()
            )
    for dtype in ("i1", "u1", "i4"):
        x = rng.integers(0, 256, 1028, "u1").view(dtype)
        for name, alpha, beta in (("relu", 0.3, None), ("linear", -0.7, 3.5), ("clip", -9, 77)):
            digest.update(nbdnn.elementwise(x, name, alpha=alpha, beta=beta).tobytes())
    assert digest.hexdigest()[:16] == "919b489f08f161d8"
