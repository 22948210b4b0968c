"""The kernels of `depthwise.py`. An item is one split and a span of units."""

from __future__ import annotations

import operator
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from nbdnn.conv.gradients.depthwise import BoxesPlan, BoxesSpec, SlideSpec
from nbdnn.conv.gradients.partials import WIDE
from nbdnn.conv.gradients.partials_kernel import start_bias
from nbdnn.conv.parts.boxes_kernel import Box, Range, take_part
from nbdnn.conv.parts.staging_kernel import clear
from nbdnn.conv.sliding.depthwise import DepthwisePlan
from nbdnn.conv.sliding.line_kernel import UNBOUNDED, Strided, emit_columns, sweep_entry
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.runtime.record_types import WORDS, view
from nbdnn.simd import tile
from nbdnn.simd.index import bit_range, divide, in_range
from nbdnn.simd.values import WORD, Pointer, Scalar, Tile, emit_less
from nbdnn.simd.verb import verb


def _emit_if_live(acc: Tile, row: int, output: int, live: Scalar, left: Tile, right: Any) -> Tile:
    """acc[row] += left · right. Each variant of the kernel knows `live`, so no test remains."""
    rows = [acc.one_row(each) for each in range(acc.shape.rows)]
    emit_sum = partial(tile.multiply_add, left, right, rows[row])
    rows[row] = tile.update_if(emit_less(output, live), rows[row], emit_sum)
    return Tile.of_rows(acc.shape, [each.registers for each in rows])


