"""Image filters: one output channel at a time, with a stretch of a row along the lanes of a vector.

It works in place on rows that are contiguous: those of channels-first data, or of a few interleaved
channels that are filtered apart, as in an RGB image. Masks stand for the padding along w. It loses
when rows are short, or when several output channels could have shared each input.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from nbdnn.conv.costs import far_lines, price
from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.forward import GROUP, IC, OC, Addressing, Forward, forward_schedule, forward_view
from nbdnn.conv.parts.boxes import Cut, Grid
from nbdnn.conv.parts.packing import pack_first, packing_counts
from nbdnn.conv.parts.product import slowness
from nbdnn.conv.sliding.line import ITEMS_PER_THREAD, CoverPlan, CoverSpec, Line, choose_line
from nbdnn.dispatch.offer import Offer, Skip
from nbdnn.eltwise.chain import EpilogueSpec
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.window import Axis, ceil_div
from nbdnn.runtime.memory import LINE_BYTES
from nbdnn.runtime.program import Engine, Schedule, Step
from nbdnn.runtime.spec import Call, Spec
from nbdnn.simd.target import Target

_MOST_ROWS = 14
# Rows a whole number of pages apart share one set of L1, which holds 8 to 12 lines.
_PAGE_BYTES, _ROWS_IN_ONE_SET = 4096, 8
_BOX_VECTORS = 4096
_LEAST_PREFETCHED_L2S, _LEAD_VECTORS = 12, 8


@dataclass(frozen=True)
class FilterSpec(Spec):
    factory = "nbdnn.conv.sliding.filter_kernel:filter_kernel"
    line: Line
    interleaved: int
    src: np.dtype
    epilogue: EpilogueSpec


class FilterPlan(NamedTuple):
    d: Axis
    h: Axis
    w: Axis
    phases: int
    ic: int
    oc: int
    src: Addressing
    dst: Addressing
    src_lead: int  # how far ahead to prefetch, if at all
    dst_lead: int
    channel_rows: int  # that are prefetched from a later input channel


def _interleaved(view: Forward, lanes: int) -> int:
    """How many channels alternate along a row."""
    if view.w.stride != 1:
        raise Skip(f"needs stride 1 along w, got {view.w.stride}")
    src, dst = view.src, view.dst
    if not view.desc.src.blocks and not view.desc.dst.blocks:
        if src.w == dst.w == 1:
            return 1
        apart = view.ic == view.oc == 1 and view.groups <= lanes // 2
        if apart and src.c == dst.c == 1 and src.w == dst.w == view.groups:
            return view.groups
    raise Skip("needs contiguous rows, of one channel or of a few depthwise ones")


def offer(request: ConvDesc, engine: Engine) -> Offer:
    view, target = forward_view(request, "direct"), engine.target
    lanes = target.lanes(view.dtype.itemsize)
    interleaved = _interleaved(view, lanes)
    spec = FilterSpec(
        choose_line(view, view.h, target, lanes, _MOST_ROWS),
        interleaved,
        view.src_dtype,
        view.epilogue,
    )
    layout = view.weights_layout((GROUP, OC, IC), (GROUP, interleaved))
    rows = view.pixels // view.w.dst * view.groups * view.oc // interleaved
    vectors = rows * ceil_div(view.w.dst, lanes // interleaved)
    lines = vectors * view.ic * view.d.kernel * view.d.in_range_share * view.w.kernel
    ideal, loads, tiles = spec.line.counts(view.h)
    # A tile reads two cache lines from each of these rows, and the next tile one of them again.
    input_rows = view.ic * view.d.kernel * (spec.line.acc.rows * view.h.stride + view.h.kernel)
    crowding = min(1, input_rows * 2 * LINE_BYTES / target.l1_bytes / 4)
    cycles = price(
        filter_call=1,
        filter_spilled=lines * loads * crowding * min(1, view.data_bytes / target.l2_bytes / 4),
        filter_product=lines * ideal * slowness(view.dtype),
        filter_load=(lines * loads + vectors) * target.masked_cost(view.src_dtype.itemsize),
        filter_line=lines * tiles,
        filter_result=vectors,
        filter_tile=vectors * tiles,
        filter_far_line=far_lines(view.data_bytes, target),
        **packing_counts(view, layout),
    )
    schedule = partial(_schedule, view, spec, layout, engine, cycles)
    return Offer(view.with_weights(layout), cycles, schedule=schedule)


def _rows(view: Forward, spec: FilterSpec) -> int:
    collide = view.src.h * view.h.dilation * view.src_dtype.itemsize % _PAGE_BYTES == 0
    return min(spec.line.acc.rows, _ROWS_IN_ONE_SET) if collide else spec.line.acc.rows


def _lead(view: Forward, side: Addressing, rows: int, target: Target) -> int:
    """The CPU follows masked moves badly. Short rows lead to a later tile, and long ones on."""
    if view.data_bytes < _LEAST_PREFETCHED_L2S * target.l2_bytes:
        return 0
    ahead = _LEAD_VECTORS * target.lanes(view.dtype.itemsize)
    return 2 * rows * side.h if 0 < side.h < 2 * ahead else ahead


def _grid(view: Forward, spec: FilterSpec, threads: int) -> Grid:
    """Whole rows where they are not too long, and whole tiles of them."""
    pixels, units = (
        spec.line.acc.lanes // spec.interleaved,
        view.groups * view.oc // spec.interleaved,
    )
    room = _BOX_VECTORS * pixels
    if threads > 1:
        room = min(room, view.pixels * units // (ITEMS_PER_THREAD * threads))
    tile_rows = min(view.h.dst, _rows(view, spec) * view.h.phases)
    w = Cut(view.w.dst, ceil_div(view.w.dst, max(room // tile_rows, 16 * pixels)))
    h = Cut(view.h.dst, ceil_div(view.h.dst, tile_rows * max(1, room // (w.longest * tile_rows))))
    cuts, room = [], room // (w.longest * h.longest)
    for size in (units, view.d.dst, view.mb):
        cuts.append(cut := Cut(size, ceil_div(size, max(1, room))))
        room //= cut.longest
    unit_cut, d, n = cuts
    return Grid(n, d, h, w, unit_cut, n.parts * d.parts * h.parts * w.parts, view.oc == 1)


def _schedule(
    view: Forward, spec: FilterSpec, layout: MemoryDesc, engine: Engine, cycles: float
) -> Schedule:
    phases, rows = view.h.phases, _rows(view, spec)
    src_lead, dst_lead = (_lead(view, side, rows, engine.target) for side in (view.src, view.dst))
    # The CPU follows only so many planes at once. Within L3, that costs less than prefetching.
    is_deep = view.ic > 8 and view.data_bytes > 2 * _LEAST_PREFETCHED_L2S * engine.target.l2_bytes
    channel_rows = is_deep * ((rows - 1) * view.h.dense_stride + view.h.kernel)
    (d, h, w), prefetching = view.axes, (src_lead, dst_lead, channel_rows)
    plan = FilterPlan(d, h, w, phases, view.ic, view.oc, view.src, view.dst, *prefetching)
    sweep = Call(spec, plan)
    threads = engine.threads_for(cycles)
    grid = _grid(view, spec, threads)
    call = Call(CoverSpec(), CoverPlan(sweep, rows, phases, True, grid))
    weights, before = pack_first(view, layout, engine)
    scratch_bytes = spec.line.acc.rows * engine.target.vector_bytes
    step = Step(call, grid.items, threads, scratch_bytes, [])
    return forward_schedule(view.desc, engine, step, weights, before)
