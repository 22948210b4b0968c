"""The weights' gradient by Winograd's algorithm, with the forward schemes transposed.

    V = B·src and Z = Aᵀ·diff_dst, per tile
    M[point] = V[point]ᵀ · Z[point]    diff_wei = Gᵀ·M

All tiles add to the same sums, so one that the forward guard would divert does harm only if such
tiles outweigh the others; then `direct.py` runs instead. It loses with few channels or few tiles.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from nbdnn.conv.costs import far_lines, price
from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.gradients import direct
from nbdnn.conv.gradients.partials import (
    WIDE,
    Partials,
    Splits,
    gradient_view,
    mirrored,
    split_count,
)
from nbdnn.conv.parts import product
from nbdnn.conv.parts.boxes import Cut
from nbdnn.conv.parts.packing import Panels, make_panels
from nbdnn.conv.parts.product import Batch, Product, ProductPlan, ProductSpec, Run
from nbdnn.conv.winograd.cost import staging_cycles
from nbdnn.conv.winograd.design import Design
from nbdnn.conv.winograd.inputs import make_inputs, make_sweeps, make_tiling
from nbdnn.conv.winograd.records import Inputs, Strip, Sweep, Tiling
from nbdnn.conv.winograd.scheme import Scheme
from nbdnn.conv.winograd.transform import TransformPlan, TransformSpec, dense_strides
from nbdnn.dispatch.offer import Offer
from nbdnn.layouts.window import Axis, ceil_div, round_up
from nbdnn.runtime.lazy import lazy
from nbdnn.runtime.memory import LINE_BYTES, Layout, odd_lines
from nbdnn.runtime.program import Engine, Schedule
from nbdnn.runtime.spec import Call, Spec
from nbdnn.simd.shape import Shape

TILE_OUTPUTS = (2, 4, 6)
# M may spill to L3, since each further chunk of it would transform diff_dst again.
_M_SHARE_OF_L2, _BLOCK_SHARE_OF_L2 = 2, 0.4
_LEAST_TILES, _MOST_TILES = 32, 64
# M is transformed back and emptied this often, since its rounding errors grow in that transform.
_ROUND_BLOCKS = 16
_SPLIT_TILES = 160  # Each split transforms its own M back.
_MOST_SWEEPING_UNITS = 16


class Tables(NamedTuple):
    """Where each lies in a thread's scratch, in bytes."""

    strips: int
    run: int
    ones: int
    m: int
    taps: int
    bias: int


class WinogradGradientPlan(NamedTuple):
    tiling: Tiling
    inputs: Inputs
    dst_tiling: Tiling
    gradients: Inputs
    product: Product
    rows: list[int]
    points: int
    points_per_call: int
    m_point: int
    to_taps: Call
    taps: int
    groups: int
    ic: int
    oc: int
    columns: int
    panels: int
    chunk_ic: int
    chunks: int
    round_blocks: int
    sweeps: bool  # whether to prefetch src and diff_dst, rather than M
    src_sweep: Sweep
    dst_sweep: Sweep
    blocks: Cut  # into splits
    splits: Splits
    tables: Tables


@dataclass(frozen=True)
class WinogradGradientSpec(Spec):
    factory = "nbdnn.conv.gradients.winograd_kernel:winograd_gradient_kernel"
    vector: Shape
    sums: Shape


