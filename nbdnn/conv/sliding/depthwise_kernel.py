"""The kernel of `depthwise.py`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from nbdnn.conv.parts.boxes_kernel import Box, Range
from nbdnn.conv.sliding.depthwise import DepthwisePlan, DepthwiseSpec
from nbdnn.conv.sliding.line_kernel import UNBOUNDED, line_functions, sweep_entry
from nbdnn.eltwise.epilogue import store_channel_lanes
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.runtime.record_types import Table, view
from nbdnn.simd import tile
from nbdnn.simd.index import in_range, least, or_zeros, pinned
from nbdnn.simd.shuffle import as_words, permute
from nbdnn.simd.values import Pointer, Scalar, emit_less
from nbdnn.simd.verb import verb


@verb
def if_masked(spec: DepthwiseSpec, count: Scalar) -> Scalar | None:
    return count if spec.masked else None


@verb
def row_offsets(spec: DepthwiseSpec, rows: Scalar, pitch: Scalar) -> list[Scalar]:
    """Of the rows in a word. Any past `rows` repeat the last, and meet weights of zero."""
    return [pinned(least(row, rows - 1) * pitch) for row in range(spec.stacked)]


@verb
def prefetch_results(rows: Any, lead: Scalar, live: Scalar) -> None:
    for index, row in enumerate(rows):
        with tile.if_live(index, live):
            tile.prefetch(row + lead)


def depthwise_kernel(spec: DepthwiseSpec) -> Entry:
    shape, epilogue, ic, oc, deep = spec.line.acc, spec.epilogue, spec.ic, spec.oc, spec.deep
    vector, width = replace(shape, rows=1), spec.groups * oc

    prefetches = spec.prefetches
    numbers, lanes = replace(vector, dtype=np.dtype(f"i{shape.dtype.itemsize}")), shape.lanes
    number_table, stacked = Table(numbers.dtype), spec.stacked

    def emit_tap(place: Pointer, context: Any) -> Any:
        count, (rows, pitch) = None if width == lanes else width, context[3]
        if stacked == 1:
            return tile.load(vector, place, count)
        places = (or_zeros(emit_less(row, rows), place + pitch * row) for row in range(stacked))
        return as_words(
            [tile.load(replace(vector, dtype=place.dtype), each, count) for each in places]
        )

    def emit_input(place: Pointer, context: Any) -> Any:
        mask, sources, offsets, _, lead = context
        if spec.prefetches:
            tile.prefetch(place + lead)
        if stacked > 1:
            narrow = replace(vector, dtype=place.dtype)
            places = [place, *(place + offset for offset in offsets[1:])]
            return as_words(
                [tile.load(narrow, each, mask if spec.masked else None) for each in places]
            )
        channels = tile.load(vector, place, mask if spec.masked else None)
        return permute(channels, sources) if max(ic, oc) > 1 else channels

    start, add_line, finish = line_functions(spec.line, emit_tap, emit_input)

    @njit
    def sweep(
        plan: DepthwisePlan,
        live: int,
        outputs: Range,
        box: Box,
        units: Range,
        pieces: Pointer,
        src: Pointer,
        weights: Pointer,
        dst: Pointer,
        table: Pointer,
    ) -> None:
        d, h, w, listed = plan.d, plan.h, plan.w, plan.units
        src_d, src_h, src_w = (
            d.dilation * plan.src.d,
            h.dilation * plan.src.h,
            w.dilation * plan.src.w,
        )
        sources = view(number_table, plan.sources, 0)
        kernel_w, dst_w = w.kernel, plan.phases * plan.dst.w
        weights_h = kernel_w * width
        weights_d = h.kernel * weights_h
        weights_ic = d.kernel * weights_d
        for n in range(box[0][0], box[0][1]):
            for od in range(box[1][0], box[1][1]):
                first_kd, stop_kd = in_range(od * d.stride - d.pad, d.dilation, d.kernel, d.src)
                for oh in range(box[2][0], box[2][1]):
                    taps_h = h.kernel * (first_kd < stop_kd)
                    first_kh, stop_kh = in_range(oh * h.stride - h.pad, h.dilation, taps_h, h.src)
                    src_row = src + n * plan.src.n + (od * d.stride - d.pad) * plan.src.d
                    src_row += (
                        (oh * h.stride - h.pad) * plan.src.h + first_kd * src_d + first_kh * src_h
                    )
                    dst_row = dst + n * plan.dst.n + od * plan.dst.d + oh * plan.dst.h
                    first_taps = weights + first_kd * weights_d + first_kh * weights_h
                    for ow in range(outputs[0], outputs[1], live * plan.phases):
                        iw = ow * w.stride - w.pad
                        valid = in_range(iw, w.dilation, UNBOUNDED, w.src)
                        inputs, results = src_row + iw * plan.src.w, dst_row + ow * plan.dst.w
                        for index in range(units[0], units[1]):
                            unit, sums = listed[index], start(pieces)
                            mask = tile.lane_mask(vector, 0, unit.groups * ic)
                            for b in range(ic):
                                picks = tile.load(numbers, sources + b * lanes)
                                for kd in range(stop_kd - first_kd if deep else 1):
                                    row = inputs + unit.src + kd * src_d
                                    taps = (
                                        first_taps + (index * ic + b) * weights_ic + kd * weights_d
                                    )
                                    for kh in range(first_kh, stop_kh, stacked):
                                        context = (
                                            mask,
                                            picks,
                                            row_offsets(spec, stop_kh - kh, src_h),
                                            (stop_kh - kh, weights_h),
                                            plan.src_lead,
                                        )
                                        sums = add_line(
                                            sums,
                                            (row, src_w),
                                            valid,
                                            (taps, width),
                                            kernel_w,
                                            context,
                                            pieces,
                                        )
                                        row, taps = (
                                            row + stacked * src_h,
                                            taps + stacked * weights_h,
                                        )
                            rows = tile.strided(shape, results + unit.dst, dst_w, live)
                            if prefetches:
                                prefetch_results(rows, plan.dst_lead, live)
                            count, total = if_masked(spec, unit.groups * oc), finish(sums, pieces)
                            store_channel_lanes(
                                epilogue, table, unit.channel, total, rows, count, live
                            )

    return sweep_entry(sweep, DepthwisePlan, spec.line, spec.src, epilogue.dst)
