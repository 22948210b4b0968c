"""The kernel side of `line.py`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nbdnn.conv.parts.boxes_kernel import Range, locate
from nbdnn.conv.parts.product import piece_steps
from nbdnn.conv.sliding.line import CoverPlan, CoverSpec, Line
from nbdnn.layouts.dtypes import numpy_type
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.simd import tile
from nbdnn.simd.index import bit_range, ceil_divide, divide, emit_has_bit, least, pinned
from nbdnn.simd.values import WORD, Pointer, Scalar, Tile
from nbdnn.simd.verb import verb

Strided = tuple[Pointer, Any]
UNBOUNDED = 1 << 62
_SPAN = (int, int)


def sweep_entry(sweep: Any, plan: type, line: Line, src: np.dtype, dst: np.dtype) -> Entry:
    data = line.acc.dtype
    arguments = (
        plan,
        int,
        _SPAN,
        (_SPAN,) * 4,
        _SPAN,
        data,
        src,
        numpy_type(line.dot.weights) if line.dot else data,
        dst,
        WORD,
    )
    return Entry(sweep, arguments, variants=line.acc.rows)


def emit_columns(
    line: Line,
    taps: int,
    acc: Tile,
    inputs: Strided,
    valid: Scalar,
    emit_column: Callable[[Tile, Pointer, dict[int, int]], Tile],
) -> Tile:
    """Update `acc` for each input of a stretch whose bit in `valid` says that it is no padding.

    `emit_column` also gets the input's place, and the tap by which each output reads it.
    """
    uses: dict[int, dict[int, int]] = {}
    for tap in range(taps):
        for output in range(line.acc.rows):
            uses.setdefault(output * line.stride + tap, {})[output] = tap
    (place, pitch), previous, valid = inputs, 0, pinned(valid)
    for column in sorted(uses):
        place, previous = pinned(place + pitch * (column - previous)), column
        emit = partial(emit_column, acc, place, uses[column])
        acc = tile.update_if(emit_has_bit(valid, column), acc, emit)
    return acc


def _slide(
    line: Line, taps: int, emit_tap: Callable[..., Tile], emit_input: Callable[..., Tile]
) -> Any:
    @verb
    def slide(acc: Tile, inputs: Strided, valid: Scalar, weights: Strided, context: Any) -> Tile:
        """Add one stretch of taps."""
        held = [emit_tap(weights[0] + weights[1] * tap, context) for tap in range(taps)]

        def emit_column(acc: Tile, place: Pointer, uses: dict[int, int]) -> Tile:
            value, sums = emit_input(place, context), [*map(acc.one_row, range(line.acc.rows))]
            for output, tap in uses.items():
                sums[output] = tile.dot_add(line.dot, value, held[tap], sums[output])
            return Tile.of_rows(acc.shape, [total.registers for total in sums])

        return emit_columns(line, taps, acc, inputs, valid, emit_column)

    return slide


def line_functions(
    line: Line, emit_tap: Callable[..., Tile], emit_input: Callable[..., Tile]
) -> tuple[Any, Any, Any]:
    """Functions that start a tile's sums, add one line of taps to them, and finish them.

    The sums so far are the registers and a count of stretches; the rest lies in `pieces`.
    """
    shape, taps, more_taps, in_pieces = line.acc, line.taps, line.more_taps, line.in_pieces
    whole, last = (_slide(line, n, emit_tap, emit_input) for n in (taps, line.last_taps))
    has_last, piece_stretches = line.last_taps > 0, piece_steps(shape.dtype) // taps - 1

    @njit
    def start(pieces: Pointer) -> Any:
        if in_pieces:
            tile.store(tile.zeros(shape), pieces)
        return tile.zeros(shape), taps * 0

    @njit
    def add_line(
        sums: Any,
        inputs: Strided,
        valid: Range,
        weights: Strided,
        kernel: int,
        context: Any,
        pieces: Pointer,
    ) -> Any:
        acc, stretches = sums
        (place, pitch), (first, stop), (weight, step) = inputs, valid, weights
        while True:
            acc = whole(acc, (place, pitch), bit_range(first, stop), (weight, step), context)
            place, weight = place + taps * pitch, weight + taps * step
            first, stop, kernel = first - taps, stop - taps, kernel - taps
            stretches += 1 + has_last
            if in_pieces and stretches >= piece_stretches:
                tile.store(acc + tile.load(shape, pieces), pieces)
                acc, stretches = tile.zeros(shape), 0
            if not more_taps or kernel < taps:
                break
        return last(acc, (place, pitch), bit_range(first, stop), (weight, step), context), stretches

    @njit
    def finish(sums: Any, pieces: Pointer) -> Any:
        return sums[0] + tile.load(shape, pieces) if in_pieces else sums[0]

    return start, add_line, finish


@njit
def cover(
    plan: CoverPlan,
    item: int,
    scratch: Pointer,
    src: Pointer,
    weights: Pointer,
    dst: Pointer,
    table: Pointer,
) -> None:
    """Cut each phase of a box's sliding axis into tiles as even as can be."""
    box, units = locate(plan.grid, item)
    start, stop = box[2] if plan.along_height else box[3]
    for first in range(start, least(start + plan.phases, stop)):
        outputs = ceil_divide(stop - first, plan.phases)
        live, longer = divide(outputs, ceil_divide(outputs, plan.rows))
        middle = first + longer * (live + 1) * plan.phases
        if longer:
            plan.sweep(live + 1, (first, middle), box, units, scratch, src, weights, dst, table)
        plan.sweep(live, (middle, stop), box, units, scratch, src, weights, dst, table)


def cover_kernel(spec: CoverSpec) -> Entry:
    return Entry(cover, (CoverPlan, int, *[WORD] * 5))