@dataclass(frozen=True)
class GradientDesign:
    forward: Design

    @lazy
    def panels(self) -> Panels:
        design, view, lanes = self.forward, self.forward.view, self.forward.lanes
        acc = product.choose_tile(design.target, view.dtype, view.oc, lanes, False)
        room = (
            design.target.l2_bytes
            * _M_SHARE_OF_L2
            / (design.points * acc.columns * view.dtype.itemsize)
        )
        chunk_ic = round_up(
            ceil_div(view.ic, ceil_div(view.ic, max(lanes, int(room) // lanes * lanes))), lanes
        )
        return make_panels(view, acc, chunk_ic, chunk_ic)

    @lazy
    def blocks(self) -> Cut:
        design, panels = self.forward, self.panels
        tile_bytes = (
            design.points * (panels.chunk_ic + panels.acc.columns) * design.view.dtype.itemsize
        )
        fitting = int(design.target.l2_bytes * _BLOCK_SHARE_OF_L2) // tile_bytes
        return Cut(
            design.tiles, ceil_div(design.tiles, min(_MOST_TILES, max(_LEAST_TILES, fitting)))
        )

    @property
    def units(self) -> int:
        return self.forward.view.groups * self.panels.per_group * self.panels.chunks

    @lazy
    def dst(self) -> Design:
        """diff_dst in the same tiles and strips, as if it were the src of a kernel of one tap."""
        design = self.forward
        axes = [Axis(axis.dst, axis.dst, dilation=axis.phases) for axis in design.view.axes]
        d, h, w = (Scheme(scheme.outputs) for scheme in design.schemes)
        return Design(mirrored(design.view, axes), design.target, (d, h, w), design.strip_tiles)

    def cycles(self) -> float:
        design, panels, view, acc = self.forward, self.panels, self.forward.view, self.panels.acc
        points, tiles = self.units * design.points, design.tiles
        transformed = points * tiles * (panels.chunk_ic / design.lanes + acc.vectors)
        sums = points * panels.chunk_ic * acc.vectors
        staging = (
            staging_cycles(design) * panels.per_group + staging_cycles(self.dst) * panels.chunks
        )
        return price(
            winograd_gradient_call=2,
            winograd_gradient_serial=(sums * tiles + 8 * transformed)
            / (self.units * ceil_div(tiles, _SPLIT_TILES)),
            winograd_gradient_product=points * tiles * product.rows_cycles(acc, panels.chunk_ic),
            winograd_gradient_product_tile=points
            * self.blocks.parts
            * ceil_div(panels.chunk_ic, acc.rows)
            * 3,
            winograd_gradient_tile=2 * self.units * tiles,
            winograd_gradient_input=transformed,
            winograd_gradient_crowded=2 * transformed * design.crowding,
            winograd_gradient_spilled=transformed + sums * self.blocks.parts,
            winograd_gradient_weight=sums * 2,
            winograd_gradient_move=view.groups * staging,
            winograd_gradient_line=3 * panels.layout.nbytes / LINE_BYTES,
            winograd_gradient_far_line=far_lines(view.data_bytes, design.target),
        )


def offer(outputs: int, request: ConvDesc, engine: Engine) -> Offer:
    view = gradient_view(request, "winograd")
    design = GradientDesign(Design.of(view, engine.target, outputs))
    cycles = design.cycles()
    return Offer(view.desc, cycles, schedule=partial(_schedule, design, engine, cycles))


def _schedule(design: GradientDesign, engine: Engine, cycles: float) -> Schedule:
    forward, panels, acc, tiles = (
        design.forward,
        design.panels,
        design.panels.acc,
        design.blocks.longest,
    )
    view, schemes, itemsize = forward.view, forward.schemes, acc.dtype.itemsize
    splits = split_count(
        forward.tiles / _SPLIT_TILES, panels.layout, design.units, design.blocks.parts
    )
    blocks = Cut(design.blocks.parts, splits)
    sums_dtype = product.sums_dtype(view.dtype, ceil_div(blocks.longest, _ROUND_BLOCKS))
    partials = Partials(view, engine, panels.layout, sums_dtype, splits)

    scratch, tap_size = Layout(), panels.chunk_ic * acc.columns
    m_point = odd_lines(tap_size, itemsize)
    tables = Tables(
        strips=scratch.reserve_table(Strip, tiles + 1),
        run=scratch.reserve_table(Run, 1),
        ones=scratch.reserve(max(panels.chunk_ic, acc.columns) * itemsize),
        m=scratch.reserve(forward.points * m_point * itemsize),
        taps=scratch.reserve(view.taps * tap_size * itemsize),
        bias=scratch.reserve(acc.columns * WIDE.itemsize),
    )
    inputs = make_inputs(forward, "inputs", schemes, panels.chunk_ic, tiles, scratch)
    gradients = make_inputs(design.dst, "gradients", schemes, acc.columns, tiles, scratch)
    batch = Batch(inputs.v_point, gradients.v_point, m_point)
    product_plan = ProductPlan(
        inputs.v_tile, gradients.v_tile, acc.columns, product.NO_SCOUT, batch
    )
    in_m = dense_strides(tuple(scheme.points for scheme in schemes), m_point, tap_size)
    in_taps = dense_strides(tuple(scheme.taps for scheme in schemes), tap_size, tap_size)
    to_taps = TransformSpec("weight_gradients", schemes, view.dtype, acc.lanes)
    src_sweep, dst_sweep = make_sweeps(forward, tiles, forward.points * panels.chunk_ic / acc.rows)
    small = panels.chunk_ic * acc.vectors < 128 and not (src_sweep.plane or dst_sweep.plane)
    plan = WinogradGradientPlan(
        tiling=make_tiling(forward, design.blocks, 1),
        inputs=inputs,
        dst_tiling=make_tiling(design.dst, design.blocks, 1),
        gradients=gradients,
        product=product.make_product(ProductSpec(acc, view.dtype), product_plan),
        rows=list(range(panels.chunk_ic)),
        points=forward.points,
        points_per_call=forward.points if small else 1,
        m_point=m_point,
        to_taps=Call(to_taps, TransformPlan(in_m, in_taps, [])),
        taps=view.taps,
        groups=view.groups,
        ic=view.ic,
        oc=view.oc,
        columns=acc.columns,
        panels=panels.per_group,
        chunk_ic=panels.chunk_ic,
        chunks=panels.chunks,
        round_blocks=_ROUND_BLOCKS,
        sweeps=design.units <= _MOST_SWEEPING_UNITS and not (src_sweep.plane and dst_sweep.plane),
        src_sweep=src_sweep,
        dst_sweep=dst_sweep,
        blocks=blocks,
        splits=partials.record(),
        tables=tables,
    )
    vector = Shape(view.dtype, 1, 1, acc.lanes)
    call = Call(WinogradGradientSpec(vector, replace(vector, dtype=sums_dtype)), plan)
    fallback = direct.schedule(view, engine, cycles)
    return partials.schedule(
        call, splits * design.units, cycles, scratch.nbytes, fallback, watches=False
    )
