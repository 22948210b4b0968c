"""The kernel of `filter.py`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from nbdnn.conv.parts.boxes_kernel import Box, Range
from nbdnn.conv.sliding.filter import FilterPlan, FilterSpec
from nbdnn.conv.sliding.line_kernel import UNBOUNDED, line_functions, sweep_entry
from nbdnn.eltwise.epilogue import store_pixel_lanes
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.simd import tile
from nbdnn.simd.index import divide, in_range, least
from nbdnn.simd.values import Pointer

_LEAD_CHANNELS = 2


def filter_kernel(spec: FilterSpec) -> Entry:
    shape, epilogue, interleaved = spec.line.acc, spec.epilogue, spec.interleaved
    vector, pixels = replace(shape, rows=1), shape.lanes // interleaved
    pattern = replace(vector, fold=interleaved)
    start, add_line, finish = line_functions(
        spec.line,
        lambda place, _: tile.broadcast(pattern, place),
        lambda place, lanes: tile.load(vector, place, lanes),
    )

    @njit
    def tile_sums(
        plan: FilterPlan, src: Pointer, weights: Pointer, window: Any, pieces: Pointer
    ) -> Any:
        """`window` has the in-range taps along d and inputs along h, and the first along w."""
        depths, valid, iw = window
        d, h, w = plan.d, plan.h, plan.w
        kernel_h, kernel_w, src_h = h.kernel, w.kernel, h.dilation * plan.src.h
        step, size = w.dilation * interleaved, w.src * interleaved
        sums = start(pieces)
        for b in range(plan.ic):
            for kd in range(depths[0], depths[1]):
                row = src + b * plan.src.c + kd * d.dilation * plan.src.d
                taps = weights + (b * d.kernel + kd) * kernel_h * kernel_w * interleaved
                first = iw * interleaved
                later = row + _LEAD_CHANNELS * plan.src.c + first + pixels
                for ih in range(valid[0], least(valid[1], plan.channel_rows)):
                    tile.prefetch(later + ih * src_h)
                for kw in range(kernel_w):
                    line, lanes = (
                        (taps + kw * interleaved, kernel_w * interleaved),
                        tile.lane_mask(vector, -first, size - first),
                    )
                    sums = add_line(
                        sums, (row + first, src_h), valid, line, kernel_h, lanes, pieces
                    )
                    first += step
        return finish(sums, pieces)

    @njit
    def sweep(
        plan: FilterPlan,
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
        d, h, w = plan.d, plan.h, plan.w
        for n in range(box[0][0], box[0][1]):
            for channel in range(units[0], units[1]):
                image = src + n * plan.src.n + divide(channel, plan.oc)[0] * plan.ic * plan.src.c
                taps = weights + channel * plan.ic * d.kernel * h.kernel * w.kernel
                for od in range(box[1][0], box[1][1]):
                    depths = in_range(od * d.stride - d.pad, d.dilation, d.kernel, d.src)
                    for oh in range(outputs[0], outputs[1], live * plan.phases):
                        ih = oh * h.stride - h.pad
                        valid = in_range(ih, h.dilation, UNBOUNDED, h.src)
                        inputs = image + (od * d.stride - d.pad) * plan.src.d + ih * plan.src.h
                        results = dst + n * plan.dst.n + channel * plan.dst.c
                        results += od * plan.dst.d + oh * plan.dst.h
                        for ow in range(box[3][0], box[3][1], pixels):
                            for row in range(live * (plan.src_lead > 0)):
                                ahead = inputs + ow * interleaved + plan.src_lead
                                tile.prefetch(ahead + (row + h.pad) * plan.src.h)
                                later = results + ow * interleaved + plan.dst_lead
                                tile.prefetch(later + row * plan.dst.h)
                            total = tile_sums(
                                plan, inputs, taps, (depths, valid, ow - w.pad), pieces
                            )
                            rows = tile.strided(
                                shape, results + ow * interleaved, plan.phases * plan.dst.h, live
                            )
                            count = least(pixels, box[3][1] - ow) * interleaved
                            store_pixel_lanes(
                                epilogue,
                                table,
                                channel,
                                total,
                                pattern,
                                rows,
                                count,
                                live,
                            )

    return sweep_entry(sweep, FilterPlan, spec.line, spec.src, epilogue.dst)
