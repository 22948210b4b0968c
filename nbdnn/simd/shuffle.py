"""The verbs that move elements between the lanes of a tile."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from llvmlite import ir

from nbdnn.simd import tile
from nbdnn.simd.index import least
from nbdnn.simd.lowering import lowering
from nbdnn.simd.shape import Shape
from nbdnn.simd.values import (
    I1,
    I64,
    Pointer,
    Scalar,
    Tile,
    builder,
    emit_shuffle,
)
from nbdnn.simd.verb import verb


def _emit_unzip(registers: Sequence[ir.Value]) -> tuple[list[ir.Value], list[ir.Value]]:
    """The even and the odd elements of an even number of registers."""
    lanes = registers[0].type.count
    pairs = list(zip(registers[::2], registers[1::2]))
    even, odd = ([emit_shuffle(*p, range(first, 2 * lanes, 2)) for p in pairs] for first in (0, 1))
    return even, odd


def _emit_pick(registers: Sequence[ir.Value], elements: Sequence[int]) -> ir.Value:
    """A register of the given elements, which are numbered through all of `registers`."""
    lanes = len(elements)
    result = registers[0]
    for index, register in enumerate(registers):
        taken = [lanes + e % lanes if e // lanes == index else i for i, e in enumerate(elements)]
        result = lowering().pick(result, register, taken)
    return result


@verb
def consecutive(vector: Shape, words: Pointer, count: Scalar) -> Scalar:
    """How many of the first `count` words go up by one each. It may read a whole vector of them."""
    first = tile.load(vector, words) - Tile.of_lanes(vector.dtype, range(vector.lanes))
    breaks = builder().bitcast(first.compare("!=", words[0]).registers[0], ir.IntType(vector.lanes))
    return least(count, Scalar(builder().cttz(builder().zext(breaks, I64), I1(0))))


def as_words(parts: Sequence[Tile]) -> Tile:
    """A vector of 32-bit words, with a byte from each of up to four vectors and then zeros."""
    words = lowering().as_words([part.registers[0] for part in parts])
    return Tile(replace(parts[0].shape, dtype=np.dtype(np.int32)), [words])


def picked(row: Tile, elements: Sequence[int]) -> Tile:
    """A row of the given elements of another. The one just past its end is zero."""
    lanes, registers = row.shape.lanes, [*row.registers, row.registers[0].type(None)]
    starts = range(0, len(elements), lanes)
    return Tile.of_rows(
        row.shape, [[_emit_pick(registers, elements[i : i + lanes]) for i in starts]]
    )


@verb
def unfold(acc: Tile) -> Tile:
    """Add up the lanes that hold parts of one sum."""
    while acc.shape.fold > 1:
        shape = replace(acc.shape, fold=acc.shape.fold // 2)
        filler = [acc.registers[0].type(None)] * (shape.vectors % 2)
        even, odd = zip(*(_emit_unzip([*acc.row(row), *filler]) for row in range(shape.rows)))
        acc = Tile.of_rows(shape, even) + Tile.of_rows(shape, odd)
    return acc


def split(whole: Tile, width: int) -> list[Tile]:
    """Tiles of `width` columns each, left to right. It divides a vector, or is divided by one."""
    shape, lanes = whole.shape, min(width, whole.shape.lanes)
    starts = range(0, shape.lanes, lanes)
    rows = [
        [emit_shuffle(r, r, range(s, s + lanes)) for r in whole.row(row) for s in starts]
        for row in range(shape.rows)
    ]
    part, step = replace(shape, lanes=lanes), width // lanes
    return [
        Tile.of_rows(part, [r[v : v + step] for r in rows]) for v in range(0, len(rows[0]), step)
    ]


def permute(source: Tile, numbers: Tile) -> Tile:
    """Each vector with its lanes picked by integers as wide as its elements."""
    floats = source.cast("bitcast", np.dtype(f"f{source.shape.dtype.itemsize}"))
    return floats.map(lowering().permute, numbers).cast("bitcast", source.shape.dtype)


def look_up(table: Tile, codes: Tile) -> Tile:
    """The byte at each code, of a table of 256."""
    return codes.map(partial(lowering().look_up, table.registers))


@verb
def transpose(square: Tile) -> Tile:
    """Exchange the rows and lanes of a tile that has one vector in each row."""
    lanes = square.shape.lanes
    part = min(lanes, lowering().part_bytes // square.shape.dtype.itemsize)
    rows = list(square.registers)

    def exchange(distance: int, low: list[int], high: list[int]) -> None:
        for row in range(lanes):
            if not row & distance:
                pair = rows[row], rows[row + distance]
                rows[row], rows[row + distance] = (emit_shuffle(*pair, m) for m in (low, high))

    zipped = [i // part * part + i % part // 2 + i % 2 * lanes for i in range(lanes)]
    for stage in range(1, part.bit_length()):
        exchange(part >> stage, zipped, [lane + part // 2 for lane in zipped])
    even_parts = [i // part * 2 * part + i % part for i in range(lanes)]
    for stage in range((lanes // part).bit_length() - 1):
        exchange(part << stage, even_parts, [lane + part for lane in even_parts])
    return Tile(square.shape, rows)


def _emit_deinterleave(records: Sequence[ir.Value]) -> list[ir.Value]:
    count, lanes = len(records), records[0].type.count
    if count % 2:
        return [_emit_pick(records, range(field, count * lanes, count)) for field in range(count)]
    even, odd = map(_emit_deinterleave, _emit_unzip(records))
    return [field for pair in zip(even, odd) for field in pair]


def _emit_interleave(fields: Sequence[ir.Value]) -> list[ir.Value]:
    count, lanes = len(fields), fields[0].type.count
    if count % 2:
        order = [i % count * lanes + i // count for i in range(count * lanes)]
        return [_emit_pick(fields, order[i : i + lanes]) for i in range(0, count * lanes, lanes)]
    pairs = zip(_emit_interleave(fields[::2]), _emit_interleave(fields[1::2]))
    zipped = [i // 2 + i % 2 * lanes for i in range(2 * lanes)]
    return [
        emit_shuffle(*pair, half) for pair in pairs for half in (zipped[:lanes], zipped[lanes:])
    ]


@verb
def deinterleave(records: Tile) -> Tile:
    """Read one row as `lanes` records, and give each of their fields a row."""
    return Tile.of_rows(records.shape, [[field] for field in _emit_deinterleave(records.registers)])


@verb
def interleave(fields: Tile) -> Tile:
    """The inverse of `deinterleave`."""
    return Tile.of_rows(fields.shape, [_emit_interleave(fields.registers)])
