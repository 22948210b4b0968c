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
from nbdnn.simd.index import in_range
from nbdnn.simd.shuffle import permute
from nbdnn.simd.values import Pointer, Scalar, Tile
from nbdnn.simd.verb import verb


@verb
def if_masked(spec: DepthwiseSpec, count: Scalar) -> Scalar | None:
    return count if spec.masked else None


def depthwise_kernel(spec: DepthwiseSpec) -> Entry:
    shape, epilogue, ic, oc, deep = spec.line.acc, spec.epilogue, spec.ic, spec.oc, spec.deep
    vector, width = replace(shape, rows=1), spec.groups * oc

    numbers, lanes = replace(vector, dtype=np.dtype(f"i{shape.dtype.itemsize}")), shape.lanes
    number_table = Table(numbers.dtype)

    def emit_tap(place: Pointer) -> Any:
        return tile.load(vector, place, None if width == vector.lanes else width)

    def emit_input(place: Pointer, context: tuple[Tile, Tile]) -> Any:
        mask, sources = context
        channels = tile.load(vector, place, mask if spec.masked else None)
        return permute(spec.permute, channels, sources) if spec.permute else channels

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
        weights_d = h.kernel * kernel_w * width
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
                    first_taps = weights + first_kd * weights_d + first_kh * kernel_w * width
                    for ow in range(outputs[0], outputs[1], live * plan.phases):
                        iw = ow * w.stride - w.pad
                        valid = in_range(iw, w.dilation, UNBOUNDED, w.src)
                        inputs, results = src_row + iw * plan.src.w, dst_row + ow * plan.dst.w
                        for index in range(units[0], units[1]):
                            unit, sums = listed[index], start(pieces)
                            mask = tile.lane_mask(vector, 0, unit.groups * ic)
                            for b in range(ic):
                                context = mask, tile.load(numbers, sources + b * lanes)
                                for kd in range(stop_kd - first_kd if deep else 1):
                                    row = inputs + unit.src + kd * src_d
                                    taps = (
                                        first_taps + (index * ic + b) * weights_ic + kd * weights_d
                                    )
                                    for _ in range(first_kh, stop_kh):
                                        sums = add_line(
                                            sums,
                                            (row, src_w),
                                            valid,
                                            (taps, width),
                                            kernel_w,
                                            context,
                                            pieces,
                                        )
                                        row, taps = row + src_h, taps + kernel_w * width
                            rows = tile.strided(shape, results + unit.dst, dst_w, live)
                            count, total = if_masked(spec, unit.groups * oc), finish(sums, pieces)
                            store_channel_lanes(
                                epilogue, table, unit.channel, total, rows, count, live
                            )

    return sweep_entry(sweep, DepthwisePlan, spec.line, spec.src, epilogue.dst)
