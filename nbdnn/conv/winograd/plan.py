"""Turns a Winograd design into the plan that its kernel walks."""

from __future__ import annotations

from functools import lru_cache, partial
from itertools import product as combinations
from math import prod

from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.forward import forward_schedule, forward_view
from nbdnn.conv.parts import product
from nbdnn.conv.parts.boxes import Cut
from nbdnn.conv.parts.packing import Panels, pack_first
from nbdnn.conv.parts.product import Batch, ProductPlan, ProductSpec, Run
from nbdnn.conv.parts.store import store_call
from nbdnn.conv.winograd.cost import estimate
from nbdnn.conv.winograd.design import Design
from nbdnn.conv.winograd.inputs import make_inputs, make_sweeps, make_tiling, staged_tile
from nbdnn.conv.winograd.records import (
    Fallback,
    Inputs,
    Products,
    Strip,
    Tables,
    Tiling,
    Weights,
    WinogradPlan,
    WinogradSpec,
)
from nbdnn.conv.winograd.transform import (
    Schemes,
    Strides,
    TransformPlan,
    TransformSpec,
    dense_strides,
)
from nbdnn.dispatch.offer import Offer
from nbdnn.layouts.window import ceil_div, round_up
from nbdnn.runtime.memory import LINE_BYTES, Layout, odd_lines
from nbdnn.runtime.program import Engine, Schedule, Step
from nbdnn.runtime.spec import NO_CALL, Call
from nbdnn.simd.shape import Shape

TILE_OUTPUTS = (2, 4, 5, 6)
_BLOCKS_PER_THREAD = 4
_SHARING_FACTOR = 6  # A U that is made in the call must also travel between the threads' caches.
# Below this, calling the product once for all points saves more than reading U twice costs.
_SMALL_U_SHARE_OF_L2 = 0.5


def offer(outputs: int, request: ConvDesc, engine: Engine) -> Offer:
    view = forward_view(request, "winograd")
    design = Design.of(view, engine.target, outputs)
    cycles = estimate(design)
    return Offer(
        view.with_weights(design.layout),
        cycles,
        schedule=partial(_schedule, design, engine, cycles),
    )


