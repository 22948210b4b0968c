"""Turns a Winograd design into the plan that its kernel walks."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import product as combinations
from math import ceil, prod
from typing import NamedTuple

from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.forward import Addressing, forward_view, pointers
from nbdnn.conv.parts import product
from nbdnn.conv.parts.boxes import Cut
from nbdnn.conv.parts.packing import Panels, pack_first
from nbdnn.conv.parts.product import Batch, Product, ProductPlan, ProductSpec, Run
from nbdnn.conv.parts.staging import Staging, make_staging
from nbdnn.conv.parts.store import store_call
from nbdnn.conv.winograd.design import Design, Lattice
from nbdnn.conv.winograd.transform import (
    Schemes,
    Strides,
    TransformPlan,
    TransformSpec,
    dense_strides,
    probes,
    temporary_vectors,
)
from nbdnn.dispatch.offer import Offer
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.window import ceil_div, round_up
from nbdnn.runtime.memory import LINE_BYTES, Layout, odd_lines
from nbdnn.runtime.program import Engine, Schedule, Step
from nbdnn.runtime.spec import NO_CALL, Call, Spec
from nbdnn.simd.shape import Shape

TILE_OUTPUTS = (2, 4, 5, 6)
_BLOCKS_PER_THREAD = 4
# Below this, calling the product once for all points saves more than reading U twice costs.
_SMALL_U_SHARE_OF_L2 = 0.5


class Strip(NamedTuple):
    """Neighbouring tiles along w: their first output, and how many outputs are wanted."""

    first_tile: int  # within the block
    tiles: int
    n: int
    d: int
    h: int
    w: int
    live_d: int
    live_h: int
    reach_w: int  # from the first output to past the last


class Tables(NamedTuple):
    """Where each lies in a thread's scratch, in bytes."""

    strips: int
    diverted: int
    v_rows: int
    sums_rows: int
    dst_rows: int
    staged: int
    planes: int
    sums: int
    u: int
    m: int
    v: int


class Weights(NamedTuple):
    """Offsets and sizes in elements; see `Derived`."""

    panels: int
    columns: int
    chunks: int
    chunk_ic: int
    point_size: int
    point_stride: int
    taps: int
    scales: int
    scales_pitch: int
    u: int
    on_the_fly: bool
    transform: Call


class Products(NamedTuple):
    product: Product
    points: int
    points_per_call: int
    u_step: int  # in bytes, if the next point of U is prefetched
    v_tile: int
    v_point: int
    m_tile: int
    m_point: int
    runs: list[Run]  # one for each chunk


class Sweep(NamedTuple):
    """Blocks go through a channels-last tensor from end to end, so the products can prefetch it.

    They keep a row of tiles ahead. Sizes are in bytes; `step` is for each step of a product.
    """

    lead: int = 0
    per_tile: int = 0
    step: int = 0


class Fallback(NamedTuple):
    """Direct sums for one staged tile."""

    product: Product
    rows: list[int]
    runs: list[Run]


class WinogradPlan(NamedTuple):
    d: Lattice
    h: Lattice
    w: Lattice
    blocks: Cut  # of the tiles of one group, in units of `tile_unit`
    tile_unit: int
    tiles: int
    strip_tiles: int
    across_phases: bool
    tile_step: int  # between the first outputs of a strip's tiles
    staged_tile: int
    staged_column: int
    ic: int
    padded_ic: int
    oc: int
    sums_pitch: int
    dst: Addressing
    reads_in_place: bool
    staging: Staging
    staged_size: int
    from_src: Call
    from_staged: Call
    to_sums: Call
    store: Call
    weights: Weights
    products: Products
    fallback: Fallback
    src_sweep: Sweep
    dst_sweep: Sweep
    tables: Tables


@dataclass(frozen=True)
class WinogradSpec(Spec):
    factory = "nbdnn.conv.winograd.kernel:winograd_kernel"
    vector: Shape


def offer(outputs: int, request: ConvDesc, engine: Engine) -> Offer:
    view = forward_view(request, "winograd")
    design = Design.of(view, engine.target, outputs)
    cycles = design.cycles()
    return Offer(
        view.with_weights(design.layout),
        cycles,
        schedule=partial(_schedule, design, engine, cycles),
    )


