"""The kernels of depthwise convolution."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from nbdnn.conv.depthwise.plan import DepthwisePlan, DepthwiseSpec, SweepPlan, SweepSpec
from nbdnn.conv.parts.boxes_kernel import Box, Range, locate
from nbdnn.eltwise.epilogue import store_channel_lanes
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.simd import tile
from nbdnn.simd.index import ceil_divide, divide, in_range, is_within, least
from nbdnn.simd.shape import Static
from nbdnn.simd.shuffle import permute
from nbdnn.simd.values import WORD, Pointer, Scalar, Tile
from nbdnn.simd.verb import verb


@dataclass(frozen=True)
class Stretch(Static):
    spec: SweepSpec
    taps: int


def _emit_input(spec: SweepSpec, place: Pointer, groups: Scalar) -> Tile:
    """One input channel of each group, repeated for each of the group's output channels."""
    vector = replace(spec.acc, rows=1)
    if spec.ic == spec.oc == 1:
        return tile.load(vector, place, groups if spec.masked else None)  # type: ignore[no-any-return]
    channels = tile.load(vector, place, (groups - 1) * spec.ic + 1)
    lanes = range(vector.lanes)
    return permute(channels, [min(lane // spec.oc, spec.groups - 1) * spec.ic for lane in lanes])


@verb
def slide(
    stretch: Stretch, acc: Tile, row: Any, valid: Any, weights: Pointer, groups: Scalar
) -> Tile:
    """Add one stretch of taps. `row` is (first input, pitch); inputs outside `valid` are padding."""
    spec, vector = stretch.spec, replace(stretch.spec.acc, rows=1)
    width = spec.groups * spec.oc
    count = None if width == vector.lanes else tile.width(replace(vector, lanes=width))
    taps = [tile.load(vector, weights + tap * width, count) for tap in range(stretch.taps)]
    uses: dict[int, dict[int, Tile]] = {}
    for output in range(acc.shape.rows):
        for tap, weight in enumerate(taps):
            uses.setdefault(output * spec.stride + tap, {})[output] = weight

    def emit_column(column: int) -> Tile:
        value = _emit_input(spec, row[0] + row[1] * column, groups)
        sums = [Tile(vector, acc.row(output)) for output in range(acc.shape.rows)]
        for output, weight in uses[column].items():
            sums[output] = tile.multiply_add(value, weight, sums[output])
        return Tile.of_rows(acc.shape, [total.registers for total in sums])

    for column in sorted(uses):
        acc = tile.update_if(is_within(column, *valid), acc, partial(emit_column, column))
    return acc


@verb
def if_masked(spec: SweepSpec, count: Scalar) -> Scalar | None:
    return count if spec.masked else None


def sweep_kernel(spec: SweepSpec) -> Entry:
    shape, epilogue, ic, oc = spec.acc, spec.epilogue, spec.ic, spec.oc
    taps, more_taps, deep, in_pieces = spec.taps, spec.more_taps, spec.deep, spec.in_pieces
    whole, last, has_last = Stretch(spec, taps), Stretch(spec, spec.last_taps), spec.last_taps > 0
    width, most_groups, masked = spec.groups * oc, spec.groups, spec.masked

    @njit
    def tile_sums(
        plan: SweepPlan, src: Pointer, weights: Pointer, groups: int, valid: Any, pieces: Pointer
    ) -> Any:
        """`valid` has the ranges of taps along d and h, and of inputs along w, that miss padding."""
        depths, heights, (first, stop) = valid
        pitch, kernel_w = plan.w.dilation * plan.src.w, plan.w.kernel
        acc, stretches = tile.zeros(shape), 0
        if in_pieces:
            tile.store(acc, pieces)
        for b in range(ic):
            for kd in range(depths[0] if deep else 0, depths[1] if deep else 1):
                for kh in range(heights[0], heights[1]):
                    row = (
                        src
                        + b
                        + kd * plan.d.dilation * plan.src.d
                        + kh * plan.h.dilation * plan.src.h
                    )
                    line = (
                        weights + ((b * plan.d.kernel + kd) * plan.h.kernel + kh) * kernel_w * width
                    )
                    kw = 0
                    while True:
                        inputs, columns = (row + kw * pitch, pitch), (first - kw, stop - kw)
                        acc = slide(whole, acc, inputs, columns, line + kw * width, groups)
                        kw, stretches = kw + taps, stretches + 1 + has_last
                        if in_pieces and stretches >= plan.piece_stretches:
                            tile.store(acc + tile.load(shape, pieces), pieces)
                            acc, stretches = tile.zeros(shape), 0
                        if not more_taps or kw + taps > kernel_w:
                            break
                    inputs, columns = (row + kw * pitch, pitch), (first - kw, stop - kw)
                    acc = slide(last, acc, inputs, columns, line + kw * width, groups)
        return acc + tile.load(shape, pieces) if in_pieces else acc

    @njit
    def sweep(
        plan: SweepPlan,
        live: int,
        outputs: Range,
        box: Box,
        units: Range,
        scratch: Pointer,
        src: Pointer,
        weights: Pointer,
        dst: Pointer,
        bias: Pointer,
    ) -> None:
        d, h, w = plan.d, plan.h, plan.w
        unit_size = ic * d.kernel * h.kernel * w.kernel * width
        for n in range(box[0][0], box[0][1]):
            for od in range(box[1][0], box[1][1]):
                depths = in_range(od * d.stride - d.pad, d.dilation, d.kernel, d.src)
                for oh in range(box[2][0], box[2][1]):
                    heights = in_range(
                        oh * h.stride - h.pad, h.dilation, h.kernel * (depths[0] < depths[1]), h.src
                    )
                    src_row = src + n * plan.src.n + (od * d.stride - d.pad) * plan.src.d
                    src_row += (oh * h.stride - h.pad) * plan.src.h
                    dst_row = dst + n * plan.dst.n + od * plan.dst.d + oh * plan.dst.h
                    for ow in range(outputs[0], outputs[1], live * plan.phases):
                        iw = ow * w.stride - w.pad
                        valid = depths, heights, in_range(iw, w.dilation, 1 << 62, w.src)
                        for index in range(units[0], units[1]):
                            unit = plan.units[index]
                            groups = unit.groups if masked else most_groups
                            inputs = src_row + iw * plan.src.w + unit.src
                            acc = tile_sums(
                                plan, inputs, weights + index * unit_size, groups, valid, scratch
                            )
                            place = dst_row + ow * plan.dst.w + unit.dst
                            rows = tile.strided(shape, place, plan.phases * plan.dst.w, live)
                            count = if_masked(spec, groups * oc)
                            store_channel_lanes(
                                epilogue, plan.values, acc, bias + unit.channel, rows, count, live
                            )

    span = (int, int)
    arguments = SweepPlan, int, span, (span,) * 4, span, *[shape.dtype] * 5
    return Entry(sweep, arguments, variants=shape.rows)


@njit
def convolve(
    plan: DepthwisePlan,
    item: int,
    scratch: Pointer,
    src: Pointer,
    weights: Pointer,
    dst: Pointer,
    bias: Pointer,
) -> None:
    """Cut each phase of a box's width into tiles as even as can be."""
    box, units = locate(plan.grid, item)
    start, stop = box[3]
    for first in range(start, least(start + plan.phases, stop)):
        outputs = ceil_divide(stop - first, plan.phases)
        live, wider = divide(outputs, ceil_divide(outputs, plan.rows))
        middle = first + wider * (live + 1) * plan.phases
        if wider:
            plan.sweep(live + 1, (first, middle), box, units, scratch, src, weights, dst, bias)
        plan.sweep(live, (middle, stop), box, units, scratch, src, weights, dst, bias)


def depthwise_kernel(spec: DepthwiseSpec) -> Entry:
    return Entry(convolve, (DepthwisePlan, int, *[WORD] * 5))
