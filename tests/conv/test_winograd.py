"""Winograd's schemes are exact, and each one that is admitted keeps promise 1."""

import numpy as np
import pytest

import nbdnn
from nbdnn.conv.winograd.scheme import MOST_POINTS, Scheme, best_scheme
from tests.support import oracle, winograd
from tests.support.cases import Case, Shape

SHAPES = {
    "3": Shape(16, 16, (150,), (3,), 1),
    "3x3": Shape(64, 16, (19, 20), (3, 3), 1),
    "3x3_one_channel": Shape(1, 16, (31, 32), (3, 3), 1),
    "3x3_deep": Shape(2048, 16, (12, 12), (3, 3), 1),
    "3x3_dilated": Shape(16, 16, (23, 25), (3, 3), 2, dilation=2),
}
SLOW_SHAPES = {
    "3x3x3": Shape(64, 16, (8, 9, 10), (3, 3, 3), 1),
    "3x3x3_one_channel": Shape(1, 16, (12, 12, 12), (3, 3, 3), 1),
    "3x3x3_deep": Shape(1200, 16, (6, 6, 6), (3, 3, 3)),
    "3x3_folded": Shape(2048, 8, (12, 12), (3, 3), 1),
    "5x5": Shape(64, 16, (19, 20), (5, 5), 2),
    "7x7": Shape(64, 16, (19, 20), (7, 7), 3),
    "11x11": Shape(16, 16, (19, 20), (11, 11), 5),
    "5x5x5": Shape(16, 16, (8, 8, 8), (5, 5, 5), 2),
    "1x7": Shape(64, 16, (6, 37), (1, 7), (0, 3)),
    "3x3_strided": Shape(64, 16, (27, 28), (3, 3), 1, stride=2),
    "7x7_strided": Shape(3, 16, (37, 38), (7, 7), 3, stride=2),
    "5": Shape(2048, 16, (60,), (5,), 2),
    "7": Shape(64, 16, (150,), (7,), 3),
    "11": Shape(64, 16, (150,), (11,), 5),
    "11_strided": Shape(64, 16, (150,), (11,), 5, stride=2),
}
EVERY_SHAPE = [
    pytest.param(shape, id=name, marks=[pytest.mark.slow] * (name in SLOW_SHAPES))
    for name, shape in (SHAPES | SLOW_SHAPES).items()
]


def checkerboard(like):
    return (1 - 2 * (np.indices(like.shape[2:]).sum(0) % 2)) * np.ones_like(like)


def only_tap(weights, index):
    kept = np.zeros_like(weights)
    tap = (..., *[index] * (weights.ndim - 2))
    kept[tap] = weights[tap]
    return kept


def one_hot(weights):
    """Each output channel copies one tap of one input channel."""
    flat = weights.reshape(len(weights), -1)
    return (flat == flat.max(1, keepdims=True)).reshape(weights.shape)


HARD = {
    "constants": lambda x, w: (np.full_like(x, 0.7), np.full_like(w, 0.3)),
    "offset": lambda x, w: (x + 1000, abs(w)),
    "both_offset": lambda x, w: (x + 1000, w + 100),
    "checkerboard": lambda x, w: (0.7 * checkerboard(x), w),
    "checkerboards": lambda x, w: (0.7 * checkerboard(x), 0.3 * checkerboard(w)),
    "one_hot": lambda x, w: (x, one_hot(w)),
    "first_tap": lambda x, w: (x, only_tap(w, 0)),
    "last_tap": lambda x, w: (x, only_tap(w, -1)),
    "constant_first_tap": lambda x, w: (np.full_like(x, 0.7), only_tap(np.full_like(w, 0.3), 0)),
    "checkerboard_last_tap": lambda x, w: (
        0.7 * checkerboard(x),
        only_tap(np.full_like(w, 0.3), -1),
    ),
    "relu": lambda x, w: (np.maximum(x, 0), w),
    "relu_one_hot": lambda x, w: (np.maximum(x, 0), one_hot(w)),
}


def random_errors(shape, dtype):
    case = Case(shape, dtype=dtype, bias=False)
    norm = np.linalg.norm(case.sums)
    return {p.name: np.linalg.norm(case.run(p) - case.sums) / norm for p in winograd.offers(case)}


def hard_errors(shape, dtype):
    errors = {}
    for name, make in HARD.items():
        src, weights = (each.astype(dtype) for each in make(*shape.operands(dtype)[:2]))
        case = Case(shape, dtype=dtype, bias=False, operands=(src, weights, None))
        norm = np.linalg.norm(oracle.magnitude(src, weights, **shape.window))
        for pd in winograd.offers(case):
            errors[pd.name, name] = np.linalg.norm(case.run(pd) - case.sums) / norm
    return errors


