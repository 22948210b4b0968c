"""The weights' gradient of a depthwise layer, in place, with groups along lanes.

A register tile holds several taps. Each output of a box comes with a bit for each tap that is in
range, so the padding is skipped exactly. It needs contiguous channels.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple

from nbdnn.conv.costs import far_lines, price
from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.forward import GROUP, IC, OC, Addressing, Forward
from nbdnn.conv.gradients.partials import (
    SPLIT_PIXELS,
    WIDE,
    Partials,
    Splits,
    gradient_view,
    split_count,
    unit_spans,
)
from nbdnn.conv.parts.boxes import Cut, Grid, make_grid
from nbdnn.conv.sliding.depthwise import Unit, groups_in_vector, list_units
from nbdnn.dispatch.offer import Offer, Skip
from nbdnn.layouts.moves import narrowed
from nbdnn.layouts.window import Axis, ceil_div
from nbdnn.runtime.memory import Layout
from nbdnn.runtime.program import Engine, Schedule
from nbdnn.runtime.spec import NO_CALL, Call, Spec
from nbdnn.simd.shape import Shape

_MOST_TAPS = 14  # Each keeps an offset, and few more would stay in general registers.
_BOX_PIXELS = 128  # A box is one piece of a long sum.
_UNITS_TOGETHER = 16
_MOST_VECTORS = 2


class Tap(NamedTuple):
    """What a tap adds to an input's position on each axis."""

    d: int
    h: int
    w: int


class Output(NamedTuple):
    src: int
    dst: int
    taps: int


class DepthwiseGradientPlan(NamedTuple):
    d: Axis
    h: Axis
    w: Axis
    src: Addressing
    dst: Addressing
    tap_count: int
    taps: list[Tap]  # with spare ones, never in range, to fill the last tile
    tap_offsets: list[int]
    units: list[Unit]
    spans: Cut  # of the units
    src_lead: int
    dst_lead: int
    columns: int  # where the table lies in scratch
    boxes: Cut  # into splits
    splits: Splits
    grid: Grid


@dataclass(frozen=True)
class DepthwiseGradientSpec(Spec):
    factory = "nbdnn.conv.gradients.depthwise_kernel:depthwise_gradient_kernel"
    acc: Shape
    groups: int  # in a row of the tile
    masked: bool
    fresh_taps: tuple[int, ...]  # of a tile, which between them read each input once


def offer(request: ConvDesc, engine: Engine) -> Offer:
    view, target = gradient_view(request, "direct"), engine.target
    if view.ic * view.oc > 1:
        raise Skip("needs one input and one output channel in each group")
    groups = groups_in_vector(view, target)
    lanes = narrowed(target.lanes(view.dtype.itemsize), groups)
    tiles = ceil_div(view.taps, min(_MOST_TAPS, target.registers - 3))
    rows, width = ceil_div(view.taps, tiles), 1
    if groups == lanes and not (view.desc.src.blocks or view.desc.dst.blocks):
        # Neighbouring vectors share each tap's test. Beside the sums: diff_dst, and the bias's sum.
        fitting = range(1, min(_MOST_VECTORS, (target.registers - 1) // (rows + 2)) + 1)
        width = max(v for v in fitting if ceil_div(view.groups, lanes) % v == 0)
    acc, groups = Shape(view.dtype, rows, width, lanes), groups * width
    taps = product(*(range(axis.kernel) for axis in view.axes))
    fresh = (i for i, tap in enumerate(taps) if all(k < a.stride for k, a in zip(tap, view.axes)))
    masked = view.groups % groups > 0 or groups < acc.width
    spec = DepthwiseGradientSpec(acc, groups, masked, tuple(i for i in fresh if i < acc.rows))
    vectors = view.pixels * ceil_div(view.groups, groups) * width
    cycles = price(
        depthwise_gradient_call=2,
        depthwise_gradient_product=vectors
        * tiles
        * max(4, 0.7 * acc.rows * (target.masked_cost(view.dtype.itemsize) if masked else 1)),
        depthwise_gradient_pixel=view.pixels * tiles * 2,
        depthwise_gradient_far_line=far_lines(view.data_bytes, target),
    )
    return Offer(view.desc, cycles, schedule=partial(_schedule, view, spec, engine, cycles))


def _schedule(
    view: Forward, spec: DepthwiseGradientSpec, engine: Engine, cycles: float
) -> Schedule:
    (d, h, w), src, grid = view.axes, view.src, make_grid(view, _BOX_PIXELS, _BOX_PIXELS)
    moves = product(*(range(-a.pad, a.extent - a.pad, a.dilation) for a in view.axes))
    taps = [Tap(*move) for move in moves]
    spare = [Tap(d.src, h.src, w.src)] * (-len(taps) % spec.acc.rows)
    units, layout = (
        list_units(view, spec.groups),
        view.weights_layout((GROUP, OC, IC), (GROUP, spec.groups)),
    )
    parts = ceil_div(len(units), _UNITS_TOGETHER)
    boxes = Cut(grid.boxes, split_count(view.pixels / SPLIT_PIXELS, layout, parts, grid.boxes))
    spans = unit_spans(len(units), parts, boxes.parts, engine.threads)
    partials, scratch = Partials(view, engine, layout, WIDE, boxes.parts), Layout()
    scratch.reserve_table(Output, _BOX_PIXELS)
    # Far enough ahead for the inputs of the next box.
    rows, columns = (grid.h.longest, 0) if h.dst > 1 else (0, grid.w.longest)
    plan = DepthwiseGradientPlan(
        *view.axes,
        src=src,
        dst=view.dst,
        tap_count=len(taps),
        taps=taps + spare,
        tap_offsets=[i * src.d + j * src.h + k * src.w for i, j, k in taps] + [0] * len(spare),
        units=units,
        spans=spans,
        src_lead=(rows * h.stride + h.extent - 1) * src.h + columns * w.stride * src.w,
        dst_lead=rows * view.dst.h + columns * view.dst.w,
        columns=scratch.reserve_table(int, _BOX_PIXELS),
        boxes=boxes,
        splits=partials.record()._replace(add_bias=NO_CALL),
        grid=grid,
    )
    return partials.schedule(Call(spec, plan), boxes.parts * spans.parts, cycles, scratch.nbytes)
