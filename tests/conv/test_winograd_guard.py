"""Promise 2 under Winograd, whose guard must divert each tile that would spoil an output."""

import numpy as np
import pytest

import nbdnn
from tests.support import oracle, winograd
from tests.support.cases import Case, Shape

IMAGE = Shape(32, 16, (25, 27), (3, 3), 1)
SLOW = pytest.mark.slow


def pixels(src, count=6):
    """An index of a few scattered elements, with the first and the last."""
    places = np.random.default_rng(0).integers(src.size, size=count)
    return np.unravel_index([0, *places, src.size - 1], src.shape)


def filled(value):
    def spoil(src, weights):
        src[pixels(src)] = value

    return spoil


def scaled(src_scale, weights_scale):
    def spoil(src, weights):
        src *= src_scale
        weights *= weights_scale

    return spoil


def zero_region(src, weights):
    src[..., 2:-3] = 0


def faint_region(src, weights):
    src[..., 2:-3] *= 1e-6


def offset(src, weights):
    src += 1e6


def step(src, weights):
    src[..., 5:] += 1e6


def ramp(src, weights):
    src *= 2.0 ** (np.arange(src.shape[-1]) % 40)


def units(src, weights):
    """A channel in large units, with weights to match, hides another's outliers."""
    src[:, 1][pixels(src[:, 1])] = 1e6
    src[:, 0] *= 1e7
    weights[:, 0] /= 1e7


