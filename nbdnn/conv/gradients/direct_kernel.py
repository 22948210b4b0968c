"""The kernel of `direct.py`. A unit is one panel and one chunk of input channels."""

from __future__ import annotations

from typing import Any

from nbdnn.conv.gradients.direct import DirectGradientPlan, DirectGradientSpec
from nbdnn.conv.gradients.partials import WIDE
from nbdnn.conv.gradients.partials_kernel import start_bias
from nbdnn.conv.parts.boxes_kernel import Box, Range, locate, take_part
from nbdnn.conv.parts.planes_kernel import stage_planes
from nbdnn.conv.parts.product import Ahead, Pixels, Run, Sums, Terms
from nbdnn.conv.parts.product_kernel import multiply_rows, nowhere
from nbdnn.conv.parts.staging_kernel import Triple, clear, stage
from nbdnn.layouts.window import Axis
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.runtime.record_types import BYTES, WORDS, Table, view
from nbdnn.simd.index import divide, in_range, least
from nbdnn.simd.shape import Shape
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


@njit
def list_all_runs(plan: DirectGradientPlan, box: Box, runs: Any) -> int:
    """A run for each row of a box whose inputs are staged with their padding."""
    inputs, staged, count = plan.planes.staging.staged, plan.staging.staged, 0
    depth, height = box[1][1] - box[1][0], box[2][1] - box[2][0]
    for i in range(depth):
        for j in range(height):
            row, line = i * inputs.d + j * inputs.h, i * staged.d + j * staged.h
            runs[count] = (row, line, box[3][1] - box[3][0], 1 * (count == depth * height - 1))
            count += 1
    return count


@njit
def list_channels(plan: DirectGradientPlan, channels: Range, rows: Any) -> None:
    block, within = divide(channels[0], plan.src.block)
    for row in range(channels[1] - channels[0]):
        rows[row] = block * plan.src.block_stride + within * plan.src.c
        block, within = (
            (block + 1, within * 0) if within + 1 == plan.src.block else (block, within + 1)
        )


@njit
def unit_channels(plan: DirectGradientPlan, unit: int) -> tuple[Range, Range, bool]:
    """A unit's input and output channels, and whether it sums the bias for the latter."""
    rest, chunk = divide(unit, plan.chunks)
    group, panel = divide(rest, plan.panels)
    first_ic, first_oc = (
        group * plan.ic + chunk * plan.chunk_ic,
        group * plan.oc + panel * plan.columns,
    )
    ic = first_ic, least(first_ic + plan.chunk_ic, (group + 1) * plan.ic)
    oc = first_oc, least(first_oc + plan.columns, (group + 1) * plan.oc)
    return ic, oc, (plan.splits.has_bias > 0) & (chunk == 0)


def direct_gradient_kernel(spec: DirectGradientSpec) -> Entry:
    data, vector = Table(spec.dtype), Shape(spec.dtype, 1, 1, 16 // spec.dtype.itemsize)

    @njit
    def add_box(
        plan: DirectGradientPlan,
        scratch: Any,
        src: Pointer,
        box: Box,
        ic: Range,
        sums: Sums,
        ahead: Ahead,
    ) -> Any:
        tables, d, h, w = plan.tables, plan.d, plan.h, plan.w
        rows, runs = view(WORDS, scratch, tables.rows), view(RUNS, scratch, tables.runs)
        staged, planes = view(data, scratch, tables.staged), view(data, scratch, tables.planes)
        unwanted = nowhere(staged)
        if len(plan.tap_rows):
            stage_planes(vector, plan.planes, src + box[0][0] * plan.src.n, box, ic, planes)
            terms, pixels = (
                Terms(staged, runs, list_all_runs(plan, box, runs), 1),
                Pixels(planes, plan.tap_rows),
            )
            return multiply_rows(
                plan.product, len(plan.tap_rows), pixels, terms, sums, ahead, unwanted
            )
        list_channels(plan, ic, rows)
        for kd in range(d.kernel):
            depths = reached(d, box[1], kd)
            for kh in range(h.kernel):
                heights = reached(h, box[2], kh)
                for kw in range(w.kernel):
                    count = list_runs(plan, box, depths, heights, reached(w, box[3], kw), runs)
                    terms, pixels = Terms(staged, runs, count, 1), Pixels(src, rows)
                    ahead = multiply_rows(
                        plan.product, ic[1] - ic[0], pixels, terms, sums, ahead, unwanted
                    )
                    sums = Sums(sums.rows + plan.chunk_ic * plan.columns, sums.accumulate)
        return ahead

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
        staging, staged = plan.staging, view(data, scratch, plan.tables.staged)
        unit_size = plan.d.kernel * plan.h.kernel * plan.w.kernel * plan.chunk_ic * plan.columns
        split, units = take_part(plan.units, item)
        first, stop = take_part(plan.boxes, split)[1]
        sums += split * plan.splits.size
        clear(vector, staged, plan.staged_size)  # The columns past the last channel must be finite.
        for number in range(first, stop):
            box = locate(plan.grid, number)[0]
            (n0, n1), (d0, d1), (h0, h1), (w0, w1) = box
            ahead = Ahead(
                view(BYTES, diff_dst, (number + 1) * plan.dst_sweep.per_box),
                plan.dst_sweep.step,
                view(BYTES, src, (number + 2) * plan.src_sweep.per_box),
                plan.src_sweep.step,
            )
            for unit in range(units[0], units[1]):
                ic, oc, adds_bias = unit_channels(plan, unit)
                for n in range(n0, n1):
                    image, place = (
                        diff_dst + n * staging.src.n,
                        staged + (n - n0) * staging.staged.n,
                    )
                    stage(
                        staging,
                        image,
                        (d0, h0, w0),
                        (d1 - d0, h1 - h0, w1 - w0),
                        oc[0],
                        oc[1],
                        place,
                    )
                if adds_bias:
                    fresh = oc[0], oc[1] if number == first else oc[0]
                    plan.splits.add_bias(
                        diff_dst, box, oc, start_bias(plan.splits, bias_sums, split, fresh)
                    )
                ahead = add_box(
                    plan,
                    scratch,
                    src,
                    box,
                    ic,
                    Sums(sums + unit * unit_size, number - first),
                    ahead,
                )

    arguments = DirectGradientPlan, int, WORD, spec.dtype, spec.dtype, spec.sums_dtype, WIDE
    return Entry(correlate, arguments)
