"""The kernel of `plan.py`."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nbdnn.conv.borders_kernel import source
from nbdnn.conv.parts.boxes_kernel import Box, Range, locate
from nbdnn.ndimage.plan import ROWS, FilterPlan, FilterSpec, Margin, Term
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.runtime.memory import LINE_BYTES
from nbdnn.runtime.record_types import Table, view
from nbdnn.simd import tile
from nbdnn.simd.index import bit_range, divide, emit_has_bit, in_range, least, most
from nbdnn.simd.lanewise import where
from nbdnn.simd.shape import F64, Shape
from nbdnn.simd.values import WORD, Pointer, Scalar, Tile
from nbdnn.simd.verb import verb

TERMS, MARGINS, FLOATS = Table(Term), Table(Margin), Table(F64)
# SciPy leaves out the taps whose weights are no larger, so that a NaN under them does no harm.
NEGLIGIBLE = float(np.finfo(F64).eps)


@verb
def add_term(acc: Tile, inputs: Pointer, rows: Scalar, factors: Pointer) -> Tile:
    """acc[r, :] += factors[r] · inputs[:], for each r that is a bit of `rows`."""
    line = replace(acc.shape, rows=1)
    values = tile.load(line, inputs)

    def emit_sum(row: int) -> Tile:
        return acc.one_row(row) + values * tile.broadcast(line, factors + row)

    sums = (
        tile.update_if(emit_has_bit(rows, row), acc.one_row(row), partial(emit_sum, row))
        for row in range(acc.shape.rows)
    )
    return Tile.of_rows(acc.shape, [total.registers for total in sums])


@verb
def narrowed(sums: Tile, like: Shape) -> Tile:
    """As SciPy's C casts do on x86: integers are truncated, and then wrap around."""
    dtype = like.dtype
    if dtype.kind not in "iub":
        return sums
    if dtype == np.uint64:
        sums = where(sums >= 2.0**63, sums - 2.0**64, sums)
    wide = np.dtype(np.int32 if np.can_cast(dtype, np.int32) else np.int64)
    limit = 2.0 ** (8 * wide.itemsize - 1)
    whole = where(abs(sums) < limit, sums, -limit).cast("fptosi", wide)
    return whole.cast("trunc", np.dtype(np.uint8) if dtype.kind == "b" else dtype)


@njit
def list_terms(plan: FilterPlan, weights: Any, terms: Any, factors: Pointer) -> int:
    """Each row of a tile meets its taps in C order. Returns how many terms there are."""
    d, h, w, count = plan.d, plan.h, plan.w, 0
    live = least(ROWS, h.size)
    for kd in range(d.kernel):
        for ih in range(h.kernel + live - 1):
            for kw in range(w.kernel):
                rows = 0
                for row in range(most(0, ih - h.kernel + 1), least(live, ih + 1)):
                    weight = weights[kd * d.weights + (ih - row) * h.weights + kw * w.weights]
                    factors[count * ROWS + row] = weight
                    rows |= (weight > NEGLIGIBLE or weight < -NEGLIGIBLE) << row
                terms[count] = (kd * plan.staged_d + ih * plan.staged_h + kw * plan.cell, rows)
                count += rows != 0
    return count


