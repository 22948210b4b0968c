"""Depthwise and small-group convolution, with several whole groups along the lanes of a vector.

For a group of several channels, a shuffle first repeats each input channel across the group's
lanes. It needs contiguous channels, and loses when there are too few to fill a vector.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from math import gcd, prod
from typing import NamedTuple

import numpy as np

from nbdnn.conv.costs import far_lines, price
from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.forward import (
    GROUP,
    IC,
    OC,
    Addressing,
    Forward,
    forward_schedule,
    forward_view,
)
from nbdnn.conv.parts.boxes import Cut, Grid, evened, make_grid
from nbdnn.conv.parts.packing import pack_first, packing_counts
from nbdnn.conv.parts.product import slowness
from nbdnn.conv.sliding.line import ITEMS_PER_THREAD, CoverPlan, CoverSpec, Line, choose_line
from nbdnn.conv.words import dot_for
from nbdnn.dispatch.offer import Offer, Skip
from nbdnn.eltwise.chain import EpilogueSpec
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.moves import narrowed
from nbdnn.layouts.window import Axis, ceil_div
from nbdnn.runtime.program import Engine, Schedule, Step
from nbdnn.runtime.spec import Call, Spec
from nbdnn.simd.target import Target

MOST_ROWS = 14
_BOX_VECTORS = 4096
# Smaller data lies in L3, and the loads are the limit. But the CPU follows masked loads badly.
_LEAST_PREFETCHED_L2S, _LEAST_PREFETCHED_L2S_IF_MASKED = 10, 3


class Unit(NamedTuple):
    """The groups in one vector."""

    src: int
    dst: int
    channel: int
    groups: int


@dataclass(frozen=True)
class DepthwiseSpec(Spec):
    factory = "nbdnn.conv.sliding.depthwise_kernel:depthwise_kernel"
    line: Line
    stacked: int  # rows of taps whose bytes share a word, for a dot product
    ic: int
    oc: int
    groups: int  # in a vector
    deep: bool
    masked: bool
    prefetches: bool  # what later outputs read and write
    src: np.dtype
    epilogue: EpilogueSpec


class DepthwisePlan(NamedTuple):
    d: Axis
    h: Axis
    w: Axis
    phases: int
    src: Addressing
    dst: Addressing
    units: list[Unit]
    sources: list[int]
    src_lead: int  # how far ahead to prefetch
    dst_lead: int


def groups_in_vector(view: Forward, target: Target) -> int:
    lanes = target.lanes(view.dtype.itemsize)
    if view.groups == 1:
        raise Skip("needs several groups")
    if max(view.ic, view.oc) > lanes:
        raise Skip(f"needs a group to fit in {lanes} lanes, got {view.ic} to {view.oc} channels")
    groups = min(view.groups, lanes // max(view.ic, view.oc))
    sides = ("src", view.desc.src, view.src, view.ic), ("dst", view.desc.dst, view.dst, view.oc)
    for role, tensor, addressing, channels in sides:
        if addressing.contiguous != "channels":
            raise Skip(f"needs contiguous channels in {role}, got {tensor.layout}")
        if tensor.blocks and addressing.block % channels:
            raise Skip(f"needs whole groups in each block of {role}, got {channels} channels")
        if tensor.blocks:
            groups = gcd(addressing.block // channels, 1 << (groups.bit_length() - 1))
    return groups


def load_flags(view: Forward, groups: int, lanes: int, target: Target) -> tuple[bool, bool]:
    """Whether loads need a mask, and whether they need a prefetch."""
    masked = view.groups % groups > 0 or groups * min(view.ic, view.oc) < lanes
    far_l2s = _LEAST_PREFETCHED_L2S_IF_MASKED if masked else _LEAST_PREFETCHED_L2S
    return masked, view.data_bytes > far_l2s * target.l2_bytes


def sliding_counts(
    view: Forward, line: Line, groups: int, masked: bool, target: Target, stacked: int = 1
) -> dict[str, float]:
    vectors = view.pixels * ceil_div(view.groups, groups)
    lines = vectors * view.ic * prod(axis.kernel * axis.in_range_share for axis in (view.d, view.h))
    ideal, loads, tiles = line.counts(view.w)
    load_cost = target.masked_cost(view.src_dtype.itemsize) if masked else 1
    return {
        "depthwise_call": 1,
        "depthwise_product": lines / stacked * ideal * slowness(view.dtype, line.dot),
        "depthwise_load": (lines * loads + vectors) * load_cost,
        "depthwise_line": (lines / stacked + vectors) * tiles,
        "depthwise_far_line": far_lines(view.data_bytes, target),
    }


def offer(request: ConvDesc, engine: Engine) -> Offer:
    view, target = forward_view(request, "direct"), engine.target
    groups = groups_in_vector(view, target)
    lanes = narrowed(target.lanes(view.dtype.itemsize), groups * max(view.ic, view.oc))
    permutes = max(view.ic, view.oc) > 1
    if permutes and (view.dtype.itemsize, lanes) not in target.permutes:
        raise Skip(
            f"needs an instruction that permutes {lanes} lanes of {view.desc.arithmetic.lanes}"
        )
    line = choose_line(view, view.w, target, lanes, MOST_ROWS)
    layout = view.weights_layout((GROUP, OC, IC), (GROUP, groups), (OC, view.oc))
    dot = dot_for(view.desc, view.desc.src.dtype, target) if view.src_dtype.itemsize == 1 else None
    stacked = 1
    if dot and view.h.kernel > 1 and not permutes and lanes >= dot.width:
        stacked = ceil_div(view.h.kernel, ceil_div(view.h.kernel, dot.width))
        line = replace(line, acc=replace(line.acc, dtype=np.dtype(np.int32)), dot=dot)
        layout = layout.with_type(dot.weights)
    masked, prefetches = load_flags(view, groups, lanes, target)
    spec = DepthwiseSpec(
        line=line,
        stacked=stacked,
        ic=view.ic,
        oc=view.oc,
        groups=groups,
        deep=view.d.kernel > 1,
        masked=masked,
        prefetches=prefetches,
        src=view.src_dtype,
        epilogue=view.epilogue,
    )
    counts = sliding_counts(view, line, groups, masked, target, stacked)
    cycles = price(**counts, **packing_counts(view, layout))
    schedule = partial(_schedule, view, spec, layout, engine, cycles)
    return Offer(view.with_weights(layout), cycles, schedule=schedule)


def l1_blocking(view: Forward, line: Line, units: int, target: Target) -> tuple[Cut, int]:
    """Spans of units, and a row so short that the inputs it leaves for the next stay in L1."""
    room = target.l1_bytes // (line.acc.lanes * view.dtype.itemsize)
    tap_rows, rows, w = view.d.kernel * view.h.kernel, line.acc.rows, view.w
    least_need = tap_rows * ((rows - 1) * line.stride + w.kernel) + view.ic * view.taps
    together = 1 if view.desc.src.blocks else max(1, min(units, room // least_need))
    cut = Cut(units, ceil_div(units, together))
    columns = (room // cut.longest - view.ic * view.taps) // tap_rows
    return cut, max(w.phases, (columns - w.extent) // w.stride // rows) * rows


def _grid(view: Forward, line: Line, units: int, target: Target, threads: int) -> Grid:
    (cut, longest_row), rows, w = l1_blocking(view, line, units, target), line.acc.rows, view.w
    share = view.pixels * cut.parts // (ITEMS_PER_THREAD * threads) if threads > 1 else view.pixels
    pixels = max(min(_BOX_VECTORS // cut.longest, share), min(longest_row, w.dst), w.phases * rows)
    return evened(make_grid(view, pixels, longest_row)._replace(units=cut), threads)


def list_units(view: Forward, groups: int) -> list[Unit]:
    return [
        Unit(
            src=view.src.channel(first * view.ic),
            dst=view.dst.channel(first * view.oc),
            channel=first * view.oc,
            groups=min(groups, view.groups - first),
        )
        for first in range(0, view.groups, groups)
    ]


def _sources(spec: DepthwiseSpec) -> list[int]:
    """For each input channel of a group, the lane in which each output lane finds it; as words."""
    acc = spec.line.acc
    groups = np.minimum(np.arange(acc.lanes) // spec.oc, spec.groups - 1)
    lanes = np.arange(spec.ic)[:, None] + groups * spec.ic
    numbers = np.resize(lanes, max(2, lanes.size)).astype(f"i{acc.dtype.itemsize}")
    return numbers.view(np.int64).tolist()


def sweep_call(view: Forward, spec: Spec, rows: int, units: list[Unit], sources: list[int]) -> Call:
    """It prefetches a row of outputs ahead or, if there is only one, two tiles of `rows`."""
    src, dst = view.src, view.dst
    leads = view.h.stride * src.h or 2 * rows * view.w.stride * src.w, dst.h or 2 * rows * dst.w
    return Call(spec, DepthwisePlan(*view.axes, view.w.phases, src, dst, units, sources, *leads))


def _schedule(
    view: Forward, spec: DepthwiseSpec, layout: MemoryDesc, engine: Engine, cycles: float
) -> Schedule:
    units = list_units(view, spec.groups)
    phases, rows = view.w.phases, spec.line.acc.rows
    sweep = sweep_call(view, spec, rows, units, _sources(spec))
    threads = engine.threads_for(cycles)
    grid = _grid(view, spec.line, len(units), engine.target, threads)
    call = Call(CoverSpec(), CoverPlan(sweep, rows, phases, False, grid))
    weights, before = pack_first(view, layout, engine)
    scratch_bytes = rows * engine.target.vector_bytes
    step = Step(call, grid.items, threads, scratch_bytes, [])
    return forward_schedule(view.desc, engine, step, weights, before)
