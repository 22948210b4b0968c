"""Each activation and derivative within its stated bound, over the whole range of its type."""

import ml_dtypes
import numpy as np
import pytest

import nbdnn
from nbdnn.eltwise.algorithms import ALGORITHMS, USE_DST, WITH_DST_FORM
from tests.support.activations import CASES, DERIVATIVE, FORWARD, PARAMETERS, evaluate

WIDER = {"float32": np.float64, "float64": np.longdouble}
EXTENDED = np.finfo(np.longdouble).nmant > 52
TYPES = [
    pytest.param("float32", marks=pytest.mark.emulated),
    pytest.param("float64", marks=pytest.mark.skipif(not EXTENDED, reason="no wider float")),
]


def sweep(dtype, count):
    """Bit patterns from the whole range, and as many again from where the functions bend."""
    rng, size = np.random.default_rng(5), np.dtype(dtype).itemsize
    bits = np.frombuffer(rng.bytes(count * size), dtype)
    spans = [
        rng.uniform(-reach, reach, count // 4) for reach in (1, 4, 20, 120 if size == 4 else 800)
    ]
    # Numbers of few digits are where ties lie, and so where a formula changes its piece.
    short = np.arange(-count // 16, count // 16) / 128
    return np.concatenate([bits[np.isfinite(bits)], *spans, short]).astype(dtype)


def errors_in_ulps(result, exact, floor=0):
    limits = np.finfo(result.dtype)
    with np.errstate(all="ignore"):
        held = np.clip(exact, -limits.max, limits.max)
        ulp = np.spacing(np.clip(abs(held), floor, limits.max / 1.5).astype(result.dtype))
        error = abs(np.clip(result, -limits.max, limits.max) - held) / ulp
    assert np.array_equal(np.isnan(result), np.isnan(exact))
    return np.nan_to_num(error)


def exactly(table, name, x, alpha, beta):
    rounded = (x.dtype.type(value).astype(WIDER[x.dtype.name]) for value in (alpha, beta))
    return evaluate(table, name, x.astype(WIDER[x.dtype.name]), *rounded)


def worst_share_of_bound(name, alpha, beta, x):
    exact, slope = (exactly(table, name, x, alpha, beta) for table in (FORWARD, DERIVATIVE))
    with np.errstate(all="ignore"):
        bound = 4 * np.fmax(1, abs(x * slope / exact))
    shares = errors_in_ulps(nbdnn.elementwise(x, name, alpha=alpha, beta=beta), exact) / bound
    return shares.max(), x[shares.argmax()]


def test_every_algorithm_has_cases():
    assert set(PARAMETERS) == set(ALGORITHMS)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("name", "alpha", "beta"), CASES)
def test_forward(name, alpha, beta, dtype, target):
    count = 2000 if (name, dtype) == ("gelu_erf", "float64") else 60_000
    share, where = worst_share_of_bound(name, alpha, beta, sweep(dtype, count))
    assert share <= 1, where


@pytest.mark.slow
@pytest.mark.parametrize(("name", "alpha", "beta"), CASES)
def test_every_sixty_first_float32(name, alpha, beta, target):
    for first in range(0, 2**32, 2**26):
        x = np.arange(first, first + 2**26, 61, np.uint32).view(np.float32)
        share, where = worst_share_of_bound(name, alpha, beta, x[np.isfinite(x)])
        assert share <= 1, where


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("name", "alpha", "beta"), [case for case in CASES if case[0] != "round"])
def test_backward(name, alpha, beta, dtype):
    x = sweep(dtype, 2000 if (name, dtype) == ("gelu_erf", "float64") else 30_000)
    x = x[abs(x) != 3]  # Which side of these kinks it lies on is up to the rounding of 1/6.
    result = nbdnn.elementwise_backward(np.full_like(x, -2), x, name, alpha=alpha, beta=beta)
    with np.errstate(all="ignore"):
        exact = -2 * exactly(DERIVATIVE, name, x, alpha, beta)
    errors = errors_in_ulps(result, exact, floor=2)
    assert errors.max() <= 16, x[errors.argmax()]


@pytest.mark.parametrize("name", WITH_DST_FORM)
@pytest.mark.emulated
def test_backward_from_dst(name, target):
    alpha, beta = PARAMETERS[name][name in ("relu", "elu")]
    x = np.linspace(0.01 if name == "sqrt" else -4, 4, 1001, dtype=np.float32)
    y = nbdnn.elementwise(x, name + USE_DST, alpha=alpha, beta=beta)
    result = nbdnn.elementwise_backward(x, y, name + USE_DST, alpha=alpha, beta=beta)
    assert np.allclose(result, x * exactly(DERIVATIVE, name, x, alpha, beta), 1e-5, 2e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", ml_dtypes.bfloat16])
@pytest.mark.parametrize(("name", "alpha", "beta"), CASES)
def test_nan_stays_and_infinities_give_limits(name, alpha, beta, dtype):
    result = nbdnn.elementwise(
        np.array([np.nan, np.inf, -np.inf], dtype), name, alpha=alpha, beta=beta
    )
    far = evaluate(FORWARD, name, np.array([1e80, -1e80]), alpha, beta)
    limits = (
        [np.inf, np.nan] if name == "log" else np.where(abs(far) > 1e20, far * np.inf, far.round(9))
    )
    assert np.array_equal(result.astype(float), [np.nan, *limits], equal_nan=True)


@pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
@pytest.mark.parametrize("name", ["relu", "gelu_erf", "exp"])
def test_narrow_floats_are_computed_in_float32_and_rounded_once(name, dtype, target):
    size = np.dtype(dtype).itemsize
    x = np.arange(256**size).astype(f"u{size}").view(dtype)
    with np.errstate(all="ignore"):
        wide, gradient = x.astype(np.float32), np.roll(x, 99)
        pairs = (
            (nbdnn.elementwise(x, name), nbdnn.elementwise(wide, name)),
            (
                nbdnn.elementwise_backward(gradient, x, name),
                nbdnn.elementwise_backward(gradient.astype("f"), wide, name),
            ),
        )
        for result, expected in pairs:
            assert result.dtype == dtype
            assert np.array_equal(
                result.astype("f"), expected.astype(dtype).astype("f"), equal_nan=True
            )


@pytest.mark.emulated
def test_values_on_which_other_libraries_have_failed(target):
    def at(name, x):
        return float(nbdnn.elementwise(np.float32(x), name))

    assert np.isnan(at("relu", np.nan))
    assert at("gelu", np.inf) == np.inf
    assert at("softplus", -75) == pytest.approx(2.678637e-33, rel=1e-5, abs=0)
    assert at("softplus", 100) == 100


def test_extreme_parameters():
    x = np.array([-0.0, np.nan, -np.inf], np.float32)
    assert nbdnn.elementwise(x, "pow", beta=-5)[0] == -np.inf
    assert nbdnn.elementwise(x, "relu", alpha=1e-50)[2] == -np.inf
    assert nbdnn.elementwise_backward(x, x, "pow", beta=0).tolist() == [0, 0, 0]
