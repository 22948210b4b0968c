"""The kernel of `depthwise.py`. An item is one split and a span of units."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from nbdnn.conv.gradients.depthwise import DepthwiseGradientPlan, DepthwiseGradientSpec, Output
from nbdnn.conv.gradients.partials import WIDE
from nbdnn.conv.gradients.partials_kernel import start_bias
from nbdnn.conv.parts.boxes_kernel import Box, locate, take_part
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.runtime.memory import LINE_BYTES
from nbdnn.runtime.record_types import WORDS, Table, view
from nbdnn.simd import tile
from nbdnn.simd.index import emit_has_bit, least, pinned
from nbdnn.simd.shape import Shape
from nbdnn.simd.values import WORD, Pointer, Scalar, Tile
from nbdnn.simd.verb import verb

OUTPUTS = Table(Output)


@njit
def list_outputs(plan: DepthwiseGradientPlan, box: Box, taps: Any, rows: int, scratch: Any) -> int:
    """Each output of a box, with a bit for each of `rows` taps that is in range."""
    (n0, n1), (d0, d1), (h0, h1), (w0, w1) = box
    outputs, columns = view(OUTPUTS, scratch, 0), view(WORDS, scratch, plan.columns)
    for w in range(w0, w1):
        bits = 0
        for row in range(rows):
            bits |= (0 <= w * plan.w.stride + taps[row].w < plan.w.src) << row
        columns[w - w0] = bits
    count, src_w, dst_w = 0, plan.w.stride * plan.src.w, plan.dst.w
    for n in range(n0, n1):
        for d in range(d0, d1):
            for h in range(h0, h1):
                first_d, first_h, bits = d * plan.d.stride, h * plan.h.stride, 0
                for row in range(rows):
                    inside = 0 <= first_d + taps[row].d < plan.d.src
                    bits |= (inside & (0 <= first_h + taps[row].h < plan.h.src)) << row
                src = n * plan.src.n + first_d * plan.src.d + first_h * plan.src.h
                dst = n * plan.dst.n + d * plan.dst.d + h * plan.dst.h
                for w in range(w0, w1):
                    outputs[count] = (src + w * src_w, dst + w * dst_w, bits & columns[w - w0])
                    count += 1
    return count


@verb
def tap_offsets(spec: DepthwiseGradientSpec, taps: Pointer) -> list[Scalar]:
    return [taps[row] for row in range(spec.acc.rows)]


@verb
def prefetch_row(row: Shape, start: Pointer) -> None:
    for first in range(0, row.width, LINE_BYTES // row.dtype.itemsize):
        tile.prefetch(start + first)


@verb
def add_output(
    spec: DepthwiseGradientSpec, acc: Tile, inputs: Any, valid: Scalar, gradient: Tile, mask: Tile
) -> Tile:
    """`inputs` is the first input, each tap's offset from it, and how far ahead to prefetch."""
    vector, (first, offsets, lead), valid = gradient.shape, inputs, pinned(valid)
    first, later = pinned(first), pinned(first + lead)
    for row in spec.fresh_taps:
        prefetch_row(vector, later + offsets[row])

    def emit_tap(total: Tile, offset: Scalar) -> Any:
        value = tile.load(vector, first + offset, mask if spec.masked else None)
        return tile.multiply_add(value, gradient, total)

    sums = [Tile(vector, acc.row(row)) for row in range(acc.shape.rows)]
    updated = [
        tile.update_if(emit_has_bit(valid, row), total, partial(emit_tap, total, offsets[row]))
        for row, total in enumerate(sums)
    ]
    return Tile.of_rows(acc.shape, [total.registers for total in updated])


def depthwise_gradient_kernel(spec: DepthwiseGradientSpec) -> Entry:
    shape, rows, groups, masked = spec.acc, spec.acc.rows, spec.groups, spec.masked
    vector, wide = replace(shape, rows=1), replace(shape, dtype=WIDE)
    wide_vector = replace(wide, rows=1)

    @njit
    def add_unit(
        plan: DepthwiseGradientPlan,
        outputs: Any,
        count: int,
        tap: int,
        src: Pointer,
        dst: Pointer,
        lanes: int,
    ) -> Any:
        """The sums of one tile of taps, and of diff_dst itself."""
        offsets, mask = (
            tap_offsets(spec, view(WORDS, plan.tap_offsets, 0) + tap),
            tile.lane_mask(vector, 0, lanes),
        )
        acc, bias, src_lead, dst_lead = (
            tile.zeros(shape),
            tile.zeros(vector),
            plan.src_lead,
            plan.dst_lead,
        )
        for index in range(count):
            output = outputs[index]
            place = dst + output.dst
            prefetch_row(vector, place + dst_lead)
            gradient = tile.load(vector, place, mask) if masked else tile.load(vector, place)
            acc = add_output(
                spec, acc, (src + output.src, offsets, src_lead), output.taps, gradient, mask
            )
            bias += gradient
        return tile.convert(acc, wide), tile.convert(bias, wide)

    @njit
    def correlate(
        plan: DepthwiseGradientPlan,
        item: int,
        scratch: Any,
        src: Pointer,
        diff_dst: Pointer,
        sums: Pointer,
        bias_sums: Pointer,
    ) -> None:
        split, (first_unit, stop_unit) = take_part(plan.spans, item)
        sums += split * plan.splits.size
        unit_size, last = plan.tap_count * groups, plan.units[stop_unit - 1]
        for i in range(first_unit * unit_size, stop_unit * unit_size):
            view(WORDS, sums, 0)[i] = 0
        channels = plan.units[first_unit].channel, last.channel + last.groups
        bias_sums = start_bias(plan.splits, bias_sums, split, channels)
        first, stop = take_part(plan.boxes, split)[1]
        for number in range(first, stop):
            box = locate(plan.grid, number)[0]
            for tap in range(0, plan.tap_count, rows):
                taps, live = plan.taps[tap], least(rows, plan.tap_count - tap)
                count, outputs = (
                    list_outputs(plan, box, taps, rows, scratch),
                    view(OUTPUTS, scratch, 0),
                )
                for index in range(first_unit, stop_unit):
                    unit = plan.units[index]
                    acc, bias = add_unit(
                        plan, outputs, count, tap, src + unit.src, diff_dst + unit.dst, unit.groups
                    )
                    places = tile.strided(
                        wide, sums + index * unit_size + tap * groups, groups, live
                    )
                    tile.store(acc + tile.load(wide, places, groups), places, groups, live)
                    if tap == 0:
                        place = bias_sums + unit.channel
                        tile.store(
                            bias + tile.load(wide_vector, place, unit.groups), place, unit.groups
                        )

    return Entry(
        correlate, (DepthwiseGradientPlan, int, WORD, shape.dtype, shape.dtype, WIDE, WIDE)
    )