def bad_weights(value):
    def spoil(src, weights):
        weights[(1, 2, *(size // 2 for size in weights.shape[2:]))] = value

    return spoil


SPOILERS = {
    "nan": filled(np.nan),
    "inf": filled(np.inf),
    "minus_inf": filled(-np.inf),
    "1e20": filled(1e20),
    "-9999": filled(-9999),
    "zero_region": zero_region,
    "faint_region": faint_region,
    "offset": offset,
    "step": step,
    "ramp": ramp,
    "units": units,
    "huge_src": scaled(5e37, 1e-3),
    "huge_weights": scaled(1e-3, 5e37),
    "huge_products": scaled(1e18, 1e18),
    "tiny_src": scaled(1e-37, 1e3),
    "tiny_weights": scaled(1e3, 1e-37),
    "tiny_products": scaled(1e-19, 1e-18),
    "tiny_weights_large_src": scaled(1e16, 1e-42),
    "tiny_weights_huge_src": scaled(1e20, 1e-42),
    "tiny_but_in_range": scaled(1e17, 1e-35),
    "large_but_in_range": scaled(1e8, 1e8),
    "nan_weight": bad_weights(np.nan),
    "inf_weight": bad_weights(np.inf),
}


def spoiled(shape, spoil):
    src, weights, bias = shape.operands()
    spoil(src, weights)
    return src, weights, bias


def window_peaks(shape, src):
    """The largest |src| in each output's window."""
    peaks = np.nan_to_num(abs(src)).max(1, keepdims=True)
    taps = np.eye(np.prod(shape.kernel)).reshape(-1, 1, *shape.kernel)
    return oracle.convolve(peaks, taps, **shape.window).max(1, keepdims=True)


def assert_local(case, result, label):
    """Each finite output is within its own bound, and the others are the oracle's."""
    expected = oracle.apply_post_ops(case.sums, case.post_ops, case.old.astype(float))
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(result[~finite], expected[~finite], err_msg=label)
    totals = abs(case.weights.astype(float)).reshape(len(case.weights), -1).sum(1)
    peaks = window_peaks(case.shape, case.src)
    with np.errstate(invalid="ignore"):
        bound = 1e-3 * peaks * totals.reshape(-1, *[1] * len(case.shape.size))
        for rounded in (case.sums, expected)[: 1 + bool(case.post_ops)]:
            bound = bound + np.spacing(abs(rounded).astype(result.dtype))
        assert (abs(result - expected) <= bound)[finite].all(), label
    if not case.post_ops:
        empty = finite & (peaks == 0)
        assert np.array_equal(result[empty], expected[empty]), label


def check(shape, name, tiles, **options):
    # A bias would hide the error in tiny sums.
    operands = spoiled(shape, SPOILERS[name])
    case = Case(shape, operands=operands, bias="tiny" not in name, **options)
    for pd in winograd.offers(case, tiles):
        assert_local(case, case.run(pd), f"{pd.name} {name}")


@pytest.mark.parametrize("name", SPOILERS)
def test_every_tile_size(name):
    check(IMAGE, name, (2, 4, 5, 6))


def test_one_output_channel_of_subnormal_weights():
    src, weights, _ = spoiled(IMAGE, scaled(1e10, 1))
    weights[0] *= 1e-42
    case = Case(IMAGE, operands=(src, weights, None))
    for pd in winograd.offers(case):
        assert_local(case, case.run(pd), pd.name)


@pytest.mark.parametrize("post_ops", [(), [("sum", 1.0)]], ids=["bare", "sum"])
@pytest.mark.parametrize(
    ("layout", "weights"), [("axb", "abx"), ("abx", "any"), ("abx", "abx"), ("aBx16b", "any")]
)
def test_layouts(layout, weights, post_ops):
    shape = Shape(19, 16, (14, 21), (3, 3), 1, mb=2)
    for name in SPOILERS:
        check(shape, name, (4,), layouts=(layout, layout), weights=weights, post_ops=post_ops)


@pytest.mark.parametrize("layout", ["axb", "abx"])
@pytest.mark.parametrize(
    "shape",
    [
        pytest.param(Shape(16, 16, (90,), (3,), 1), id="1d"),
        pytest.param(Shape(16, 16, (15, 29), (3, 3), 2, dilation=2), id="dilated"),
        pytest.param(Shape(16, 16, (6, 7, 13), (3, 3, 3), 1), id="3d", marks=SLOW),
        pytest.param(Shape(16, 16, (19, 29), (7, 7), 3, stride=2), id="strided", marks=SLOW),
    ],
)
def test_geometries(shape, layout):
    for name in SPOILERS:
        check(shape, name, (2, 4, 5, 6), layouts=(layout, layout))


@pytest.mark.parametrize("name", ["nan", "1e20", "zero_region", "units", "inf_weight"])
def test_weights_transformed_on_the_fly(name):
    shape = winograd.beyond_l2(Shape(160, 0, (6, 13), (3, 3), 1), points=36)
    assert winograd.design(Case(shape, weights="abx"), 4).on_the_fly
    check(shape, name, (4,), weights="abx")


@pytest.mark.parametrize("name", ["nan", "1e20", "zero_region"])
@pytest.mark.emulated
def test_asking_for_winograd_keeps_the_guard(name):
    case = Case(IMAGE, operands=spoiled(IMAGE, SPOILERS[name]))
    options = {"algorithm": "winograd", **IMAGE.window}
    assert_local(case, nbdnn.convolution(case.src, case.weights, case.bias, **options), "function")
    assert_local(case, nbdnn.Convolution(case.weights, case.bias, **options)(case.src), "layer")


@pytest.mark.parametrize("weights", ["any", "abx"])
@pytest.mark.parametrize("layout", ["axb", "abx"])
def test_diverted_tiles_give_the_same_bits_on_any_threads(layout, weights):
    shape = Shape(32, 16, (61, 67), (3, 3), 1, mb=2)
    src, *rest = spoiled(shape, filled(1e20))
    src[pixels(src, 40)] = -9999
    src[..., 20:31, :] = 0
    case, found = Case(shape, (layout, layout), weights=weights, operands=(src, *rest)), {}
    for threads in (1, 2, 3, 7):
        nbdnn.set_num_threads(threads)
        for pd in winograd.offers(case, (4, 6)):
            result = case.run(pd).tobytes()
            assert found.setdefault(pd.name, result) == result, (pd.name, threads)
