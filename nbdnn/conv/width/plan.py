"""Plans convolution along width."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import product as combinations
from math import prod
from typing import NamedTuple

import numpy as np

from nbdnn.conv.costs import awaited_lines, far_lines, price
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
from nbdnn.conv.parts import product
from nbdnn.conv.parts.boxes import Cut, Grid, evened, make_grid
from nbdnn.conv.parts.packing import pack_first, packing_counts
from nbdnn.conv.parts.planes import PlaneLayout, Planes, halo, phase_count
from nbdnn.conv.parts.product import Batch, Product, ProductPlan, ProductSpec, Run
from nbdnn.conv.parts.staging import (
    RowMove,
    Spatial,
    row_move,
    row_move_cycles,
)
from nbdnn.dispatch.offer import Offer, Skip
from nbdnn.eltwise.chain import EpilogueSpec
from nbdnn.layouts.boxes import Loop
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.moves import Types
from nbdnn.layouts.window import ceil_div, round_up
from nbdnn.runtime.lazy import lazy
from nbdnn.runtime.memory import Layout, odd_lines
from nbdnn.runtime.program import Engine, Schedule, Step
from nbdnn.runtime.spec import NO_CALL, Call, Spec
from nbdnn.simd.shape import Shape
from nbdnn.simd.target import Target

_MOST_ROWS, _MOST_VECTORS = 6, 8
_BOX_SHARE_OF_L2 = 0.15
_LEAST_BOX_PIXELS = 256
_LONGEST_ROW = 512
_MOST_STAGED_BYTES = 16 << 20
_ITEMS_PER_THREAD = 4
_CHUNK_PLANES, _CHUNK_TERMS = 32, 256
_MANY_PLANES = 256  # Transposing to so many at once leaves nothing in L1.


class Tables(NamedTuple):
    """Where each lies in a thread's scratch, in bytes."""

    staged: int
    sums: int
    planes: int
    table: int


class Inward(NamedTuple):
    """An operand that lies as dst does, and so must be brought to planes of its own."""

    slot: int
    itemsize: int
    planes: int  # where in scratch, in bytes
    row: RowMove


class WidthPlan(NamedTuple):
    ic: int
    oc: int
    planes: Planes
    product: Product
    tile_width: int
    weights_group: int
    weights_rows: list[int]
    chunk_ic: int  # input channels of a group that are staged together
    weights_ic: int
    runs: list[Run]
    last_runs: list[Run]  # for the last chunk
    sums_pitch: int
    sums_depth: int  # 0 if each depth is finished before the next starts
    dst: Addressing
    finish: Call
    # Unless dst's rows are contiguous, results pass through planes in scratch.
    through_planes: bool
    inward: list[Inward]
    slots: int  # of the epilogue's table
    to_dst: RowMove
    tables: Tables
    grid: Grid


@dataclass(frozen=True)
class WidthSpec(Spec):
    factory = "nbdnn.conv.width.kernel:width_kernel"
    vector: Shape
    sums_dtype: np.dtype
    src: np.dtype
    dst: np.dtype


class FinishPlan(NamedTuple):
    sums_channel: int
    sums_row: int
    dst_channel: int
    dst_row: int


@dataclass(frozen=True)
class FinishSpec(Spec):
    factory = "nbdnn.conv.width.kernel:finish_kernel"
    vector: Shape
    epilogue: EpilogueSpec


def _bits(dtype: np.dtype) -> Types:
    return Types.of(dtype, dtype)


