"""Plans direct convolution: register tile, weight packing, boxes of outputs and their cost."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache, partial
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from nbdnn.conv.costs import awaited_lines, far_lines, price
from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.forward import Addressing, Forward, forward_schedule, forward_view
from nbdnn.conv.parts import product
from nbdnn.conv.parts.boxes import Cut, Grid, make_grid
from nbdnn.conv.parts.packing import (
    Panels,
    PanelSource,
    choose_panels,
    packing_counts,
    panel_source,
)
from nbdnn.conv.parts.product import Product
from nbdnn.conv.parts.store import store_call, store_counts
from nbdnn.conv.words import in_words
from nbdnn.dispatch.offer import Offer
from nbdnn.layouts.window import Axis, Segment, ceil_div
from nbdnn.runtime.memory import LINE_BYTES, Layout
from nbdnn.runtime.program import Engine, Schedule, Step
from nbdnn.runtime.spec import NO_CALL, Call, Spec
from nbdnn.simd.shape import Shape
from nbdnn.simd.target import Target

OC_BLOCKS = (16, 8, 4)

# Enough pixels to make streaming the weights cheap; few enough that their sums stay in cache.
_BOX_PIXELS = 800
_LEAST_BOX_PIXELS = 48
_GROUPED_BOX_BYTES = 256 << 10
_LONGEST_ROW = 128
_SHALLOW_TERMS = 32
_LEAST_STREAMED_BYTES = 24 << 20
_ITEMS_PER_THREAD, _ITEM_CYCLES = 8, 150_000


class Region(NamedTuple):
    """Pixels of a box that have the same taps in range."""

    first_pixel: int
    pixels: int
    d: int  # which segment of each axis
    h: int
    w: int


class Side(NamedTuple):
    axis: Axis
    segments: list[Segment]


class Tables(NamedTuple):
    """Where each lies in a thread's scratch, in bytes."""

    regions: int
    src_rows: int
    sums_rows: int
    dst_rows: int
    runs: int
    sums: int


class DirectPlan(NamedTuple):
    product: Product
    last_product: Product  # for the last panel, which may be narrower
    store: Call
    d: Side
    h: Side
    w: Side
    src: Addressing
    dst: Addressing
    ic: int
    oc: int
    fold_bits: int
    sums_pitch: int
    src_step: int
    piece_steps: int
    fuses_store: bool
    stores_apart: bool  # at least for the last panel
    weights: PanelSource
    tables: Tables
    grid: Grid


@dataclass(frozen=True)
class DirectSpec(Spec):
    factory = "nbdnn.conv.direct.kernel:direct_kernel"
    scalar = True
    dtype: np.dtype
    sums_dtype: np.dtype
    dst: np.dtype


def offer(oc_block: int, request: ConvDesc, engine: Engine) -> Offer:
    view = in_words(forward_view(request, "direct"), engine.target)
    panels = choose_panels(view, engine.target, oc_block)
    cycles = _cycles(view, panels, engine.target)
    schedule = partial(_schedule, view, panels, engine, cycles)
    return Offer(view.with_weights(panels.layout), cycles, schedule=schedule)


def _is_shallow(view: Forward) -> bool:
    """Whether sums are so short that upkeep counts for more than caches do."""
    return view.ic * view.taps <= _SHALLOW_TERMS


def _can_fuse_store(view: Forward, acc: Shape) -> bool:
    """Whether dst has contiguous channels, and each whole panel covers whole blocks of them."""
    if not view.desc.dst.blocks:
        return view.dst.contiguous == "channels"
    block = view.dst.block
    aligned = acc.columns % block == 0 and (view.groups == 1 or view.oc % block == 0)
    return aligned and block > 1 and block.bit_count() == 1 and view.oc >= acc.columns


def _last_tile(view: Forward, acc: Shape) -> Shape | None:
    """If the last panel is short, and a product of its own stores it."""
    rest = view.oc % acc.columns
    if not rest or view.desc.dst.blocks or not _can_fuse_store(view, acc):
        return None
    return replace(acc, vectors=ceil_div(rest * acc.fold, acc.lanes))


