"""Reorder, bit for bit against independent offsets, between guard pages."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbdnn import MemoryDesc, Tensor, available_targets, reorder, use_target
from tests.support.guards import SIDES, guarded
from tests.support.offsets import laid_out
from tests.support.oracle import random


def check(shape, src_tag, dst_tag, dtype="uint32"):
    array = np.random.default_rng(0).integers(1, np.iinfo(dtype).max, shape, dtype)
    expected, src = laid_out(array, dst_tag), laid_out(array, src_tag)
    for side in SIDES:
        source = Tensor(MemoryDesc(shape, dtype, src_tag), guarded(src, side, writable=False))
        out = Tensor(MemoryDesc(shape, dtype, dst_tag), guarded(np.full_like(expected, 7), side))
        assert reorder(source, dst_tag, out=out) is out
        assert np.array_equal(out.buffer, expected)


@pytest.mark.parametrize("tags", list(permutations(["abx", "axb", "aBx16b", "aBx4b"], 2)), ids=str)
@pytest.mark.emulated
def test_data_layouts_at_block_edges(tags, target):
    for channels in (1, 3, 4, 15, 16, 17, 33):
        check((2, channels, 9, 5), *tags)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64"])
@pytest.mark.emulated
def test_weights_in_each_element_size(dtype):
    check((19, 35, 3, 3), "abx", "ABx4b16a4b", dtype)
    check((19, 35, 3, 3), "xba", "abx", dtype)


@pytest.mark.parametrize("tags", [("abx", "axb"), ("axb", "abx"), ("axb", "aBx16b")], ids=str)
def test_tensors_large_enough_to_stream(tags):
    check((1, 64, 256, 256), *tags)


@pytest.mark.parametrize("channels", [1, 9, 13, 35])
@pytest.mark.parametrize("src_tag", ["abx", "axb"])
def test_channels_are_padded_to_a_word(channels, src_tag):
    check((2, channels, 5, 7), src_tag, f"axB{channels + -channels % 4}b", "uint8")


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
@pytest.mark.parametrize("step", [2, 3, 7])
@pytest.mark.emulated
def test_gaps_in_out_are_left_alone(step, dtype):
    src = np.arange(1, 112, dtype=dtype).reshape(3, 37)
    expected = np.full((3, 36 * step + 1), 200, dtype)
    whole = guarded(expected.ravel(), "end").reshape(expected.shape)
    expected[:, ::step] = src
    reorder(src, out=whole[:, ::step])
    assert np.array_equal(whole, expected)


def test_streaming_to_an_unaligned_array():
    src = random(1, 64, 256, 256)
    out = np.empty(src.size + 1, src.dtype)[1:].reshape(1, 256, 256, 64).transpose(0, 3, 1, 2)
    reorder(src, "nhwc", out=out)
    assert np.array_equal(out, src)


@st.composite
def reorders(draw):
    shape = tuple(draw(st.lists(st.integers(1, 19), min_size=1, max_size=4)))
    letters = "abcd"[: len(shape)]
    block = st.tuples(st.sampled_from([1, 2, 3, 4, 8]), st.sampled_from(letters))

    def tag():
        blocks = draw(st.lists(block, max_size=3))
        blocked = {letter for _, letter in blocks}
        outer = (a.upper() if a in blocked else a for a in draw(st.permutations(letters)))
        return "".join([*outer, *(f"{size}{letter}" for size, letter in blocks)])

    return shape, tag(), tag()


@settings(max_examples=200)
@given(reorders())
def test_drawn_layouts(case):
    check(*case)


@pytest.mark.slow
@settings(max_examples=1000)
@given(case=reorders(), dtype=st.sampled_from(["uint8", "uint16", "uint32", "uint64"]))
@pytest.mark.parametrize("name", available_targets())
def test_drawn_layouts_and_types(name, case, dtype):
    with use_target(name):
        check(*case, dtype)


def test_views_as_src():
    x = random(3, 6, 5, 8)
    for view in (np.flip(x), x[:, ::2, 1:, ::-3], np.broadcast_to(x[:, :1], x.shape), x[:0]):
        assert np.array_equal(reorder(view, "nChw4c").buffer, laid_out(view, "aBcd4b"))


def test_out_may_be_the_memory_of_src():
    x = random(40, 40)
    expected = x.copy()
    reorder(x, "ba", out=x.T)
    assert np.array_equal(x.T, expected)


@pytest.mark.parametrize(
    ("layout", "out", "message"),
    [
        ("any", None, "concrete"),
        ((1, 1), None, "overlap"),
        (MemoryDesc((3, 2), "f32", "ab"), None, "shape"),
        ("ba", np.zeros((2, 3), "f4"), "out is"),
        ("ab", np.broadcast_to(np.zeros((2, 3), "f4"), (2, 3)), "read-only"),
    ],
)
def test_refusals(layout, out, message):
    with pytest.raises(ValueError, match=message):
        reorder(random(2, 3), layout, out=out)