def _products(design: Design, tiles: int) -> Products:
    view, acc, panels, points = design.view, design.acc, design.panels, design.points
    itemsize, point_size = view.dtype.itemsize, design.derived.point_size
    # Each transform walks one tile's points in order; the jumps fall to the products, which have time.
    v_point, m_point = design.padded_ic, acc.unfolded.width
    v_tile, m_tile = (odd_lines(points * pitch, itemsize) for pitch in (v_point, m_point))
    u_step = 0
    if design.prefetches_u:
        u_step = min(2 * LINE_BYTES, ceil_div(acc.width * itemsize, ceil_div(tiles, acc.rows)))
    plan = ProductPlan(
        src_step=acc.fold,
        weights_step=acc.width,
        sums_pitch=m_tile,
        scout=product.NO_SCOUT,
        batch=Batch(v_point, design.derived.point_stride, m_point),
        dst_block_stride=0,
        values=[],
    )
    runs = [
        Run(
            first,
            0 if design.on_the_fly else chunk * point_size,
            ceil_div(min(panels.chunk_ic, view.ic - first), acc.fold),
            True,
        )
        for chunk, first in enumerate(range(0, view.ic, panels.chunk_ic))
    ]
    small = design.u_bytes < design.target.l2_bytes * _SMALL_U_SHARE_OF_L2
    multiply = product.make_product(ProductSpec(acc, view.dtype), plan)
    return Products(
        multiply, points, points if small else 1, u_step, v_tile, v_point, m_tile, m_point, runs
    )


def _sweep(
    design: Design, tensor: MemoryDesc, strides: Addressing, reach: tuple[int, ...]
) -> Sweep:
    view, acc = design.view, design.acc
    if tensor.blocks or strides.c != 1 or view.groups > 1 or tensor.size != prod(tensor.shape):
        return Sweep()
    per_tile = tensor.nbytes // design.tiles
    steps = design.points * design.panels.per_group * view.ic / acc.fold / acc.rows
    leads = (n * s * axis.dilation for n, s, axis in zip(reach, strides[-3:], view.axes) if n > 1)
    lead = next(leads, 0) * view.dtype.itemsize
    return Sweep(lead, per_tile, min(LINE_BYTES, ceil(per_tile / steps)))


@lru_cache(maxsize=32)
def _fallback(schemes: Schemes, panels: Panels, staged: Strides) -> Fallback:
    acc, ic = panels.acc, panels.layout.shape[2]

    def offset(d: int, h: int, w: int) -> int:
        return d * staged.d + h * staged.h + w * staged.w

    outputs = combinations(*(range(0, s.outputs * s.stride, s.stride) for s in schemes))
    taps = [offset(*tap) for tap in combinations(*(range(scheme.taps) for scheme in schemes))]
    runs = (
        (
            first + tap,
            (first * len(taps) + index * panels.chunk_ic) * acc.columns,
            ceil_div(min(panels.chunk_ic, ic - first), acc.fold),
        )
        for first in range(0, ic, panels.chunk_ic)
        for index, tap in enumerate(taps)
    )
    plan = ProductPlan(acc.fold, acc.width, acc.unfolded.width, product.NO_SCOUT, Batch(), 0, [])
    return Fallback(
        product.make_product(ProductSpec(acc, acc.dtype), plan),
        [offset(*output) for output in outputs],
        product.in_pieces(runs, plan, acc.dtype),
    )


