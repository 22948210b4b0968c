"""The weights' gradient of a depthwise layer, in place, with groups along lanes.

It is `sliding/depthwise.py` with the roles exchanged: a line of diff_dst stays in registers, and
each input is loaded once and added to the sums of all taps that use it. Padding is skipped exactly.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from nbdnn.conv.costs import price
from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.forward import GROUP, IC, OC, Forward
from nbdnn.conv.gradients.partials import (
    SPLIT_PIXELS,
    WIDE,
    Partials,
    Splits,
    gradient_view,
    split_count,
    unit_spans,
)
from nbdnn.conv.parts.boxes import Cut, make_grid
from nbdnn.conv.sliding import depthwise as forward
from nbdnn.conv.sliding.depthwise import Unit
from nbdnn.conv.sliding.line import CoverPlan, CoverSpec, Line, choose_line
from nbdnn.dispatch.offer import Offer, Skip
from nbdnn.layouts.moves import narrowed
from nbdnn.runtime.program import Engine, Schedule
from nbdnn.runtime.spec import NO_CALL, Call, Spec
from nbdnn.simd.shape import Shape

_BOX_TILES = 128  # A box is one piece of a long sum, to which each tile adds a term.


@dataclass(frozen=True)
class SlideSpec(Spec):
    """Adds to sums in scratch: for each unit, a vector for each tap and one for the bias."""

    factory = "nbdnn.conv.gradients.depthwise_kernel:slide_kernel"
    line: Line
    ways: int  # sums for each tap, so that a multiply-add need not wait for the one before
    deep: bool
    masked: bool
    prefetches: bool
    src: np.dtype
    dst: np.dtype


class BoxesPlan(NamedTuple):
    cover: Call
    taps: int
    groups: int  # in a unit
    units: list[Unit]
    spans: Cut  # of the units
    boxes: Cut  # into splits
    splits: Splits


@dataclass(frozen=True)
class BoxesSpec(Spec):
    factory = "nbdnn.conv.gradients.depthwise_kernel:boxes_kernel"
    vector: Shape


def offer(request: ConvDesc, engine: Engine) -> Offer:
    view, target = gradient_view(request, "direct", converts=True), engine.target
    if view.ic * view.oc > 1:
        raise Skip("needs one input and one output channel in each group")
    groups = forward.groups_in_vector(view, target)
    lanes = narrowed(target.lanes(view.dtype.itemsize), groups)
    line = choose_line(view, view.w, target, lanes, forward.MOST_ROWS)
    masked, prefetches = forward.load_flags(view, groups, lanes, target)
    ways = 1 + (line.taps <= 4 and line.acc.rows + 2 * line.taps + 2 <= target.registers)
    types = view.src_dtype, view.desc.dst.numpy_dtype
    spec = SlideSpec(line, ways, view.d.kernel > 1, masked, prefetches, *types)
    cycles = price(**forward.sliding_counts(view, line, groups, masked, target))
    return Offer(view.desc, cycles, schedule=partial(_schedule, view, spec, groups, engine, cycles))


def _schedule(
    view: Forward, spec: SlideSpec, groups: int, engine: Engine, cycles: float
) -> Schedule:
    units, acc, phases = forward.list_units(view, groups), spec.line.acc, view.w.phases
    layout = view.weights_layout((GROUP, OC, IC), (GROUP, groups))
    cut, longest_row = forward.l1_blocking(view, spec.line, len(units), engine.target)
    tile_outputs = max(1, min(acc.rows // 2, view.w.dst // phases))  # at the least
    grid = make_grid(view, _BOX_TILES * tile_outputs, longest_row)
    boxes = Cut(grid.boxes, split_count(view.pixels / SPLIT_PIXELS, layout, cut.parts, grid.boxes))
    spans = unit_spans(len(units), cut.parts, boxes.parts, engine.threads)
    partials = Partials(view, engine, layout, WIDE, boxes.parts)
    sweep = forward.sweep_call(view, spec, acc.rows, units, [])
    cover = Call(CoverSpec(), CoverPlan(sweep, acc.rows, phases, False, grid._replace(units=spans)))
    splits = partials.record()._replace(add_bias=NO_CALL)
    plan = BoxesPlan(cover, view.taps, groups, units, spans, boxes, splits)
    call = Call(BoxesSpec(Shape(acc.dtype, 1, 1, acc.lanes)), plan)
    scratch_bytes = spans.longest * (view.taps + 1) * acc.lanes * acc.dtype.itemsize
    return partials.schedule(call, boxes.parts * spans.parts, cycles, scratch_bytes)
