"""The weights' gradient by the product kernel: rows are input channels, and steps are outputs.

src is read where it lies, and diff_dst is staged a panel at a time. It loses with few channels.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from nbdnn.conv.costs import far_lines, price
from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.forward import Addressing, Forward
from nbdnn.conv.gradients.partials import Partials, Splits, gradient_view, mirrored, split_count
from nbdnn.conv.parts import product
from nbdnn.conv.parts.boxes import Cut, Grid, make_grid
from nbdnn.conv.parts.packing import Panels, make_panels
from nbdnn.conv.parts.product import Batch, Product, ProductPlan, ProductSpec, Run, Scout
from nbdnn.conv.parts.staging import Spatial, Staging, make_staging
from nbdnn.dispatch.offer import Offer
from nbdnn.layouts.moves import narrowed
from nbdnn.layouts.window import Axis, ceil_div
from nbdnn.runtime.memory import LINE_BYTES, Layout
from nbdnn.runtime.program import Engine, Schedule
from nbdnn.runtime.spec import Call, Spec
from nbdnn.simd.targets import Target

_SUMS_SHARE_OF_L2 = 0.3
_MOST_IC = 256
_BOX_PIXELS = 128


class Tables(NamedTuple):
    """Where each lies in a thread's scratch, in bytes."""

    rows: int
    runs: int
    staged: int


class DirectGradientPlan(NamedTuple):
    product: Product
    d: Axis
    h: Axis
    w: Axis
    src: Addressing
    groups: int
    ic: int
    oc: int
    columns: int
    panels: int
    chunk_ic: int
    chunks: int
    staging: Staging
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


def _panels(view: Forward, target: Target) -> Panels:
    itemsize = view.dtype.itemsize
    granule = max(2, narrowed(target.lanes(itemsize), view.oc))
    acc = product.choose_tile(target, view.dtype, view.oc, granule, False)
    room = int(target.l2_bytes * _SUMS_SHARE_OF_L2) // (view.taps * acc.columns * itemsize)
    chunk_ic = ceil_div(view.ic, ceil_div(view.ic, max(acc.rows, min(room, _MOST_IC))))
    return make_panels(view, acc, chunk_ic, chunk_ic)


def offer(request: ConvDesc, engine: Engine) -> Offer:
    view = gradient_view(request, "direct")
    panels = _panels(view, engine.target)
    acc, units = panels.acc, view.groups * panels.per_group * panels.chunks
    steps = units * view.pixels * view.taps * prod(axis.in_range_share for axis in view.axes)
    tiles = ceil_div(panels.chunk_ic, acc.rows)
    cycles = price(
        direct_call=2,
        product=steps * product.rows_cycles(acc, panels.chunk_ic),
        product_run=steps * (tiles + 2) / min(view.w.dst, _BOX_PIXELS),
        product_tile=steps * (tiles + 4) / _BOX_PIXELS,
        move=units * view.pixels * (2 + acc.vectors * (1.5 if view.dst.c == 1 else 4)),
        packed_line=2 * panels.layout.nbytes / LINE_BYTES,
        direct_far_line=far_lines(view.data_bytes, engine.target),
    )
    return Offer(view.desc, cycles, schedule=partial(schedule, view, engine, cycles))


def schedule(view: Forward, engine: Engine, cycles: float) -> Schedule:
    panels = _panels(view, engine.target)
    acc, units = panels.acc, view.groups * panels.per_group * panels.chunks
    # A box is one piece of a long sum.
    pixels = min(_BOX_PIXELS, product.piece_steps(view.dtype))
    grid = make_grid(view, pixels, pixels)
    wanted = ceil_div(grid.boxes, product.MOST_NARROW_PIECES)
    boxes = Cut(grid.boxes, split_count(view, panels.layout, units, grid.boxes, wanted + 1))
    sums_dtype = product.sums_dtype(view.dtype, boxes.longest)
    partials = Partials(view, engine, panels.layout, sums_dtype, boxes.parts)

    row = grid.w.longest * acc.columns
    plane = grid.h.longest * row
    staged = Addressing(grid.d.longest * plane, acc.columns, 0, 1, plane, row, acc.columns)
    scratch = Layout()
    tables = Tables(
        rows=scratch.reserve_table(int, panels.chunk_ic + product.MOST_LEAD),
        runs=scratch.reserve_table(Run, pixels + 1),
        staged=scratch.reserve(grid.n.longest * staged.n * view.dtype.itemsize),
    )
    src_step = view.w.stride * view.src.w
    # The scout fetches the cache lines of the channels that come next.
    scout = Scout(product.MOST_LEAD - acc.rows, src_step * view.dtype.itemsize, True)
    product_plan = ProductPlan(src_step, acc.columns, acc.columns, scout, Batch(), 0, [])
    channels = min(acc.columns, view.oc)
    plan = DirectGradientPlan(
        product.make_product(ProductSpec(acc, sums_dtype), product_plan),
        *view.axes,
        src=view.src,
        groups=view.groups,
        ic=view.ic,
        oc=view.oc,
        columns=acc.columns,
        panels=panels.per_group,
        chunk_ic=panels.chunk_ic,
        chunks=panels.chunks,
        staging=make_staging(
            mirrored(view), engine.target, Spatial(1, 1, 1), staged, channels, grid.w.longest
        ),
        boxes=boxes,
        splits=partials.record(),
        tables=tables,
        grid=grid,
    )
    call = Call(DirectGradientSpec(view.dtype, sums_dtype), plan)
    return partials.schedule(call, boxes.parts * units, cycles, scratch.nbytes)
