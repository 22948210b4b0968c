"""Reorders that convert, scale and add."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbdnn
from nbdnn import MemoryDesc, Tensor, post
from nbdnn.layouts.dtypes import numpy_type
from tests.support.offsets import laid_out
from tests.support.oracle import random
from tests.support.quantised import drawn, narrowed

NARROW = ["f16", "bf16", "f8_e5m2", "f8_e4m3", "f4_e2m1"]
TAGS = ["abcd", "acdb", "aBcd16b", "aBcd4b", "acdB4b", "ABcd4b16a4b"]


def converted(values, dtype):
    return np.asarray(nbdnn.reorder(values, dtype=dtype))


def every_code(name):
    dtype = numpy_type(name)
    return (
        np.arange(16 if name.startswith("f4") else 256**dtype.itemsize)
        .astype(f"u{dtype.itemsize}")
        .view(dtype)
    )


@pytest.mark.parametrize("name", NARROW)
@pytest.mark.emulated
def test_every_code_widens_exactly(name, target):
    codes = every_code(name)
    with np.errstate(invalid="ignore"):
        assert np.array_equal(converted(codes, "f32"), codes.astype(np.float32), equal_nan=True)


@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("name", [*NARROW, "f4_e3m0"])
@pytest.mark.emulated
def test_narrowing_rounds_once_and_to_the_even_code(name, source, target):
    values = converted(every_code(name), source)
    ladder = values[: len(values) // 2][np.isfinite(values[: len(values) // 2])]
    ties = ladder[:-1] + np.diff(ladder) / 2
    even = np.where(np.arange(len(ties)) % 2, ladder[1:], ladder[:-1])
    cases = (
        (ties, even),
        (np.nextafter(ties, 0), ladder[:-1]),
        (np.nextafter(ties, np.inf), ladder[1:]),
    )
    for given_values, expected in cases:
        for sign in (1, -1):
            assert np.array_equal(
                converted(converted(sign * given_values, name), source), sign * expected
            )


@pytest.mark.parametrize(
    ("name", "kept", "lost", "expected"),
    [
        ("f16", 65519, 65520, [65504, np.inf, -np.inf, np.nan]),
        ("f8_e5m2", 61439, 61440, [57344, np.inf, -np.inf, np.nan]),
        ("f8_e4m3", 464, 465, [448, np.nan, np.nan, np.nan]),
        ("f4_e2m1", 6.9, 100, [6, 6, -6, 6]),
        ("f4_e3m0", 23, 100, [16, 16, -16, 16]),
        ("s8", 126.5, 127.5, [126, 127, -128, 0]),
        ("u8", 254.5, 3e9, [254, 255, 0, 0]),
        ("u16", 65534.5, 3e9, [65534, 65535, 0, 0]),
        ("s32", 2**31 - 128, 2**31, [2**31 - 128, 2**31 - 1, -(2**31), 0]),
        ("u32", 2**31, 2**32, [2**31, 2**32 - 1, 0, 0]),
    ],
)
@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.emulated
def test_overflow_and_nan(name, kept, lost, expected, source, target):
    values = np.tile(np.array([kept, lost, -np.inf, np.nan], source), 70)
    for result in (converted(values, name), nbdnn.reorder(values, dtype=name, scales={"src": 1})):
        assert np.array_equal(converted(result, "f64"), expected * 70, equal_nan=True)


def test_integers_keep_what_the_new_type_can_hold():
    values = np.array([2**24 + 1, -(2**40), 2**62 + 1, -1])
    assert converted(values, "s32").tolist() == [2**24 + 1, -(2**31), 2**31 - 1, -1]
    assert converted(values, "u64").tolist() == [2**24 + 1, 0, 2**62 + 1, 0]
    assert converted(np.array([2**64 - 1], np.uint64), "s64").tolist() == [2**63 - 1]
    # Through float32 this would become a tie, and then round down.
    assert converted(np.array([2**25 + 2**17 + 1], np.int32), "bf16").astype(float) == 2**25 + 2**18
    ties = np.array([2**60 + 2**52 + 1, -(2**60) - 2**52 - 1, 2**60 + 2**52, -3])
    assert converted(ties, "bf16").astype(float).tolist() == [
        2**60 + 2**53,
        -(2**60) - 2**53,
        2**60,
        -3,
    ]


def test_out_gives_the_layout_and_type():
    x, out = random(2, 3, 4, 5) * 9, Tensor(MemoryDesc((2, 3, 4, 5), "s8", "nhwc"))
    for layout in (None, "nhwc"):
        assert np.array_equal(nbdnn.reorder(x, layout, out=out), np.rint(x))


@given(
    shape=st.tuples(*[st.sampled_from([1, 2, 3, 5, 17])] * 4),
    tags=st.tuples(st.sampled_from(TAGS), st.sampled_from(TAGS)),
    types=st.sampled_from(
        [
            ("float32", "int8"),
            ("uint8", "float32"),
            ("float32", ml_dtypes.bfloat16),
            ("int8", "int8"),
        ]
    ),
)
def test_between_any_layouts(shape, tags, types):
    values = drawn(shape, types[0], 0, scale=90)
    source = Tensor(MemoryDesc(shape, types[0], tags[0]), laid_out(values, tags[0]))
    out = Tensor(MemoryDesc(shape, types[1], tags[1]))
    out.buffer[...] = 77
    nbdnn.reorder(source, out.desc, out=out)
    assert out.buffer.tobytes() == laid_out(narrowed(values, types[1]), tags[1]).tobytes()


@pytest.mark.parametrize("tag", ["abcd", "acdb", "aBcd4b"])
@pytest.mark.parametrize("sizes", [(1, 1, 1, 1), (3, 1, 1, 1), (1, 17, 1, 1), (3, 17, 1, 1)])
def test_scales_zero_points_and_sum(sizes, tag):
    x, old = drawn((3, 17, 4, 5), "uint8", 0), drawn((3, 17, 4, 5), "int8", 1)
    scale, zero = 1 + abs(random(*sizes)), drawn(sizes, "uint8", 2)
    out = nbdnn.reorder(old, tag)
    nbdnn.reorder(
        x,
        out.desc,
        scales={"src": scale, "dst": 3},
        zero_points={"src": zero, "dst": -4},
        post_ops=[post.Sum(0.5)],
        out=out,
    )
    expected = ((x.astype("f") - zero) * scale + old.astype("f") / 2) / np.float32(3) - 4
    assert out.buffer.tobytes() == laid_out(narrowed(expected, "int8"), tag).tobytes()


def test_a_huge_scale_leaves_padding_clean():
    blocked = nbdnn.reorder(random(1, 17, 9, 5), "nChw16c")
    result = nbdnn.reorder(blocked, "nChw4c", scales={"src": 4.29e9})
    expected = np.asarray(blocked) * np.float32(4.29e9)
    assert result.buffer.tobytes() == laid_out(expected, "aBcd4b").tobytes()


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        (
            {"scales": {"dst": [1, 2, 3]}},
            ValueError,
            r"has shape \(3,\), which does not broadcast to \(3, 3\)",
        ),
        ({"zero_points": {"dst": -1}, "dtype": "u8"}, ValueError, "0 to 255"),
        ({"post_ops": ["relu"]}, ValueError, "only Sum"),
        ({"post_ops": [post.Sum()]}, ValueError, "out is None"),
        ({"layout": MemoryDesc((3, 3), "f32", "ab"), "dtype": "s8"}, TypeError, "dtype is 's8'"),
    ],
)
def test_errors(keywords, error, message):
    with pytest.raises(error, match=message):
        nbdnn.reorder(random(3, 3), **keywords)