def _tile(view: Forward, target: Target) -> Shape:
    rows = ceil_div(view.oc, ceil_div(view.oc, _MOST_ROWS))
    spare = target.registers - 1 - (not product.is_fused(target, view.dtype))
    vectors = min(_MOST_VECTORS, spare // (rows + (rows > 1)))
    return Shape(view.dtype, rows, vectors, target.lanes(view.dtype.itemsize))


@dataclass(frozen=True)
class Design:
    view: Forward
    target: Target
    threads: int = 1

    @lazy
    def acc(self) -> Shape:
        return _tile(self.view, self.target)

    @lazy
    def chunk_ic(self) -> int:
        """The planes of many channels would not stay in cache together."""
        view, lanes = self.view, self.acc.lanes
        most = max(_CHUNK_PLANES // phase_count(view), _CHUNK_TERMS // view.taps, 1)
        most = round_up(most, lanes)
        if view.groups > 1 or view.ic <= 2 * most:
            return view.ic
        return round_up(ceil_div(view.ic, ceil_div(view.ic, most)), lanes)

    @property
    def chunks(self) -> int:
        return ceil_div(self.view.ic, self.chunk_ic)

    @lazy
    def grid(self) -> Grid:
        view = self.view
        room = int(self.target.l2_bytes * _BOX_SHARE_OF_L2) // view.dtype.itemsize
        per_pixel = self.chunk_ic * phase_count(view) + 2 * view.oc
        share = ceil_div(view.pixels, _ITEMS_PER_THREAD * self.threads if self.threads > 1 else 1)
        image = prod(axis.dst + halo(axis) for axis in view.axes)
        if "channels" in (view.src.contiguous, view.dst.contiguous):
            together = ceil_div(self.acc.lanes, min(view.ic, view.oc))
        else:
            together = max(1, min(room // (per_pixel * image), view.groups * share // view.pixels))
        units = Cut(view.groups, ceil_div(view.groups, together))
        pixels = min(share, room // (per_pixel * units.longest))
        least = _LEAST_BOX_PIXELS
        if units.parts < self.threads:
            outermost = next((n for n in (view.mb, view.d.dst, view.h.dst) if n > 1), 1)
            part = ceil_div(outermost, self.threads) * (view.pixels // outermost)
            least = min(least * (1 + (self.chunks > 1)), max(self.acc.width // 2, part))
        pixels = max(pixels, least, 2 * halo(view.w))
        # Square enough that the halo is a small part of what is staged.
        longest_row = max(min(_LONGEST_ROW, pixels // (1 + 2 * halo(view.h))), 4 * self.acc.lanes)
        return evened(make_grid(view, pixels, longest_row)._replace(units=units), self.threads)

    @lazy
    def box(self) -> Spatial:
        return Spatial(self.grid.d.longest, self.grid.h.longest, self.grid.w.longest)

    @lazy
    def planes(self) -> PlaneLayout:
        return PlaneLayout(
            self.view, self.target, self.box, self.grid.units.longest * self.chunk_ic
        )

    @property
    def staged(self) -> Addressing:
        return self.planes.staged

    @property
    def staged_size(self) -> int:
        """With room for the last tile, which reads past the last plane."""
        return self.planes.size + self.acc.width

    @property
    def flat_size(self) -> int:
        return round_up((self.box.h - 1) * self.staged.h + self.box.w, self.acc.width)

    @property
    def through_planes(self) -> bool:
        return self.view.dst.w != 1 or bool(self.view.desc.dst.blocks)

    @property
    def moves_all_channels(self) -> bool:
        return self.grid.units.parts == 1 and not self.view.desc.dst.blocks

    def outward_loops(self, pitch: int) -> tuple[Loop, Loop]:
        """The channels and pixels of a row that goes from planes to dst."""
        view, channels = self.view, self.grid.units.longest * self.view.oc
        return Loop(channels, pitch, view.dst.c), Loop(self.box.w, 1, view.dst.w)

    def cycles(self, layout: MemoryDesc) -> float:
        view, acc, grid, target = self.view, self.acc, self.grid, self.target
        columns = view.mb * grid.h.parts * grid.w.parts
        slices = columns * view.d.dst
        boxes = columns * grid.d.parts * grid.units.parts * view.ic / self.chunk_ic
        tiles = view.groups * slices * self.flat_size / acc.width * ceil_div(view.oc, acc.rows)
        terms, phases = view.ic * view.taps, phase_count(view)
        ideal = tiles * terms * acc.vectors * view.oc / ceil_div(view.oc, acc.rows) / 2
        moves = staging = boxes * self.planes.cycles()
        if self.through_planes:
            blocks = ceil_div(grid.units.longest * view.oc, view.dst.block)
            channels, pixels = self.outward_loops(self.flat_size)
            row = row_move_cycles(
                _bits(view.epilogue.dst),
                target,
                channels._replace(size=channels.size // blocks),
                pixels,
                self.moves_all_channels,
            )
            row *= 1 + len(view.epilogue.elementwise_operands)
            moves += slices * grid.units.parts * self.box.h * blocks * row
        results = (
            view.groups * view.oc * slices * self.box.h * (ceil_div(self.box.w, acc.lanes) + 1)
        )
        return price(
            width_call=1,
            cold_line=far_lines(layout.nbytes, target),
            width_product=ideal * product.slowness(view.dtype),
            width_load=tiles * terms * acc.vectors,
            width_tile=tiles * self.chunks,
            width_run=tiles * terms / max(self.chunk_ic, view.w.kernel / view.w.dense_stride),
            width_slice=view.groups * slices + boxes * phases,
            width_vector=results + boxes * self.staged_size / acc.lanes / 2,
            width_move=moves,
            width_strided=moves * (view.w.stride > 1),
            width_outward=moves - staging,
            width_scattered=moves * (view.src.c == 1) * min(1, self.planes.channels / _MANY_PLANES),
            width_serial=ideal * (view.groups == 1) * min(1, acc.width / view.pixels),
            width_far_line=far_lines(view.data_bytes, target),
            **packing_counts(view, layout),
            awaited_line=awaited_lines(layout.nbytes, ideal, target),
        )


def offer(request: ConvDesc, engine: Engine) -> Offer:
    view = forward_view(request, "direct")
    design = Design(view, engine.target)
    if (nbytes := design.staged_size * view.dtype.itemsize) > _MOST_STAGED_BYTES:
        raise Skip(f"needs a box's inputs to fit in {_MOST_STAGED_BYTES} bytes, got {nbytes}")
    layout = view.weights
    if layout.is_any or layout.blocks or layout.numpy_dtype != view.dtype:
        layout = view.weights_layout((GROUP, OC, IC))
    cycles = design.cycles(layout)
    schedule = partial(_schedule, design, layout, engine, cycles)
    return Offer(view.with_weights(layout), cycles, schedule=schedule)


def _runs(design: Design, weights: MemoryDesc, ic: int) -> tuple[ProductPlan, list[Run]]:
    """For a chunk of `ic` channels."""
    view, staged = design.view, design.staged
    d, h, w = view.axes
    weights_ic, (weights_d, weights_h, weights_w) = weights.strides[IC], view.tap_strides(weights)

    def place(b: int, kd: int, kh: int, kw: int) -> tuple[int, int]:
        weight = b * weights_ic + kd * weights_d + kh * weights_h + kw * weights_w
        return weight, design.planes.shift(b, (kd, kh, kw))

    # A run goes along the taps of one phase of w, or along the channels where they are more.
    apart = w.dense_stride
    if design.chunk_ic > ceil_div(w.kernel, apart):
        steps = weights_ic, staged.c
        runs = [
            (*place(0, *tap), ic) for tap in combinations(*(range(a.kernel) for a in view.axes))
        ]
    else:
        steps = apart * weights_w, w.phases
        firsts = combinations(*map(range, (ic, d.kernel, h.kernel, min(apart, w.kernel))))
        runs = [(*place(*first), ceil_div(w.kernel - first[3], apart)) for first in firsts]
    width = design.acc.width
    pitch = odd_lines(design.flat_size, view.dtype.itemsize)
    plan = ProductPlan(*steps, pitch, product.NO_SCOUT, Batch(0, width, width))
    return plan, product.in_pieces(runs, plan, view.dtype)


def _schedule(design: Design, layout: MemoryDesc, engine: Engine, cycles: float) -> Schedule:
    view, target, threads = design.view, engine.target, engine.threads_for(cycles)
    if threads > 1:
        design = Design(view, target, threads)
    acc, grid, staged, itemsize = design.acc, design.grid, design.staged, view.dtype.itemsize
    product_plan, runs = _runs(design, layout, design.chunk_ic)
    rest = view.ic % design.chunk_ic
    last_runs = _runs(design, layout, rest)[1] if rest else runs
    sums_dtype = product.sums_dtype(view.dtype, design.chunks * sum(run.closes for run in runs))
    pitch, channels = product_plan.sums_pitch, grid.units.longest * view.oc
    sums_depth = channels * pitch * (design.chunks > 1)
    sums_size = channels * pitch + (design.box.d - 1) * sums_depth + acc.lanes

    through_planes = design.through_planes
    epilogue = view.epilogue
    nothing, to_dst = RowMove(NO_CALL, False), design.outward_loops(pitch)
    from_dst = Loop(channels, view.dst.c, pitch), Loop(design.box.w, view.dst.w, 1)
    finish_strides = (pitch, staged.h) if through_planes else (view.dst.c, view.dst.h)
    vector = Shape(view.dtype, 1, 1, acc.lanes)

    scratch = Layout()
    tables = Tables(
        staged=scratch.reserve(design.staged_size * itemsize),
        sums=scratch.reserve(sums_size * sums_dtype.itemsize),
        planes=scratch.reserve(through_planes * channels * pitch * epilogue.dst.itemsize),
        table=scratch.reserve_table(int, epilogue.slots),
    )
    inward = [
        Inward(
            slot,
            dtype.itemsize,
            scratch.reserve(channels * pitch * dtype.itemsize),
            row_move(_bits(dtype), target, *from_dst),
        )
        for slot, _, dtype in epilogue.elementwise_operands * through_planes
    ]
    plan = WidthPlan(
        ic=view.ic,
        oc=view.oc,
        planes=design.planes.record(),
        product=product.make_product(ProductSpec(acc, sums_dtype, prefetches=False), product_plan),
        tile_width=acc.width,
        weights_group=layout.strides[GROUP],
        weights_rows=[channel * layout.strides[OC] for channel in range(view.oc)],
        chunk_ic=design.chunk_ic,
        weights_ic=layout.strides[IC],
        runs=runs,
        last_runs=last_runs,
        sums_pitch=pitch,
        sums_depth=sums_depth,
        dst=view.dst,
        finish=Call(
            FinishSpec(Shape(sums_dtype, 1, 1, acc.lanes), view.epilogue),
            FinishPlan(pitch, staged.h, *finish_strides),
        ),
        through_planes=through_planes,
        inward=inward,
        slots=epilogue.slots,
        to_dst=row_move(_bits(epilogue.dst), target, *to_dst, design.moves_all_channels)
        if through_planes
        else nothing,
        tables=tables,
        grid=grid,
    )
    weights, before = pack_first(view, layout, engine)
    call = Call(WidthSpec(vector, sums_dtype, view.src_dtype, epilogue.dst), plan)
    step = Step(call, grid.items, threads, scratch.nbytes, [])
    return forward_schedule(view.desc, engine, step, layout.first_element(weights), before)