def _emit_totals(acc: Tile, ways: int, sums: Pointer) -> None:
    for index in range(acc.shape.rows // ways):
        total = reduce(operator.add, map(acc.one_row, range(index * ways, (index + 1) * ways)))
        place = sums + index * total.shape.width
        tile.store(total + tile.load(total.shape, place), place)


def _slide(spec: SlideSpec, taps: int) -> Any:
    vector, ways = replace(spec.line.acc, rows=1), spec.ways

    @verb
    def slide(gradients: Tile, inputs: Strided, valid: Scalar, sums: Pointer, context: Any) -> None:
        """Add to the sums of one stretch of taps."""
        mask, live, lead = context

        def emit_column(acc: Tile, place: Pointer, uses: dict[int, int]) -> Tile:
            if spec.prefetches:
                tile.prefetch(place + lead)
            value = tile.load(vector, place, mask if spec.masked else None)
            for output, tap in uses.items():
                row, gradient = tap * ways + output % ways, gradients.one_row(output)
                acc = _emit_if_live(acc, row, output, live, value, gradient)
            return acc

        if taps:
            zeros = tile.zeros(replace(vector, rows=taps * ways))
            _emit_totals(
                emit_columns(spec.line, taps, zeros, inputs, valid, emit_column), ways, sums
            )

    return slide


@verb
def load_line(spec: SlideSpec, outputs: Strided, context: Any, bias: Pointer, lead: Scalar) -> Tile:
    """A line of diff_dst, which also goes to the bias's sums."""
    shape, (mask, live, _) = spec.line.acc, context
    places = tile.strided(shape, *outputs, live)
    gradients = tile.load(shape, places, mask if spec.masked else None)
    acc = tile.zeros(replace(shape, rows=2))
    for output, place in enumerate(places):
        if spec.prefetches:
            tile.prefetch(place + lead)
        acc = _emit_if_live(acc, output % 2, output, live, gradients.one_row(output), 1)
    _emit_totals(acc, 2, bias)
    return gradients


def slide_kernel(spec: SlideSpec) -> Entry:
    line, deep = spec.line, spec.deep
    vector, lanes, taps, more_taps = (
        replace(line.acc, rows=1),
        line.acc.lanes,
        line.taps,
        line.more_taps,
    )
    whole, last = (_slide(spec, count) for count in (taps, line.last_taps))

    @njit
    def add_line(
        gradients: Tile, inputs: Strided, valid: Range, sums: Pointer, kernel: int, context: Any
    ) -> None:
        (place, pitch), (first, stop) = inputs, valid
        while True:
            whole(gradients, (place, pitch), bit_range(first, stop), sums, context)
            place, sums = place + taps * pitch, sums + taps * lanes
            first, stop, kernel = first - taps, stop - taps, kernel - taps
            if not more_taps or kernel < taps:
                break
        last(gradients, (place, pitch), bit_range(first, stop), sums, context)

    @njit
    def sweep(
        plan: DepthwisePlan,
        live: int,
        outputs: Range,
        box: Box,
        units: Range,
        sums: Pointer,
        src: Pointer,
        _: Pointer,
        dst: Pointer,
        __: Pointer,
    ) -> None:
        d, h, w = plan.d, plan.h, plan.w
        src_d, src_h = d.dilation * plan.src.d, h.dilation * plan.src.h
        src_w, dst_w = w.dilation * plan.src.w, plan.phases * plan.dst.w
        sums_h, bias = w.kernel * lanes, d.kernel * h.kernel * w.kernel * lanes
        for n in range(box[0][0], box[0][1]):
            for od in range(box[1][0], box[1][1]):
                first_kd, stop_kd = in_range(od * d.stride - d.pad, d.dilation, d.kernel, d.src)
                for oh in range(box[2][0], box[2][1]):
                    taps_h = h.kernel * (first_kd < stop_kd)
                    first_kh, stop_kh = in_range(oh * h.stride - h.pad, h.dilation, taps_h, h.src)
                    src_row = src + n * plan.src.n + (od * d.stride - d.pad) * plan.src.d
                    src_row += (oh * h.stride - h.pad) * plan.src.h + first_kd * src_d
                    dst_row = dst + n * plan.dst.n + od * plan.dst.d + oh * plan.dst.h
                    for ow in range(outputs[0], outputs[1], live * plan.phases):
                        iw = ow * w.stride - w.pad
                        valid = in_range(iw, w.dilation, UNBOUNDED, w.src)
                        for index in range(units[0], units[1]):
                            unit, own = (
                                plan.units[index],
                                sums + (index - units[0]) * (bias + lanes),
                            )
                            mask = tile.lane_mask(vector, 0, unit.groups)
                            context = mask, live, plan.src_lead
                            results = dst_row + ow * plan.dst.w + unit.dst, dst_w
                            gradients = load_line(spec, results, context, own + bias, plan.dst_lead)
                            for kd in range(stop_kd - first_kd if deep else 1):
                                plane = src_row + iw * plan.src.w + unit.src + kd * src_d
                                for kh in range(first_kh, stop_kh):
                                    place = own + ((first_kd + kd) * h.kernel + kh) * sums_h
                                    inputs = plane + kh * src_h, src_w
                                    add_line(gradients, inputs, valid, place, w.kernel, context)

    return sweep_entry(sweep, DepthwisePlan, line, spec.src, spec.dst)


def boxes_kernel(spec: BoxesSpec) -> Entry:
    vector, lanes, wide = spec.vector, spec.vector.lanes, replace(spec.vector, dtype=WIDE)

    @njit
    def add_to(total: Pointer, piece: Pointer, count: int) -> None:
        tile.store(tile.load(wide, piece) + tile.load(wide, total, count), total, count)

    @njit
    def correlate(
        plan: BoxesPlan,
        item: int,
        pieces: Pointer,
        src: Pointer,
        diff_dst: Pointer,
        sums: Pointer,
        bias_sums: Pointer,
    ) -> None:
        split, (first_unit, stop_unit) = take_part(plan.spans, item)
        span, taps, last = divide(item, plan.spans.parts)[1], plan.taps, plan.units[stop_unit - 1]
        sums += split * plan.splits.size
        for i in range(first_unit * taps * plan.groups, stop_unit * taps * plan.groups):
            view(WORDS, sums, 0)[i] = 0
        channels = plan.units[first_unit].channel, last.channel + last.groups
        bias_sums = start_bias(plan.splits, bias_sums, split, channels)
        first, stop = take_part(plan.boxes, split)[1]
        for box in range(first, stop):
            clear(vector, pieces, (stop_unit - first_unit) * (taps + 1) * lanes)
            plan.cover(box * plan.spans.parts + span, pieces, src, src, diff_dst, src)
            for index in range(first_unit, stop_unit):
                unit, own = plan.units[index], pieces + (index - first_unit) * (taps + 1) * lanes
                for tap in range(taps):
                    add_to(
                        sums + (index * taps + tap) * plan.groups, own + tap * lanes, unit.groups
                    )
                add_to(bias_sums + unit.channel, own + taps * lanes, unit.groups)

    return Entry(correlate, (BoxesPlan, int, vector.dtype, WORD, WORD, WIDE, WIDE))
