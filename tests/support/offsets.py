"""Where a tag puts each element, worked out by reshaping. Imports nothing from nbdnn."""

import re
from math import prod

import numpy as np


def offsets(shape, tag):
    """Each logical element's offset, and the buffer's size. `tag` uses a, b, c, … and x."""
    letters = "abcdefgh"[: len(shape)]
    outer = re.match("[a-zA-Z]*", tag)[0].lower()
    outer = outer.replace("x", letters[len(outer) - 1 :])
    blocks = [(letter, int(size)) for size, letter in re.findall(r"(\d+)([a-z])", tag)]
    block = {axis: prod(size for letter, size in blocks if letter == axis) for axis in letters}
    count = {axis: -(-size // block[axis]) for axis, size in zip(letters, shape)}
    names, sizes = zip(*[(axis, count[axis]) for axis in outer], *blocks)
    buffer = np.arange(prod(sizes)).reshape(sizes)
    logical = buffer.transpose(np.argsort(names, kind="stable"))
    padded = logical.reshape([count[axis] * block[axis] for axis in letters])
    return padded[tuple(map(slice, shape))], buffer.size


def laid_out(array, tag, padding=0):
    """The flat buffer that holds `array` in the layout `tag`."""
    places, size = offsets(array.shape, tag)
    buffer = np.full(size, padding, array.dtype)
    buffer[places] = array
    return buffer


def read_back(buffer, shape, tag):
    """The logical array in `buffer`, whose padding must be all zero bits."""
    array = buffer[offsets(shape, tag)[0]]
    assert laid_out(array, tag).tobytes() == buffer.tobytes(), "padding is not zero"
    return array
