"""Cuts a reorder into boxes within which both layouts are plain strided loops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from math import gcd, lcm
from typing import NamedTuple

from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.window import round_up


class Loop(NamedTuple):
    size: int
    src: int
    dst: int


class Box(NamedTuple):
    src: int
    dst: int
    loops: tuple[Loop, ...]


def copied_boxes(src: MemoryDesc, dst: MemoryDesc) -> Iterator[Box]:
    """Boxes that hold each logical element once."""
    return _boxes(src, dst, [(0, size) for size in dst.shape])


def padding_boxes(dst: MemoryDesc) -> Iterator[Box]:
    """Boxes that hold each element of `dst`'s zero padding once."""
    sizes, padded = dst.shape, dst.padded_shape
    for axis in range(len(sizes)):
        if sizes[axis] < padded[axis]:
            ranges = [(0, size) for size in (*sizes[:axis], *padded[axis:])]
            ranges[axis] = sizes[axis], padded[axis]
            yield from _boxes(dst, dst, ranges)


def _boxes(src: MemoryDesc, dst: MemoryDesc, ranges: list[tuple[int, int]]) -> Iterator[Box]:
    per_axis = [list(_axis_boxes(src, dst, axis, *span)) for axis, span in enumerate(ranges)]
    for parts in product(*per_axis):
        yield _simplified(
            src.offset + sum(part.src for part in parts),
            dst.offset + sum(part.dst for part in parts),
            [loop for part in parts for loop in part.loops],
        )


def _axis_boxes(
    src: MemoryDesc, dst: MemoryDesc, axis: int, start: int, stop: int
) -> Iterator[Box]:
    # Digits whose place values divide one another are loops in both layouts. Where they do not,
    # as from blocks of 3 to blocks of 4, one digit is irregular and each of its values is a box.
    wanted = sorted({place for desc in (src, dst) for place, _ in desc.digits(axis)})
    places: list[int] = []
    while wanted and gcd(*wanted) == wanted[0]:
        places.append(wanted.pop(0))
    irregular = gcd(*wanted)
    if wanted:
        places = sorted({*places, irregular, lcm(*wanted)})

    def offsets(index: int) -> tuple[int, int]:
        return src.axis_offset(axis, index), dst.axis_offset(axis, index)

    for first, sizes in _cover(start, stop, places):
        digits = dict(zip(places, sizes))
        values = range(digits.pop(irregular, 1))
        loops = tuple(Loop(size, *offsets(place)) for place, size in digits.items())
        yield from (Box(*offsets(first + value * irregular), loops) for value in values)


def _cover(start: int, stop: int, places: Sequence[int]) -> Iterator[tuple[int, list[int]]]:
    """Cut a range into a first index and a count for each digit, the lower digits being whole."""
    if start >= stop:
        return
    *lower, top = places
    first, last = min(round_up(start, top), stop), stop // top * top
    if first < last:
        whole = [above // place for place, above in zip(lower, places[1:])]
        yield first, [*whole, (last - first) // top]
    yield from _cover(start, first, lower)
    yield from _cover(max(first, last), stop, lower)


def _simplified(src: int, dst: int, loops: list[Loop]) -> Box:
    """The box with its loops run forward where they can, merged, and innermost in dst first."""
    forward = []
    for loop in loops:
        if loop.dst == -1 or (loop.src < 0 and loop.dst != 1):
            src, dst = src + (loop.size - 1) * loop.src, dst + (loop.size - 1) * loop.dst
            loop = Loop(loop.size, -loop.src, -loop.dst)
        if loop.size > 1:
            forward.append(loop)
    merged: list[Loop] = []
    for loop in sorted(forward, key=lambda loop: abs(loop.dst)):
        inner = merged[-1] if merged else None
        if inner and (loop.src, loop.dst) == (inner.size * inner.src, inner.size * inner.dst):
            merged[-1] = inner._replace(size=inner.size * loop.size)
        else:
            merged.append(loop)
    return Box(src, dst, tuple(merged))
