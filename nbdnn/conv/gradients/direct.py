"""The weights' gradient by the product kernel: rows are input channels, and steps are outputs.

src is read where it lies, and diff_dst is staged a panel at a time. With few input channels a tile
would be too short, so the `padded` form stages src as well, and takes every tap for a row.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import product as combinations
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from nbdnn.conv.costs import far_lines, price
from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.forward import Addressing, Forward
from nbdnn.conv.gradients.partials import (
    SPLIT_PIXELS,
    Partials,
    Splits,
    gradient_view,
    mirrored,
    split_count,
    unit_spans,
)
from nbdnn.conv.parts import product
from nbdnn.conv.parts.boxes import Cut, Grid, make_grid
from nbdnn.conv.parts.packing import Panels, make_panels
from nbdnn.conv.parts.planes import PlaneLayout, Planes
from nbdnn.conv.parts.product import Batch, Product, ProductPlan, ProductSpec, Run, Scout
from nbdnn.conv.parts.staging import Spatial, Staging, make_staging
from nbdnn.dispatch.offer import Offer, Skip
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.moves import narrowed
from nbdnn.layouts.window import Axis, ceil_div, round_up
from nbdnn.runtime.memory import LINE_BYTES, Layout
from nbdnn.runtime.program import Engine, Schedule
from nbdnn.runtime.spec import Call, Spec
from nbdnn.simd.target import Dot, Target

_SUMS_SHARE_OF_L2 = 0.3
_MOST_IC = 256
_BOX_PIXELS = 128
_MOST_STAGED_BYTES = 1 << 20


class Tables(NamedTuple):
    """Where each lies in a thread's scratch, in bytes."""

    rows: int
    runs: int
    staged: int
    planes: int


class Sweep(NamedTuple):
    """Prefetches the next box of a channels-last tensor. In bytes, for each box and each step."""

    per_box: int
    step: int


class DirectGradientPlan(NamedTuple):
    product: Product
    d: Axis
    h: Axis
    w: Axis
    src: Addressing
    ic: int
    oc: int
    columns: int
    panels: int
    chunk_ic: int
    chunks: int
    staging: Staging
    staged_size: int
    tap_rows: list[int]  # empty unless `padded`
    planes: Planes
    src_sweep: Sweep
    dst_sweep: Sweep
    units: Cut
    boxes: Cut  # into splits
    splits: Splits
    tables: Tables
    grid: Grid


@dataclass(frozen=True)
class DirectGradientSpec(Spec):
    factory = "nbdnn.conv.gradients.direct_kernel:direct_gradient_kernel"
    scalar = True
    dtype: np.dtype
    sums_dtype: np.dtype


def _panels(view: Forward, target: Target, dot: Dot | None) -> Panels:
    itemsize = view.dtype.itemsize
    granule = max(4 if dot else 2, narrowed(target.lanes(itemsize), view.oc))
    acc = product.choose_tile(target, view.dtype, view.oc, granule, False, dot)
    room = int(target.l2_bytes * _SUMS_SHARE_OF_L2) // (view.taps * acc.columns * itemsize)
    chunk_ic = ceil_div(view.ic, ceil_div(view.ic, max(acc.rows, min(room, _MOST_IC))))
    return make_panels(view, acc, chunk_ic, chunk_ic)


def offer(padded: bool, request: ConvDesc, engine: Engine, dot: Dot | None = None) -> Offer:
    """With a `dot`, each element of the data is a word of narrow ones."""
    view = gradient_view(request, "direct")
    panels = _panels(view, engine.target, dot)
    acc, units = panels.acc, view.groups * panels.per_group * panels.chunks
    rows, taps, staging = (
        panels.chunk_ic,
        view.taps * prod(a.in_range_share for a in view.axes),
        0.0,
    )
    if padded:
        if view.ic > acc.rows or view.taps == 1:
            raise Skip(f"needs several taps, and at most {acc.rows} input channels in a group")
        planes = _planes(view, engine.target, _grid(view, padded))
        if planes.size * view.dtype.itemsize > _MOST_STAGED_BYTES:
            raise Skip(f"needs a box's inputs to fit in {_MOST_STAGED_BYTES} bytes")
        rows, taps, staging = view.ic * view.taps, 1, planes.cycles() / prod(planes.box)
    steps, tiles = units * view.pixels * taps, ceil_div(rows, acc.rows)
    cycles = price(
        direct_gradient_call=2,
        direct_gradient_unit=units * ceil_div(view.pixels, _BOX_PIXELS),
        direct_gradient_product=steps * product.rows_cycles(acc, rows),
        direct_gradient_run=steps * (tiles + 2) / min(view.w.dst, _BOX_PIXELS),
        direct_gradient_tile=steps * (tiles + 4) / _BOX_PIXELS,
        direct_gradient_move=units
        * view.pixels
        * (staging + 2 + acc.vectors * (1.5 if view.dst.c == 1 else 4)),
        direct_gradient_line=2 * panels.layout.nbytes / LINE_BYTES,
        direct_gradient_far_line=far_lines(view.data_bytes, engine.target),
    )
    return Offer(view.desc, cycles, schedule=partial(schedule, view, engine, cycles, padded, dot))