@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("taps", [1, 2, 3, 4, 5, 7, 11, 15])
def test_schemes_reproduce_correlation(taps, stride):
    for outputs in range(1, 7):
        for longest_part in range(1, MOST_POINTS - outputs + 2):
            scheme = Scheme(outputs, taps, stride, longest_part)
            inputs, weights, sums = scheme.matrices
            # The coefficient of each product of a tap and an input, in each output.
            found = np.einsum("op,pk,pi->oki", sums, weights, inputs)
            o, k, i = np.indices(found.shape)
            assert abs(found - (i == o * stride + k)).max() < 1e-12, scheme


def test_the_best_scheme_saves_work_within_its_growth():
    assert best_scheme(4, 3, 1, 100).points == 6
    assert best_scheme(4, 3, 1, 1) is None
    assert best_scheme(4, 2, 2, 100) is None
    loose, tight = best_scheme(4, 7, 1, 100), best_scheme(4, 7, 1, 3)
    assert loose.points < tight.points < 4 * 7 and tight.growth <= 3


@pytest.mark.parametrize("errors", [random_errors, hard_errors], ids=["random", "hard"])
@pytest.mark.parametrize("shape", EVERY_SHAPE)
def test_accuracy(shape, errors):
    found = errors(shape, "float32")
    assert {name: error for name, error in found.items() if not error <= 1e-5} == {}


@pytest.mark.slow
@pytest.mark.parametrize("errors", [random_errors, hard_errors], ids=["random", "hard"])
@pytest.mark.parametrize("name", ["3x3", "3x3_deep", "3x3x3"])
def test_accuracy_in_float64(name, errors):
    found = errors((SHAPES | SLOW_SHAPES)[name], "float64")
    assert {name: error for name, error in found.items() if not error <= 1e-13} == {}


@pytest.mark.parametrize("large", ["src", "weights"])
def test_large_values_that_meet_only_zeros(large):
    shape = Shape(16, 16, (27, 27), (3, 3)) if large == "src" else Shape(16, 16, (1, 99), (3, 3), 1)
    src, weights, _ = shape.operands()
    if large == "src":
        src[..., -1, :] *= 1e4
        weights[..., -1, :] = 0
    else:
        weights[..., 0, :] *= 1e4
    case = Case(shape, operands=(src, weights, None))
    for pd in winograd.offers(case):
        oracle.assert_convolves(case.run(pd), src, weights, **shape.window)


def test_asking_for_an_algorithm():
    src, weights, _ = SHAPES["3x3"].operands()
    for algorithm in ("winograd", "direct"):
        accepted = nbdnn.explain(src, weights, algorithm=algorithm).accepted
        assert {name.startswith("winograd") for name in accepted} == {algorithm == "winograd"}


@pytest.mark.parametrize(
    ("shape", "dtype", "reason"),
    [
        (Shape(8, 8, (9, 9), (1, 1)), "float32", "needs a kernel larger than one tap"),
        (Shape(8, 8, (9, 9), (2, 2), stride=2), "float32", "no accurate scheme .* at stride 2"),
        (Shape(4096, 1, (3, 3), (3, 3)), "float32", "terms a sum, got 36864"),
        (Shape(8, 8, (9, 9), (3, 3)), "int32", "needs floats"),
    ],
)
def test_an_error_says_why_no_scheme_fits(shape, dtype, reason):
    with pytest.raises(nbdnn.UnimplementedError, match=reason):
        nbdnn.convolution(*shape.operands(dtype), **shape.window, algorithm="winograd")


@pytest.mark.parametrize("weights", ["any", "abx"])
@pytest.mark.parametrize("layout", ["axb", "abx"])
def test_costs_ignore_the_thread_count(target, layout, weights):
    few = Shape(1, 1, (40, 41), (3, 3), 1, groups=17), Shape(3, 2, (90, 70), (5, 5))
    for shape in (SHAPES["3x3"], SHAPES["3"], SLOW_SHAPES["3x3x3"], *few):
        desc, found = Case(shape, (layout, layout), weights=weights).desc, set()
        for threads in (1, 2, 7, 64):
            nbdnn.set_num_threads(threads)
            found.add(tuple((pd.name, pd.cycles, pd.weights) for pd in nbdnn.primitive_descs(desc)))
        assert len(found) == 1


@pytest.mark.parametrize(
    ("shape", "filled", "masked"),
    [
        (Shape(32, 32, (62, 33), (3, 3)), np.s_[..., -1], np.s_[..., 2]),
        (Shape(16, 16, (63, 63), (3, 3)), np.s_[..., -1, -1], np.s_[..., ::2, ::2]),
        (Shape(16, 16, (3, 20, 20), (3, 3, 3)), np.s_[:, :, 2], np.s_[:, :, 2]),
    ],
    ids=["column", "corner", "slice"],
)
@pytest.mark.parametrize("fill", [-9999, 1e15])
def test_fill_values_under_masked_taps(shape, filled, masked, fill):
    src, weights, _ = shape.operands()
    src[filled], weights[masked] = fill, 0
    case = Case(shape, operands=(src, weights, None))
    for pd in winograd.offers(case):
        oracle.assert_convolves(case.run(pd), src, weights, **shape.window)
