"""Tags, aliases and the places that descriptors give to elements."""

import numpy as np
import pytest

from nbdnn import MemoryDesc, Tensor
from tests.support.offsets import offsets

ALIASES = """
    ncw=abc nwc=acb nchw=abcd nhwc=acdb chwn=bcda ncdhw=abcde ndhwc=acdeb nChw16c=aBcd16b
    nChw8c=aBcd8b nCw4c=aBc4b nCdhw16c=aBcde16b NChw16n16c=ABcd16a16b oihw=abcd ohwi=acdb iohw=bacd
    hwio=cdba dhwio=cdeba goihw=abcde hwigo=decab OIhw16i16o=ABcd16b16a Ohwi16o=Acdb16a
    OIhw4i16o4i=ABcd4b16a4b OIhw8i16o2i=ABcd8b16a2b gOIhw16i16o=aBCde16c16b Goihw16g=Abcde16a
    gOIhw4i16o4i=aBCde4c16b4c abx=abcd axb=acdeb aBx16b=aBc16b
"""


def places(desc):
    along = ([desc.axis_offset(axis, i) for i in range(n)] for axis, n in enumerate(desc.shape))
    return desc.offset + sum(np.ix_(*along))


@pytest.mark.parametrize("entry", ALIASES.split())
def test_aliases(entry):
    alias, tag = entry.split("=")
    shape = (19, 21, 18, 2, 3)[: max(map(ord, tag.lower())) - ord("a") + 1]
    desc = MemoryDesc(shape, "f32", alias)
    expected, size = offsets(shape, tag)
    assert (desc.layout, desc.size, desc.nbytes) == (tag, size, 4 * size)
    assert np.array_equal(places(desc), expected)


def test_offsets_in_closed_form():
    shape = 19, 35, 2, 3
    a, b, y, x = np.indices(shape)
    formulas = {
        "aBcd16b": a * 288 + b // 16 * 96 + y * 48 + x * 16 + b % 16,
        "ABcd4b16a4b": 256 * (a // 16 * 18 + b // 16 * 6 + y * 3 + x)
        + (b % 16 // 4 * 64 + a % 16 * 4 + b % 4),
    }
    for tag, expected in formulas.items():
        assert np.array_equal(places(MemoryDesc(shape, "f32", tag)), expected)
        assert np.array_equal(offsets(shape, tag)[0], expected)


@pytest.mark.parametrize("tag", ["abc", "abcc", "aBcd", "abcd16b", "aBcd0b", "nChw16", "", "n h"])
def test_bad_tags(tag):
    with pytest.raises(ValueError, match=f"layout '{tag}'"):
        MemoryDesc((2, 3, 4, 5), "f32", tag)


@pytest.mark.parametrize(
    ("arguments", "kind", "name"),
    [
        (((2, -1), "f32"), ValueError, "shape"),
        (((2, 1.5), "f32"), TypeError, "shape"),
        (((2, 3), "f33"), TypeError, "dtype"),
        (((2, 3), "f32", (1,)), ValueError, "layout"),
    ],
)
def test_bad_arguments(arguments, kind, name):
    with pytest.raises(kind, match=name):
        MemoryDesc(*arguments)


def test_permute_moves_axes_and_no_data():
    desc = MemoryDesc((19, 35, 2, 3), "f32", "OIhw16i16o")
    assert desc.permute((1, 0, 2, 3)) == MemoryDesc((35, 19, 2, 3), "f32", "IOhw16o16i")
    assert np.array_equal(places(desc.permute((1, 2, 3, 0))), places(desc).transpose(3, 0, 1, 2))
    with pytest.raises(ValueError, match="positions"):
        desc.permute((0, 0, 1, 2))


def test_descriptors_with_the_same_places_are_equal():
    layouts = "nchw", "nhwc", (20, 999, 5, 1)
    assert len({MemoryDesc((2, 1, 4, 5), np.float32, layout) for layout in layouts}) == 1
    assert len({MemoryDesc((2, 3, 4, 5), np.float32, layout) for layout in layouts}) == 3


def test_no_buffer_has_the_layout_any():
    desc = MemoryDesc((2, 3), "f32")
    assert desc.is_any and desc.layout == "any" and desc != desc.with_layout((0, 0))
    with pytest.raises(ValueError, match="no buffer"):
        Tensor(desc)