def _grid(view: Forward, padded: bool) -> Grid:
    """A box is one piece of a long sum."""
    grid = make_grid(view, _BOX_PIXELS, _BOX_PIXELS)
    if padded:
        return grid._replace(n=Cut(view.mb, view.mb), boxes=grid.boxes // grid.n.parts * view.mb)
    return grid


def _planes(view: Forward, target: Target, grid: Grid) -> PlaneLayout:
    return PlaneLayout(
        view, target, Spatial(grid.d.longest, grid.h.longest, grid.w.longest), view.ic
    )


def _sweep(tensor: MemoryDesc, strides: Addressing, steps: float, boxes: int) -> Sweep:
    if tensor.blocks or strides.c != 1 or tensor.size != prod(tensor.shape):
        return Sweep(0, 0)
    return Sweep(tensor.nbytes // boxes, min(LINE_BYTES, ceil(1.1 * tensor.nbytes / steps)))


def schedule(
    view: Forward, engine: Engine, cycles: float, padded: bool = False, dot: Dot | None = None
) -> Schedule:
    target, itemsize, grid = engine.target, view.dtype.itemsize, _grid(view, padded)
    panels = _panels(view, target, dot)
    acc, unit_count = panels.acc, view.groups * panels.per_group * panels.chunks
    # Small weights go all together, so that the data is read once, and from end to end.
    together = panels.layout.nbytes <= 2 * target.l2_bytes * _SUMS_SHARE_OF_L2
    parts, wanted = 1 if together else unit_count, ceil_div(grid.boxes, product.MOST_NARROW_PIECES)
    splits = split_count(view.pixels / SPLIT_PIXELS, panels.layout, parts, grid.boxes, wanted + 1)
    boxes, units = Cut(grid.boxes, splits), unit_spans(unit_count, parts, splits, engine.threads)
    sums_dtype = product.sums_dtype(view.dtype, boxes.longest)
    partials = Partials(view, engine, panels.layout, sums_dtype, boxes.parts, dot)

    row = grid.w.longest * acc.columns
    plane = grid.h.longest * row
    staged = Addressing(grid.d.longest * plane, acc.columns, 0, 1, plane, row, acc.columns)
    planes, scratch = _planes(view, target, grid), Layout()
    staged_size = round_up(grid.n.longest * staged.n, LINE_BYTES)
    tables = Tables(
        rows=scratch.reserve_table(int, panels.chunk_ic + product.MOST_LEAD),
        runs=scratch.reserve_table(Run, _BOX_PIXELS + 1),
        staged=scratch.reserve(staged_size * itemsize),
        planes=scratch.reserve(padded * planes.size * itemsize),
    )
    taps = combinations(*(range(axis.kernel * padded) for axis in view.axes))
    tap_rows = [planes.shift(channel, tap) for tap in taps for channel in range(view.ic)]
    steps = unit_count * view.pixels * ceil_div(len(tap_rows), acc.rows)
    steps = steps or unit_count * view.pixels * view.taps * ceil_div(panels.chunk_ic, acc.rows)
    src_sweep = _sweep(view.desc.src, view.src, steps, grid.boxes) if together else Sweep(0, 0)
    src_step = 1 if padded else view.w.stride * view.src.w
    # Failing a sweep, the scout fetches the cache lines of the channels that come next.
    scout = Scout(product.MOST_LEAD - acc.rows, src_step * itemsize, True)
    scout = product.NO_SCOUT if src_sweep.step or padded else scout
    product_plan = ProductPlan(src_step, acc.columns, acc.columns, scout, Batch())
    channels = min(acc.columns, view.oc)
    staging = make_staging(
        mirrored(view), target, Spatial(1, 1, 1), staged, channels, grid.w.longest
    )
    plan = DirectGradientPlan(
        product.make_product(ProductSpec(acc, sums_dtype, dot=dot), product_plan),
        *view.axes,
        src=view.src,
        ic=view.ic,
        oc=view.oc,
        columns=acc.columns,
        panels=panels.per_group,
        chunk_ic=panels.chunk_ic,
        chunks=panels.chunks,
        staging=staging,
        staged_size=staged_size,
        tap_rows=tap_rows,
        planes=planes.record() if padded else Planes(Spatial(0, 0, 0), [], staging),
        src_sweep=src_sweep,
        dst_sweep=_sweep(view.desc.dst, view.dst, steps, grid.boxes) if together else Sweep(0, 0),
        units=units,
        boxes=boxes,
        splits=partials.record(),
        tables=tables,
        grid=grid,
    )
    call = Call(DirectGradientSpec(view.dtype, sums_dtype), plan)
    fallback = schedule(view, engine, cycles) if padded else None
    return partials.schedule(call, boxes.parts * units.parts, cycles, scratch.nbytes, fallback)