def _schedule(design: Design, engine: Engine, cycles: float) -> Schedule:
    view, schemes, acc, derived = design.view, design.schemes, design.acc, design.derived
    dtype, lanes, pitch, panels = view.dtype, design.lanes, design.padded_ic, design.panels
    threads = engine.threads_for(cycles)
    # Whole register tiles to each block, unless there is only one block.
    row_tiles = ceil_div(design.tiles, acc.rows)
    blocks = design.blocks
    if threads > 1 and design.u_bytes < design.target.l2_bytes:
        blocks = min(row_tiles, round_up(max(blocks, _BLOCKS_PER_THREAD * threads), threads))
    cut = Cut(row_tiles, blocks)
    tiles = min(design.tiles, cut.longest * acc.rows)
    products = _products(design, tiles)

    d, h, w = schemes
    strip_span = design.strip_span
    staged_strides = dense_strides((d.span, h.span, strip_span), pitch, pitch)
    staged = Addressing(0, pitch, 0, 1, *staged_strides[:3])
    if design.across_phases:
        staged_strides = staged_strides._replace(w=design.strip_tiles * pitch)
    steps = design.staging_steps
    src = view.src
    src_strides = Strides(
        steps.d * src.d, steps.h * src.h, view.w.dilation * src.w, src.block, src.block_stride
    )
    points = tuple(scheme.points for scheme in schemes)
    outputs = tuple(scheme.outputs for scheme in schemes)
    v_strides, sums_pitch = dense_strides(points, products.v_point, pitch), acc.unfolded.width
    inputs = TransformSpec("inputs", schemes, dtype, lanes)
    to_sums = TransformPlan(
        dense_strides(points, products.m_point, sums_pitch),
        dense_strides(outputs, sums_pitch, sums_pitch),
        [],
    )

    scratch, itemsize = Layout(), dtype.itemsize
    scratch.reserve(LINE_BYTES)  # Which block is in V.
    strip_pixels = design.strip_tiles * prod(outputs)
    tables = Tables(
        strips=scratch.reserve_table(Strip, tiles + 1),
        diverted=scratch.reserve_table(int, tiles),
        v_rows=scratch.reserve_table(int, tiles + product.MOST_LEAD),
        sums_rows=scratch.reserve_table(int, strip_pixels),
        dst_rows=scratch.reserve_table(int, strip_pixels),
        staged=scratch.reserve(d.span * staged.d * itemsize),
        planes=scratch.reserve(temporary_vectors(schemes) * LINE_BYTES),
        sums=scratch.reserve(strip_pixels * sums_pitch * itemsize + 2 * LINE_BYTES),
        u=scratch.reserve(design.on_the_fly * design.points * derived.point_stride * itemsize),
        m=scratch.reserve(
            max(tiles * products.m_tile, design.points * products.m_point) * itemsize
        ),
        v=scratch.reserve(
            max(tiles * products.v_tile, design.points * products.v_point) * itemsize
        ),
    )
    plan = WinogradPlan(
        *design.lattices,
        blocks=cut,
        tile_unit=acc.rows,
        tiles=design.tiles,
        strip_tiles=design.strip_tiles,
        across_phases=design.across_phases,
        tile_step=1 if view.w.phases > 1 else w.outputs,
        staged_tile=pitch * (1 if design.across_phases else w.outputs * w.stride),
        staged_column=staged_strides.w,
        ic=view.ic,
        padded_ic=pitch,
        oc=view.oc,
        sums_pitch=sums_pitch,
        dst=view.dst,
        reads_in_place=design.reads_in_place,
        staging=make_staging(view, engine.target, steps, staged, view.ic, strip_span),
        staged_size=d.span * staged.d,
        from_src=Call(inputs, TransformPlan(src_strides, v_strides, probes(schemes))),
        from_staged=Call(inputs, TransformPlan(staged_strides, v_strides, probes(schemes))),
        to_sums=Call(TransformSpec("outputs", schemes, dtype, acc.lanes), to_sums),
        store=store_call(view, engine.target, acc.columns, dtype),
        weights=Weights(
            panels=panels.per_group,
            columns=acc.columns,
            chunks=panels.chunks,
            chunk_ic=panels.chunk_ic,
            point_size=derived.point_size,
            point_stride=derived.point_stride,
            taps=view.taps,
            scales=derived.scales,
            scales_pitch=derived.scales_pitch,
            u=derived.u,
            on_the_fly=design.on_the_fly,
            transform=derived.chunk_transform() if design.on_the_fly else NO_CALL,
        ),
        products=products,
        fallback=_fallback(schemes, panels, staged_strides),
        src_sweep=_sweep(
            design, view.desc.src, src, (d.span, h.span, ceil_div(tiles, view.w.phases) * w.span)
        ),
        dst_sweep=_sweep(
            design,
            view.desc.dst,
            view.dst,
            (d.outputs, h.outputs, ceil_div(tiles, view.w.phases) * w.outputs),
        ),
        tables=tables,
    )
    weights, before = pack_first(view, design.layout, engine)
    call = Call(WinogradSpec(Shape(dtype, 1, 1, lanes)), plan)
    items = view.groups * blocks * panels.per_group
    step = Step(call, items, threads, scratch.nbytes, pointers(view.desc, weights))
    return Schedule([*before.steps, step], before.shared_bytes)
