"""The kernel of `direct.py`. An item is one split, one panel and one chunk of input channels."""

from __future__ import annotations

from typing import Any

from nbdnn.conv.gradients.direct import DirectGradientPlan, DirectGradientSpec
from nbdnn.conv.gradients.partials import WIDE
from nbdnn.conv.gradients.partials_kernel import start_bias
from nbdnn.conv.parts.boxes_kernel import Box, Range, locate, take_part
from nbdnn.conv.parts.product import Output, Pixels, Run, Sums, Terms
from nbdnn.conv.parts.product_kernel import multiply_rows, stream
from nbdnn.conv.parts.staging_kernel import Triple, stage
from nbdnn.layouts.window import Axis
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.runtime.record_types import WORDS, Table, view
from nbdnn.simd.index import divide, in_range, least
from nbdnn.simd.values import WORD, Pointer

RUNS = Table(Run)


@njit
def reached(axis: Axis, outputs: Range, tap: int) -> Triple:
    """What `tap` of the first of these outputs reads, and which of them it finds in range for."""
    origin = outputs[0] * axis.stride + tap * axis.dilation - axis.pad
    first, stop = in_range(origin, axis.stride, outputs[1] - outputs[0], axis.src)
    return origin, first, stop


@njit
def list_runs(
    plan: DirectGradientPlan, box: Box, d: Triple, h: Triple, w: Triple, runs: Any
) -> int:
    """A run for each row of a box's outputs for which one tap is in range."""
    src, staged, count = plan.src, plan.staging.staged, 0
    runs[0] = (0, 0, 0, 1)
    for n in range(box[0][1] - box[0][0]):
        for i in range(d[1], d[2]):
            for j in range(h[1], h[2]):
                row = (box[0][0] + n) * src.n + (d[0] + i * plan.d.stride) * src.d
                row += (h[0] + j * plan.h.stride) * src.h + (w[0] + w[1] * plan.w.stride) * src.w
                line = n * staged.n + i * staged.d + j * staged.h + w[1] * staged.w
                runs[count] = (row, line, w[2] - w[1], 0)
                count += 1
    last = runs[count - (count > 0)]
    last[0] = (last.src, last.weights, last.steps, 1)
    return count + (count == 0)


def direct_gradient_kernel(spec: DirectGradientSpec) -> Entry:
    data = Table(spec.dtype)

    @njit
    def correlate(
        plan: DirectGradientPlan,
        item: int,
        scratch: Any,
        src: Pointer,
        diff_dst: Pointer,
        sums: Pointer,
        bias_sums: Pointer,
    ) -> None:
        tables, staging, d, h, w = plan.tables, plan.staging, plan.d, plan.h, plan.w
        rows, runs = view(WORDS, scratch, tables.rows), view(RUNS, scratch, tables.runs)
        staged, tap_size = view(data, scratch, tables.staged), plan.chunk_ic * plan.columns
        split, unit = divide(item, plan.groups * plan.panels * plan.chunks)
        rest, chunk = divide(unit, plan.chunks)
        group, panel = divide(rest, plan.panels)
        sums += split * plan.splits.size + unit * d.kernel * h.kernel * w.kernel * tap_size

        first_oc = group * plan.oc + panel * plan.columns
        channels = first_oc, least(first_oc + plan.columns, (group + 1) * plan.oc)
        adds_bias = plan.splits.has_bias * (chunk == 0)
        if adds_bias:
            bias_sums = start_bias(plan.splits, bias_sums, split, channels)
        ic = least(plan.chunk_ic, plan.ic - chunk * plan.chunk_ic)
        for row in range(ic):
            block, within = divide(group * plan.ic + chunk * plan.chunk_ic + row, plan.src.block)
            rows[row] = block * plan.src.block_stride + within * plan.src.c

        first, stop = take_part(plan.boxes, split)[1]
        for number in range(first, stop):
            box = locate(plan.grid, number)[0]
            (n0, n1), (d0, d1), (h0, h1), (w0, w1) = box
            for n in range(n0, n1):
                image, place = diff_dst + n * staging.src.n, staged + (n - n0) * staging.staged.n
                extent = d1 - d0, h1 - h0, w1 - w0
                stage(staging, image, (d0, h0, w0), extent, channels[0], channels[1], place)
            if adds_bias:
                plan.splits.add_bias(diff_dst, box, channels, bias_sums)
            taps = sums
            for kd in range(d.kernel):
                for kh in range(h.kernel):
                    for kw in range(w.kernel):
                        along = (
                            reached(d, box[1], kd),
                            reached(h, box[2], kh),
                            reached(w, box[3], kw),
                        )
                        count = list_runs(plan, box, along[0], along[1], along[2], runs)
                        multiply_rows(
                            plan.product,
                            ic,
                            Pixels(src, rows),
                            Terms(staged, runs, count, 1),
                            Sums(taps, number - first),
                            stream(staged, 0),
                            Output(0, staged, rows, staged),
                        )
                        taps += tap_size

    arguments = DirectGradientPlan, int, WORD, spec.dtype, spec.dtype, spec.sums_dtype, WIDE
    return Entry(correlate, arguments)
