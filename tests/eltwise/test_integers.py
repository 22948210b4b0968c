"""Integer activations, by table and by arithmetic."""

import numpy as np
import pytest

import nbdnn
from nbdnn import EltwiseDesc, MemoryDesc
from tests.support.activations import CASES
from tests.support.guards import SIDES, guarded
from tests.support.quantised import narrowed


def every_value(dtype, size=256 * 3 + 5):
    return np.arange(size).astype(dtype)


def each_implementation(x, name, **keywords):
    desc = EltwiseDesc("forward", name, MemoryDesc(x.shape, x.dtype, "a"), **keywords)
    for pd in nbdnn.primitive_descs(desc):
        for side in SIDES:
            dst = guarded(np.zeros_like(x), side, True)
            pd.create()(src=guarded(x, side, False), dst=dst)
            yield dst


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(
    ("name", "alpha", "beta"),
    [
        ("relu", 0, 0),
        ("relu", 0.3, 0),
        ("relu", -2.5, 0),
        ("linear", 0.5, 0),
        ("linear", 1.7, -20.3),
        ("clip", -7.5, 100.5),
    ],
)
@pytest.mark.emulated
def test_all_bytes(name, alpha, beta, dtype, target):
    x = every_value(dtype)
    wide, a, b = x.astype(float), float(np.float32(alpha)), float(np.float32(beta))
    exact = {
        "relu": np.where(wide < 0, a * wide, wide),
        "linear": a * wide + b,
        "clip": wide.clip(a, b),
    }[name]
    for result in each_implementation(x, name, alpha=alpha, beta=beta):
        assert np.array_equal(result, narrowed(exact.astype(np.float32), dtype))


@pytest.mark.parametrize(("name", "alpha", "beta"), {case[0]: case for case in CASES}.values())
def test_bytes_take_every_algorithm_with_scales(name, alpha, beta):
    x, parameters = every_value("int8"), {"alpha": alpha, "beta": beta}
    result = nbdnn.elementwise(
        x,
        name,
        **parameters,
        scales={"src": 0.03, "dst": 0.02},
        zero_points={"src": -9, "dst": 100},
        dtype="u8",
    )
    real = nbdnn.elementwise((x.astype(np.float32) + 9) * np.float32(0.03), name, **parameters)
    with np.errstate(all="ignore"):
        assert np.array_equal(result, narrowed(real / np.float32(0.02) + 100, "uint8"))


@pytest.mark.parametrize(
    ("name", "alpha", "beta", "expected"),
    [
        ("relu", 0, 0, [2**24 + 1, 0, 2**31 - 1, 0, 0, 15]),
        ("relu", 0.5, 0, [2**24 + 1, -(2**30), 2**31 - 1, -2, -2, 15]),
        ("relu", -1, 0, [2**24 + 1, 2**31 - 1, 2**31 - 1, 3, 5, 15]),
        ("linear", 2, 1, [2**25 + 3, -(2**31), 2**31 - 1, -5, -9, 31]),
        ("linear", 0.1, -1, [1677721, -214748366, 214748364, -1, -2, 0]),
        ("clip", -4, 2**24 + 3, [2**24 + 1, -4, 2**24 + 3, -3, -4, 15]),
    ],
)
@pytest.mark.emulated
def test_int32_is_exact_and_saturates(name, alpha, beta, expected, target):
    x = np.tile(np.array([2**24 + 1, -(2**31), 2**31 - 1, -3, -5, 15], np.int32), 50)
    for result in each_implementation(x, name, alpha=alpha, beta=beta):
        assert result.tolist() == expected * 50


def test_int64_relu_is_exact():
    assert nbdnn.elementwise([2**62 + 1, -5], "relu").tolist() == [2**62 + 1, 0]


@pytest.mark.parametrize("dtype", ["int8", "int32", "float32"])
def test_every_length_and_alignment(dtype, target):
    for size in (*range(0, 140, 3), 257, 1031, 300_001):
        for shift in (0, 1, 7):
            x, room = every_value(dtype, size) - 100, np.full(size + 80, 77, dtype)
            nbdnn.elementwise(x, "relu", alpha=-1, out=room[shift : shift + size])
            assert np.array_equal(room[shift : shift + size], narrowed(abs(x.astype(float)), dtype))
            assert (room[:shift] == 77).all() and (room[shift + size :] == 77).all()
