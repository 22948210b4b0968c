"""The one way from a kernel's values to dst: through the chain of `chain.py`, and then stored.

Each verb takes the chain's table and the tile's first channel, and addresses dst as `tile.store`
does. They differ in how channels lie in the tile.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from nbdnn.eltwise.activations import FORMULAS
from nbdnn.eltwise.chain import EpilogueSpec, Op, Operand
from nbdnn.runtime.memory import LINE_BYTES
from nbdnn.simd import tile
from nbdnn.simd.conversion import emit_conversion
from nbdnn.simd.index import distance, pointer_at
from nbdnn.simd.lanewise import at_least, at_most, is_nan, where
from nbdnn.simd.shape import Shape
from nbdnn.simd.values import Pointer, Scalar, Tile
from nbdnn.simd.verb import verb

ChannelLoader = Callable[[Shape, Pointer], Tile]


def _comparison(relation: str, value: Tile, other: Tile) -> Tile:
    return where(value.compare(relation, other), Tile.full(value.shape, 1), 0)


# Each takes the value so far, then its link's operands, and then its numbers.
COMBINATIONS: dict[str, Callable[..., Tile]] = {
    "add": operator.add,
    "sub": operator.sub,
    "compensate": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "min": lambda value, y: where(is_nan(y), y, at_most(value, y)),
    "max": lambda value, y: where(is_nan(y), y, at_least(value, y)),
    **{
        name: partial(_comparison, relation)
        for name, relation in zip(
            ("eq", "ne", "lt", "le", "gt", "ge"), ("==", "!=", "<", "<=", ">", ">=")
        )
    },
    "select": lambda value, y, condition: where(condition.compare("!=", 0), value, y),
    "zeros": lambda value: value.filled(0),
    "prelu": lambda value, slope: where(value < 0, value * slope, value),
    "sum": lambda value, old, scale, zero: tile.multiply_add(old - zero, scale, value),
}


def _start(table: Pointer, slot: int, dtype: np.dtype) -> Pointer:
    return pointer_at(table.constant(slot), dtype)


def _beside(spec: EpilogueSpec, table: Pointer, operand: Operand, place: Pointer) -> Pointer:
    """An operand's element for a place in dst."""
    return _start(table, operand.slot, operand.dtype) + distance(_start(table, 0, spec.dst), place)


def _emit_chain(
    spec: EpilogueSpec,
    table: Pointer,
    values: Tile,
    load_channels: Callable[[Shape, Operand], Tile] | None,
    count: tile.Count | None,
    step: Scalar | None = None,
) -> Callable[[int, Pointer], Tile]:
    """Load what all rows share, and return a function that takes one row through the chain."""

    def shape_of(op: Op) -> Shape:
        """Zero points are made up for before the sums leave their own type, so that it is exact."""
        return replace(
            values.shape,
            rows=1,
            fold=1,
            dtype=values.shape.dtype if op.kind == "compensate" else spec.working,
        )

    def load_shared(op: Op, operand: Operand) -> Tile:
        if operand.varies == "by_channel" and load_channels:
            return load_channels(shape_of(op), operand)
        one = replace(shape_of(op), vectors=1, dtype=operand.dtype)
        return tile.convert(
            Tile.full(one, _start(table, operand.slot, operand.dtype).constant(0)), shape_of(op)
        )

    shared = {
        o: load_shared(op, o) for op in spec.ops for o in op.operands if o.varies != "by_element"
    }

    def emit_row(row: int, place: Pointer) -> Tile:
        value = values.one_row(row)
        for op in spec.ops:
            shape = shape_of(op)
            operands = (
                shared[o].one_row(row)
                if o in shared
                else tile.load(shape, _beside(spec, table, o, place), count, step)
                for o in op.operands
            )
            words = (Pointer((table + slot).value, spec.working) for slot in op.numbers)
            numbers = (Tile.full(replace(shape, vectors=1), word.constant(0)) for word in words)
            emit = COMBINATIONS.get(op.kind) or FORMULAS[op.kind]
            value = emit(_widened(value, shape.dtype), *operands, *numbers)
        return _widened(value, spec.working)

    return emit_row


def _widened(value: Tile, dtype: np.dtype) -> Tile:
    """Floats that stand for integer sums fit in 32 bits, which every target converts to quickly."""
    if value.is_float and dtype.kind == "i":
        value = emit_conversion(value, np.dtype(np.int32))
    return emit_conversion(value, dtype)


def _emit_stores(
    spec: EpilogueSpec,
    table: Pointer,
    channel: Scalar,
    sums: Tile,
    load_channels: ChannelLoader,
    dst: tile.Rows,
    count: Scalar | None,
    live: Scalar | None,
    step: Scalar | None,
) -> None:
    def load_operand(shape: Shape, operand: Operand) -> Tile:
        return load_channels(shape, _start(table, operand.slot, operand.dtype) + channel)

    emit_row = _emit_chain(spec, table, sums, load_operand, count, step)
    for row, place in enumerate(tile.each_row(sums.shape, dst)):
        with tile.if_live(row, live):
            tile.store(emit_row(row, place), place, count, None, step)


@verb
def store_channel_lanes(
    spec: EpilogueSpec,
    table: Pointer,
    channel: Scalar,
    sums: Tile,
    dst: tile.Rows,
    count: Scalar | None = None,
    live: Scalar | None = None,
    step: Scalar | None = None,
) -> None:
    """Store a tile whose rows are pixels and whose lanes are channels."""
    _emit_stores(
        spec, table, channel, sums, partial(tile.load, count=count), dst, count, live, step
    )


@verb
def store_channel_rows(
    spec: EpilogueSpec,
    table: Pointer,
    channel: Scalar,
    sums: Tile,
    dst: tile.Rows,
    count: Scalar | None = None,
    live: Scalar | None = None,
) -> None:
    """Store a tile whose rows are channels and whose lanes are pixels."""

    def load_channels(shape: Shape, first: Pointer) -> Tile:
        shape = replace(shape, rows=sums.shape.rows)
        return tile.broadcast(shape, tile.strided(shape, first, 1, live))

    _emit_stores(spec, table, channel, sums, load_channels, dst, count, live, None)


@verb
def store_pixel_lanes(
    spec: EpilogueSpec,
    table: Pointer,
    channel: Scalar,
    sums: Tile,
    pattern: Shape,
    dst: tile.Rows,
    count: Scalar,
    live: Scalar,
) -> None:
    """Store a tile whose lanes all go through the same `pattern.fold` channels, pixel by pixel."""

    def load_channels(shape: Shape, first: Pointer) -> Tile:
        return tile.broadcast(replace(shape, fold=pattern.fold), first)

    _emit_stores(spec, table, channel, sums, load_channels, dst, count, live, None)


@verb
def apply_chain(
    spec: EpilogueSpec, table: Pointer, values: Tile, place: Pointer, count: Scalar | None = None
) -> Tile:
    """What one row would store at `place`, for a kernel that knows no channels."""
    return _emit_chain(spec, table, values, None, count)(0, place)


def emit_operand_prefetches(
    spec: EpilogueSpec, table: Pointer, place: Pointer, columns: int
) -> None:
    """Ask for what a row of `columns` at `place` will read."""
    for operand in spec.elementwise_operands:
        for first in range(0, columns, LINE_BYTES // operand.dtype.itemsize):
            tile.prefetch(_beside(spec, table, operand, place) + first)