def _scout(view: Forward, acc: Shape, src_step: int, target: Target) -> product.Scout:
    itemsize, src_bytes = view.dtype.itemsize, prod(view.desc.src.shape) * view.dtype.itemsize
    if src_bytes < min(target.l2_bytes, prod(view.weights.shape) * itemsize // 2):
        return product.NO_SCOUT  # Both prefetches are better spent on the weights.
    tile_step = acc.rows * acc.fold * itemsize
    if view.src.c != 1:
        return product.Scout(product.MOST_LEAD, src_step * itemsize, True)
    if view.src.block_stride:
        return product.Scout(acc.rows, tile_step * view.w.stride, True)
    return product.Scout(2 * acc.rows, tile_step, False)


@lru_cache(maxsize=8)
def _regions(mb: int, axes: tuple[Axis, ...]) -> list[tuple[int, int, int]]:
    """Each size of region in pixels, how many there are, and their in-range taps in all."""
    found = {mb: (1, 1)}
    for axis in axes:
        before, found = found, {}
        for start, stop, first_tap, stop_tap in axis.segments():
            for pixels, (count, taps) in before.items():
                old = found.get(size := pixels * (stop - start), (0, 0))
                found[size] = old[0] + count, old[1] + taps * (stop_tap - first_tap)
    return [(pixels, *totals) for pixels, totals in found.items()]


def _cycles(view: Forward, panels: Panels, target: Target) -> float:
    acc, units, boxes = (
        panels.acc,
        view.groups * panels.per_group,
        ceil_div(view.pixels, _BOX_PIXELS),
    )
    last = _last_tile(view, acc) or acc
    ideal = tiles = tile_taps = listed_taps = 0.0
    for pixels, count, taps in _regions(view.mb, view.axes):
        # Each box tiles its own part of a region, so those at the borders leave short tiles.
        parts = min(boxes, ceil_div(pixels, acc.rows))
        region_tiles = units * parts * -(-pixels / parts // acc.rows)
        step = (panels.per_group - 1) * product.rows_cycles(acc, pixels / parts)
        step += product.rows_cycles(last, pixels / parts)
        ideal += view.groups * parts * taps * step * view.ic / acc.fold
        tiles, tile_taps = tiles + region_tiles * count, tile_taps + region_tiles * taps
        listed_taps += units * parts * taps
    joins = panels.ic_block == 1 or view.src.w * view.w.dilation == panels.ic_block * view.src.c
    runs = ceil_div(view.ic, panels.ic_block) / (view.w.kernel if joins else 1)
    pieces = ceil_div(view.ic * view.taps // acc.fold, product.piece_steps(view.dtype))
    # A group takes a little from each pixel, in a pattern that the CPU's prefetcher cannot follow.
    spilled = (view.groups > 1) * (view.src.c == 1) * min(1, view.data_bytes / 8 / target.l2_bytes)
    # Narrowing a vector takes as long whether or not it is full.
    extra_vectors = panels.per_group * acc.vectors - ceil_div(view.oc, target.lanes(4))
    narrowings = max(0, extra_vectors) * (view.epilogue.dst.itemsize < 4) * (acc.fold > 1)
    partial_stores = (view.oc % acc.columns > 0) + 2 * narrowings
    return price(
        direct_call=1,
        direct_spilled_line=spilled * max(view.data_bytes / LINE_BYTES, 2 * units * view.pixels),
        direct_partial_store=view.groups * view.pixels * partial_stores,
        direct_product=ideal * product.slowness(view.dtype, view.dot) * (not view.dot),
        direct_dot=ideal * bool(view.dot),
        direct_tile=tiles,
        direct_serial=ideal / units / ceil_div(view.pixels, _LEAST_BOX_PIXELS),
        product_run=tile_taps * runs,
        product_unfold=units * view.pixels * acc.vectors * pieces * (1 - 1 / acc.fold),
        direct_pixel=view.pixels,
        direct_region=units
        * panels.chunks
        * sum(count for _, count, _ in _regions(view.mb, view.axes)),
        direct_listed_run=listed_taps * runs,
        direct_far_line=far_lines(view.data_bytes, target),
        **packing_counts(view, panels.layout),
        cold_line=far_lines(panels.layout.nbytes, target),
        awaited_line=awaited_lines(panels.layout.nbytes, ideal, target),
        **({} if _can_fuse_store(view, acc) else store_counts(view, target)),
    )


def _grid(view: Forward, panels: Panels, threads: int, cycles: float) -> Grid:
    units = view.groups * panels.per_group
    most, longest_row = (size * (1 + 2 * _is_shallow(view)) for size in (_BOX_PIXELS, _LONGEST_ROW))
    if view.groups > 1 and view.src.c == 1:  # Each group goes over the whole box, a little a pixel.
        room = max(_GROUPED_BOX_BYTES, 4 * panels.layout.nbytes)
        most = min(most, max(_LEAST_BOX_PIXELS, room * view.pixels // view.data_bytes))
    # Within one small image, too few pixels have the same taps in range to fill a tile.
    regions = prod(len(axis.segments()) for axis in view.axes)
    images = ceil_div(2 * panels.acc.rows * regions * view.mb, view.pixels)
    whole = make_grid(view, most, longest_row, images)._replace(units=Cut(units, 1))
    if threads == 1:
        return whole
    # More items even out threads that drift apart, but each costs some cycles to start.
    items = threads * min(_ITEMS_PER_THREAD, ceil(cycles / threads / _ITEM_CYCLES))
    least = min(_LEAST_BOX_PIXELS, ceil_div(view.pixels, threads))
    pixels = min(most, max(least, ceil_div(view.pixels, items)))
    by_pixels = make_grid(view, pixels, longest_row, images)._replace(units=Cut(units, 1))
    # Each thread should keep to its own part of the larger operand.
    weights_are_larger = view.oc * view.taps > view.pixels
    by_panels, by_both = (
        grid._replace(units=Cut(units, units), boxes_first=weights_are_larger)
        for grid in (whole, by_pixels)
    )

    def span(grid: Grid) -> float:
        """The longest thread's share of the work."""
        size = grid.units.longest * (
            view.pixels / grid.boxes if grid.items > 4 * threads else grid.box_pixels
        )
        return ceil_div(grid.items, threads) * size + size * (grid.items < items) / 16

    order = (
        (by_panels, by_pixels, by_both) if weights_are_larger else (by_pixels, by_panels, by_both)
    )
    return min(enumerate(order), key=lambda entry: span(entry[1]) * (1 + entry[0] / 20))[1]


def _schedule(view: Forward, panels: Panels, engine: Engine, cycles: float) -> Schedule:
    threads = engine.threads_for(cycles)
    grid = _grid(view, panels, threads, cycles)
    scratch = Layout()
    weights, before = panel_source(view, panels, grid.boxes, engine, scratch)
    call = direct_call(view, panels, engine, grid, weights.source, scratch)
    step = Step(call, grid.items, threads, scratch.nbytes, [])
    return forward_schedule(view.desc, engine, step, weights.ref, before)


def direct_call(
    view: Forward, panels: Panels, engine: Engine, grid: Grid, weights: PanelSource, scratch: Layout
) -> Call:
    acc, pixels = panels.acc, grid.box_pixels
    d, h, w = sides = [Side(axis, list(axis.segments())) for axis in view.axes]
    piece_steps = product.piece_steps(view.dtype)
    chunk_pieces = ceil_div(min(panels.chunk_ic, view.ic) * view.taps // acc.fold, piece_steps)
    sums_dtype = product.sums_dtype(view.dtype, chunk_pieces * panels.chunks)
    # A run ends with a tap, a block of either tensor's channels, or a piece.
    channel_runs = panels.chunk_ic // panels.ic_block + ceil_div(panels.chunk_ic, view.src.block)
    sums_pitch = acc.unfolded.width
    tables = Tables(
        regions=scratch.reserve_table(Region, min(pixels, prod(len(s.segments) for s in sides))),
        src_rows=scratch.reserve_table(int, pixels + product.MOST_LEAD),
        sums_rows=scratch.reserve_table(int, pixels + product.MOST_LEAD),
        dst_rows=scratch.reserve_table(int, pixels + product.MOST_LEAD),
        runs=scratch.reserve_table(product.Run, (channel_runs + 1) * view.taps + chunk_pieces),
        sums=scratch.reserve(pixels * sums_pitch * sums_dtype.itemsize + 2 * LINE_BYTES),
    )
    along_width = panels.ic_block == 1
    src_step = view.w.dilation * view.src.w if along_width else acc.fold * view.src.c
    spec = product.ProductSpec(acc, sums_dtype, prefetches=not _is_shallow(view), dot=view.dot)
    if fuses_store := _can_fuse_store(view, acc):
        dst_block = view.dst.block if view.desc.dst.blocks else 0
        spec = replace(spec, epilogue=view.epilogue, dst_block=dst_block)
    last_spec, last = spec, _last_tile(view, acc)
    if last:
        last_spec = replace(spec, acc=last, is_partial=True)
    needs_store = not fuses_store or (view.oc % acc.columns and not last)
    product_plan = product.ProductPlan(
        src_step=src_step,
        weights_step=acc.width,
        sums_pitch=sums_pitch,
        scout=_scout(view, acc, src_step, engine.target),
        batch=product.Batch(),
        dst_block_stride=view.dst.block_stride,
        streams=view.src.c == 1 and view.data_bytes > _LEAST_STREAMED_BYTES,
    )
    plan = DirectPlan(
        product=product.make_product(spec if panels.per_group > 1 else last_spec, product_plan),
        last_product=product.make_product(last_spec, product_plan),
        store=store_call(view, engine.target, acc.columns, sums_dtype) if needs_store else NO_CALL,
        d=d,
        h=h,
        w=w,
        src=view.src,
        dst=view.dst,
        ic=view.ic,
        oc=view.oc,
        fold_bits=acc.fold.bit_length() - 1,
        sums_pitch=sums_pitch,
        src_step=src_step,
        piece_steps=piece_steps,
        fuses_store=fuses_store,
        stores_apart=bool(needs_store),
        weights=weights,
        tables=tables,
        grid=grid,
    )
    return Call(DirectSpec(view.dtype, sums_dtype, view.epilogue.dst), plan)