def _products(design: Design, inputs: Inputs, tiles: int, fetches_planes: bool) -> Products:
    view, acc, panels, points = design.view, design.acc, design.panels, design.points
    itemsize, point_size = view.dtype.itemsize, design.derived.point_size
    m_point = acc.unfolded.width
    m_tile = odd_lines(points * m_point, itemsize)
    u_step = min(2 * LINE_BYTES, ceil_div(acc.width * itemsize, ceil_div(tiles, acc.rows)))
    plan = ProductPlan(
        src_step=acc.fold,
        weights_step=acc.width,
        sums_pitch=m_tile,
        scout=product.NO_SCOUT,
        batch=Batch(inputs.v_point, design.derived.point_stride, m_point),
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
    per_call = points if small and not fetches_planes else 1
    multiply = product.make_product(ProductSpec(acc, view.dtype), plan)
    return Products(
        multiply,
        points,
        per_call,
        points // per_call * (panels.chunks if design.on_the_fly else 1),
        design.prefetches_u,
        u_step,
        [tile * inputs.v_tile for tile in range(tiles)],
        m_tile,
        m_point,
        runs,
    )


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
    plan = ProductPlan(acc.fold, acc.width, acc.unfolded.width, product.NO_SCOUT, Batch())
    return Fallback(
        product.make_product(ProductSpec(acc, acc.dtype), plan),
        [offset(*output) for output in outputs],
        product.in_pieces(runs, plan, acc.dtype),
    )


def _tiling(design: Design, threads: int) -> Tiling:
    """Blocks are whole register tiles, unless that would leave threads with uneven shares."""
    unit, blocks = design.acc.rows, design.blocks
    shares_panels = design.view.groups * design.panels.per_group % threads == 0
    if not shares_panels and design.tiles < _BLOCKS_PER_THREAD * threads * unit:
        return make_tiling(
            design, Cut(design.tiles, min(design.tiles, round_up(blocks, threads))), 1
        )
    row_tiles = ceil_div(design.tiles, unit)
    # Threads share out the blocks if U is small enough to read once more for each; else the panels.
    if threads > 1 and design.u_bytes < design.target.l2_bytes:
        blocks = min(row_tiles, round_up(max(blocks, _BLOCKS_PER_THREAD * threads), threads))
    elif not shares_panels:
        blocks = min(row_tiles, round_up(blocks, threads))
    return make_tiling(design, Cut(row_tiles, blocks), unit)


def _to_sums(design: Design, m_point: int) -> Call:
    schemes, acc, pitch = design.schemes, design.acc, design.acc.unfolded.width
    in_m = dense_strides(tuple(scheme.points for scheme in schemes), m_point, pitch)
    in_sums = dense_strides(tuple(scheme.outputs for scheme in schemes), pitch, pitch)
    return Call(
        TransformSpec("outputs", schemes, acc.dtype, acc.lanes), TransformPlan(in_m, in_sums, [])
    )


def _weights(design: Design) -> Weights:
    panels, derived = design.panels, design.derived
    return Weights(
        panels=panels.per_group,
        columns=design.acc.columns,
        chunks=panels.chunks,
        point_size=derived.point_size,
        point_stride=derived.point_stride,
        taps=design.view.taps,
        scales=derived.scales,
        scales_pitch=derived.scales_pitch,
        u=derived.u,
        on_the_fly=design.on_the_fly,
        transform=derived.chunk_transform() if design.on_the_fly else NO_CALL,
    )


def _tables(design: Design, tiles: int, products: Products, scratch: Layout) -> Tables:
    itemsize, pitch = design.view.dtype.itemsize, design.acc.unfolded.width
    strip_pixels = design.strip_tiles * prod(scheme.outputs for scheme in design.schemes)
    return Tables(
        strips=scratch.reserve_table(Strip, tiles + 1),
        sums_rows=scratch.reserve_table(int, strip_pixels),
        dst_rows=scratch.reserve_table(int, strip_pixels),
        sums=scratch.reserve(strip_pixels * pitch * itemsize + 2 * LINE_BYTES),
        u=scratch.reserve(
            design.on_the_fly * design.points * design.derived.point_stride * itemsize
        ),
        m=scratch.reserve(tiles * products.m_tile * itemsize),
    )


def _schedule(design: Design, engine: Engine, cycles: float) -> Schedule:
    view = design.view
    is_shared = view.needs_packing(design.layout) and not design.on_the_fly
    threads = engine.threads_for(cycles / (_SHARING_FACTOR if is_shared else 1))
    engine = engine._replace(threads=threads)
    tiling, scratch = _tiling(design, threads), Layout()
    tiles = min(design.tiles, tiling.blocks.longest * tiling.tile_unit)
    scratch.reserve(LINE_BYTES)  # Which block is in V, and whether it is the thread's first.
    inputs = make_inputs(design, "inputs", design.schemes, design.padded_ic, tiles, scratch)
    acc = design.acc
    steps = design.points * design.panels.per_group * view.ic / acc.fold / acc.rows
    src_sweep, dst_sweep = make_sweeps(design, tiles, steps)
    products = _products(design, inputs, tiles, bool(src_sweep.plane or dst_sweep.plane))
    plan = WinogradPlan(
        tiling=tiling,
        inputs=inputs,
        weights=_weights(design),
        products=products,
        ic=view.ic,
        oc=view.oc,
        to_sums=_to_sums(design, products.m_point),
        fallback=_fallback(design.schemes, design.panels, staged_tile(design, design.padded_ic)),
        store=store_call(view, engine.target, design.acc.columns, view.dtype),
        src_sweep=src_sweep,
        dst_sweep=dst_sweep,
        tables=_tables(design, tiles, products, scratch),
    )
    weights, before = pack_first(view, design.layout, engine)
    call = Call(
        WinogradSpec(Shape(view.dtype, 1, 1, design.lanes), view.src_dtype, view.epilogue.dst), plan
    )
    items = view.groups * tiling.blocks.parts * design.panels.per_group
    step = Step(call, items, threads, scratch.nbytes, [])
    return forward_schedule(view.desc, engine, step, weights, before)