@njit
def list_margins(plan: FilterPlan, origin: int, inside: Range, length: int, margins: Any) -> int:
    count, pixels = length - inside[1] + inside[0], divide(plan.w.size, plan.cell)[0]
    for index in range(count):
        column = index if index < inside[0] else length - count + index
        pixel = source(plan.mode, pixels, (origin + column) // plan.cell)
        margins[index] = (column, pixel * plan.cell + (origin + column) % plan.cell)
    return count


def _stager(spec: FilterSpec) -> Any:
    line, gathers = replace(spec.acc, rows=1), spec.gathers
    vector, lanes = replace(line, vectors=1), line.lanes
    single = replace(vector, lanes=1)

    @njit
    def stage_rows(
        plan: FilterPlan, image: Pointer, depth: int, rows: Range, columns: Any, staged: Any
    ) -> None:
        """`columns` has a row's first position, its length, its range in src, and its margins."""
        origin, length, (first, stop), margins, margin_count = columns
        plane, step = source(plan.mode, plan.d.size, depth), plan.w.src
        whole = first + (stop - first & -lanes)
        for height in range(rows[0], rows[1]):
            found = source(plan.mode, plan.h.size, height)
            row = image + plane * plan.d.src + found * plan.h.src
            if plane | found < 0:
                for i in range(0, length, lanes):
                    tile.store(tile.full(vector, plan.cval), staged + i)
            elif gathers:
                for i in range(first, stop, lanes):
                    values = tile.load(vector, row + (origin + i) * step, stop - i, step)
                    tile.store(values, staged + i)
            else:
                for i in range(first, whole, lanes):
                    tile.store(tile.load(vector, row + origin + i), staged + i)
                if whole < stop:
                    rest = tile.load(vector, row + origin + whole, stop - whole)
                    tile.store(rest, staged + whole)
            for index in range(margin_count):
                margin = margins[index]
                if plane | found | margin.source < 0:
                    staged[margin.column] = plan.cval
                else:
                    value = tile.load(single, row + margin.source * step)
                    tile.store(value, staged + margin.column)
            # Idle lanes would otherwise multiply leftovers, which is slow if those are subnormal.
            tile.store(tile.zeros(line), staged + length)
            staged += plan.staged_h

    return stage_rows


def _band_summer(spec: FilterSpec) -> Any:
    shape, result, scatters = spec.acc, replace(spec.acc, dtype=spec.dst), spec.scatters
    width, per_line = shape.width, LINE_BYTES // spec.src.itemsize
    prefetched = 0 if spec.gathers else width

    @verb
    def prefetch(ahead: Pointer, pitch: Scalar) -> None:
        for row in tile.strided(shape, ahead, pitch):
            for first in range(0, prefetched, per_line):
                tile.prefetch(row + first)

    @njit
    def sum_band(
        plan: FilterPlan, taps: Any, staged: Pointer, size: Range, dst: Pointer, ahead: Pointer
    ) -> None:
        """One row of tiles. The rows of src at `ahead` are the next to be staged."""
        (terms, factors, count), (live, length) = taps, size
        live_rows = bit_range(0, live)
        for ow in range(0, length, width):
            prefetch(ahead + ow, plan.h.src)
            acc = tile.zeros(shape)
            for i in range(count):
                inputs, rows = staged + ow + terms[i].offset, terms[i].rows & live_rows
                acc = add_term(acc, inputs, rows, factors + i * ROWS)
            values = narrowed(acc, result)
            places = tile.strided(shape, dst + ow * plan.w.dst, plan.h.dst)
            if scatters:
                tile.store(values, places, length - ow, live, plan.w.dst)
            elif ow + width <= length:
                tile.store(values, places, None, live)
            else:
                tile.store(values, places, length - ow, live)

    return sum_band


def filter_kernel(spec: FilterSpec) -> Entry:
    stage_rows, sum_band = _stager(spec), _band_summer(spec)
    width, lanes = spec.acc.width, spec.acc.lanes

    @njit
    def filter_box(
        plan: FilterPlan, box: Box, taps: Any, scratch: Pointer, src: Pointer, dst: Pointer
    ) -> None:
        d, h, w = plan.d, plan.h, plan.w
        d0, d1 = box[1]
        h0, h1 = box[2][0] * ROWS, least(box[2][1] * ROWS, h.size)
        w0, w1 = box[3][0] * width, least(box[3][1] * width, w.size)
        origin, length = w0 - w.pad, w1 - w0 + (w.kernel - 1) * plan.cell
        inside = in_range(origin, 1, length, w.size)
        margins = view(MARGINS, scratch, plan.tables.margins)
        margin_count = list_margins(plan, origin, inside, length, margins)
        columns = origin, length, inside, margins, margin_count
        # Shifted so that the part which comes from src is stored in aligned vectors.
        staged = view(FLOATS, scratch, plan.tables.staged) + (-inside[0] & lanes - 1)
        for od in range(d0, d1):
            for oh in range(h0, h1, ROWS):
                live, band = least(ROWS, h1 - oh), staged + (oh - h0) * plan.staged_h
                # Only what the bands above and in front have not staged.
                kept = (h.kernel - 1) * (oh > h0)
                rows = oh - h.pad + kept, oh - h.pad + h.kernel - 1 + live
                for depth in range(od + (d.kernel - 1) * (od > d0), od + d.kernel):
                    place = band + (depth - d0) * plan.staged_d + kept * plan.staged_h
                    stage_rows(plan, src, depth - d.pad, rows, columns, place)
                ahead = src + (od + d.kernel - 1 - d.pad) * d.src + rows[1] * h.src + w0
                out = dst + od * d.dst + oh * h.dst + w0 * w.dst
                sum_band(plan, taps, band + (od - d0) * plan.staged_d, (live, w1 - w0), out, ahead)

    @njit
    def correlate(
        plan: FilterPlan, item: int, scratch: Pointer, src: Pointer, weights: Pointer, dst: Pointer
    ) -> None:
        terms = view(TERMS, scratch, plan.tables.terms)
        factors = view(FLOATS, scratch, plan.tables.factors)
        if scratch[0] == 0:  # Each thread lists them for its first item.
            scratch[0] = list_terms(plan, weights, terms, factors)
        box = locate(plan.grid, item)[0]
        for n in range(box[0][0], box[0][1]):
            image, result, rest = src, dst, n
            for axis in range(len(plan.batch)):
                rest, index = divide(rest, plan.batch[axis].size)
                image += index * plan.batch[axis].src
                result += index * plan.batch[axis].dst
            filter_box(plan, box, (terms, factors, scratch[0]), scratch, image, result)

    return Entry(correlate, (FilterPlan, int, WORD, spec.src, F64, spec.dst))
