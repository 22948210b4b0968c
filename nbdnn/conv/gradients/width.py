"""The weights' gradient as dot products of staged planes, for layers with few channels.

A register tile holds several taps by several output channels. Its lanes are neighbouring pixels,
which are added up at the end of each piece.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import product as combinations
from typing import NamedTuple

from nbdnn.conv.costs import far_lines, price
from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.forward import GROUP, IC, OC, Forward
from nbdnn.conv.gradients import direct
from nbdnn.conv.gradients.partials import (
    SPLIT_PIXELS,
    WIDE,
    Partials,
    Splits,
    gradient_view,
    mirrored,
    split_count,
)
from nbdnn.conv.parts.boxes import Cut, Grid, make_grid
from nbdnn.conv.parts.planes import PlaneLayout, Planes, halo, phase_count
from nbdnn.conv.parts.product import piece_steps
from nbdnn.conv.parts.staging import Spatial
from nbdnn.dispatch.offer import Offer, Skip
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.window import ceil_div
from nbdnn.runtime.lazy import lazy
from nbdnn.runtime.memory import LINE_BYTES, Layout
from nbdnn.runtime.program import Engine, Schedule
from nbdnn.runtime.spec import Call, Spec
from nbdnn.simd.shape import Shape
from nbdnn.simd.target import Target

_MOST_ROWS, _MOST_VECTORS = 9, 4
_BOX_SHARE_OF_L2 = 0.25
_UNITS_TOGETHER = 8
_SPLIT_CYCLES = 500_000  # These repay a split even of few pixels.
_MOST_STAGED_BYTES, _MOST_ROWS_IN_ALL = 16 << 20, 1 << 14


class TilePlan(NamedTuple):
    dst_channel: int
    rows: list[int]


@dataclass(frozen=True)
class TileSpec(Spec):
    """Called as `(live, rows, src, diff_dst, steps, sums)`, for a range of rows."""

    factory = "nbdnn.conv.gradients.width_kernel:tile_kernel"
    acc: Shape


class DotsPlan(NamedTuple):
    dots: Call
    tile_rows: int
    rows: int  # of one group
    columns: int
    panels: int  # of one group
    ic: int
    oc: int
    groups: int
    unit_groups: int  # that are staged together
    units: Cut
    piece_steps: int
    src: Planes
    dst: Planes
    staged_src: int
    staged_dst: int
    staged_size: int
    boxes: Cut  # into splits
    splits: Splits
    grid: Grid


@dataclass(frozen=True)
class DotsSpec(Spec):
    factory = "nbdnn.conv.gradients.width_kernel:dots_kernel"
    vector: Shape


@dataclass(frozen=True)
class Design:
    view: Forward
    target: Target

    @lazy
    def acc(self) -> Shape:
        view, lanes = self.view, self.target.lanes(self.view.dtype.itemsize)
        most_vectors = _MOST_VECTORS if self.target.registers > 16 else 2
        vectors = ceil_div(view.oc, ceil_div(view.oc, most_vectors))
        rows = min(_MOST_ROWS, (self.target.registers - vectors - 2) // vectors)
        return Shape(view.dtype, rows, vectors, lanes, lanes)

    @lazy
    def unit_groups(self) -> int:
        view, lanes = self.view, self.acc.lanes
        transposes = "channels" in (view.src.contiguous, view.dst.contiguous)
        return min(view.groups, ceil_div(lanes, min(view.ic, view.oc))) if transposes else 1

    @lazy
    def grid(self) -> Grid:
        view, lanes = self.view, self.acc.lanes
        pixel_bytes = (
            self.unit_groups * (view.ic * phase_count(view) + view.oc) * view.dtype.itemsize
        )
        pixels = min(
            256 * lanes,
            max(16 * lanes, int(self.target.l2_bytes * _BOX_SHARE_OF_L2) // pixel_bytes),
        )
        return make_grid(view, pixels, max(4 * lanes, pixels // (1 + 2 * halo(view.h))))

    @lazy
    def src(self) -> PlaneLayout:
        box = Spatial(self.grid.d.longest, self.grid.h.longest, self.grid.w.longest)
        return PlaneLayout(self.view, self.target, box, self.unit_groups * self.view.ic)

    @lazy
    def dst(self) -> PlaneLayout:
        # Seen as flat, both must have rows of one length.
        width, channels = self.src.extent.w, self.unit_groups * self.view.oc
        return PlaneLayout(mirrored(self.view), self.target, self.src.box, channels, width)

    @lazy
    def layout(self) -> MemoryDesc:
        return self.view.weights_layout((GROUP, OC, IC), (OC, self.acc.columns))

    def cycles(self) -> float:
        view, acc, grid = self.view, self.acc, self.grid
        boxes = view.mb * grid.boxes // grid.n.parts * ceil_div(view.groups, self.unit_groups)
        sets = view.groups * ceil_div(view.oc, acc.vectors)
        steps = view.pixels * self.src.extent.w // self.src.box.w // acc.lanes + 1
        tiles = sets * ceil_div(rows := view.ic * view.taps, acc.rows)
        live = rows / ceil_div(rows, acc.rows)
        loads = live + acc.vectors / 2
        calls = view.mb * view.d.dst * grid.h.parts * grid.w.parts + steps / piece_steps(view.dtype)
        return price(
            width_gradient_call=2,
            width_gradient_serial=tiles * steps * loads / (grid.boxes * view.groups),
            width_gradient_product=tiles * steps * max(live * acc.vectors / 2, loads, 4),
            width_gradient_tile=tiles * calls * (4 + live),
            width_gradient_move=boxes * (self.src.cycles() + self.dst.cycles()),
            width_gradient_vector=boxes * (self.src.size + self.dst.size) / acc.lanes / 2,
            width_gradient_line=4 * self.layout.nbytes / LINE_BYTES,
            width_gradient_far_line=far_lines(view.data_bytes, self.target),
        )


def offer(request: ConvDesc, engine: Engine) -> Offer:
    view = gradient_view(request, "direct")
    if (rows := view.ic * view.taps) > _MOST_ROWS_IN_ALL:
        raise Skip(f"needs at most {_MOST_ROWS_IN_ALL} weights for each output channel, got {rows}")
    design = Design(view, engine.target)
    if (nbytes := (design.src.size + design.dst.size) * view.dtype.itemsize) > _MOST_STAGED_BYTES:
        raise Skip(f"needs a box to fit in {_MOST_STAGED_BYTES} bytes, got {nbytes}")
    cycles = design.cycles()
    return Offer(view.desc, cycles, schedule=partial(_schedule, design, engine, cycles))


def _schedule(design: Design, engine: Engine, cycles: float) -> Schedule:
    view, acc, grid, src, dst = design.view, design.acc, design.grid, design.src, design.dst
    unit_count, itemsize = ceil_div(view.groups, design.unit_groups), view.dtype.itemsize
    units = Cut(
        unit_count, ceil_div(unit_count, 1 if design.unit_groups > acc.lanes else _UNITS_TOGETHER)
    )
    work = max(view.pixels / SPLIT_PIXELS, cycles / _SPLIT_CYCLES)
    boxes = Cut(grid.boxes, split_count(work, design.layout, units.parts, grid.boxes))
    partials = Partials(view, engine, design.layout, WIDE, boxes.parts)
    taps = list(combinations(*(range(axis.kernel) for axis in view.axes)))
    rows = [src.shift(channel, tap) for channel in range(view.ic) for tap in taps]
    tile_plan = TilePlan(
        dst.staged.c,
        rows,
    )
    scratch = Layout()
    # The last vector of a plane, and the last tile of channels, read past the end.
    staged_src = scratch.reserve((src.size + acc.lanes) * itemsize)
    staged_dst = scratch.reserve((dst.size + acc.vectors * dst.staged.c + acc.lanes) * itemsize)
    plan = DotsPlan(
        dots=Call(TileSpec(acc), tile_plan),
        tile_rows=acc.rows,
        rows=len(rows),
        columns=acc.columns,
        panels=ceil_div(view.oc, acc.vectors),
        ic=view.ic,
        oc=view.oc,
        groups=view.groups,
        unit_groups=design.unit_groups,
        units=units,
        piece_steps=piece_steps(view.dtype),
        src=src.record(),
        dst=dst.record(),
        staged_src=staged_src,
        staged_dst=staged_dst,
        staged_size=scratch.nbytes // itemsize,
        boxes=boxes,
        splits=partials.record(dst.staged),
        grid=grid,
    )
    call = Call(DotsSpec(Shape(view.dtype, 1, 1, acc.lanes)), plan)
    fallback = direct.schedule(view, engine, cycles)
    return partials.schedule(call, boxes.parts * units.parts, cycles, scratch.nbytes, fallback)
