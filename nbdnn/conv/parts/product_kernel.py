"""The kernel of `product.py`, and the way that other kernels call it."""

from __future__ import annotations

from dataclasses import replace
from math import gcd
from typing import Any

from nbdnn.conv.parts.product import (
    Ahead,
    Output,
    Pixels,
    Product,
    ProductPlan,
    ProductSpec,
    Run,
    Sums,
    Terms,
)
from nbdnn.eltwise.epilogue import emit_operand_prefetches, store_channel_lanes
from nbdnn.layouts.moves import narrowed
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.runtime.memory import LINE_BYTES
from nbdnn.runtime.record_types import BYTES, view
from nbdnn.simd import tile
from nbdnn.simd.index import divide
from nbdnn.simd.shuffle import split, unfold
from nbdnn.simd.values import WORD, Pointer, Scalar, Tile
from nbdnn.simd.verb import verb

_STREAM_LEAD_BYTES = 4096


@verb
def store_output(
    spec: ProductSpec,
    total: Tile,
    output: Output,
    block_stride: Scalar,
    live: Scalar,
) -> None:
    if spec.epilogue is None:
        return
    channels, dst, dst_rows, table, channel = output
    columns, lanes = spec.acc.columns, total.shape.lanes
    if spec.is_partial:
        *whole, last = split(total, lanes)
        first = len(whole) * lanes
        parts: list[tuple[Tile, Scalar | None]] = [(part, None) for part in whole]
        parts.append((split(last, narrowed(lanes, columns - first))[0], channels - first))
        for index, (part, count) in enumerate(parts):
            rows = tile.indexed(part.shape, dst + index * lanes, dst_rows, live)
            first_channel = channel + index * lanes
            store_channel_lanes(spec.epilogue, table, first_channel, part, rows, count, live)
        return
    # The widest parts that divide both the tile and a block of dst.
    width = gcd(spec.dst_block or (lanes if columns % lanes else columns), columns)
    for index, part in enumerate(split(total, width)[: columns // width]):
        block, within = divmod(index * width, spec.dst_block or columns)
        rows = tile.indexed(part.shape, dst + block_stride * block + within, dst_rows, live)
        store_channel_lanes(spec.epilogue, table, channel + index * width, part, rows, None, live)


@verb
def prefetch_operands(spec: ProductSpec, output: Output, first: Scalar, live: Scalar) -> None:
    _, dst, dst_rows, table, _ = output
    if spec.epilogue:
        for place in tile.indexed(spec.acc, dst, dst_rows + first, live):
            emit_operand_prefetches(spec.epilogue, table, place, spec.acc.columns)


@verb
def prefetch_streams(spec: ProductSpec, rows: Any, output: Output, first: Scalar) -> None:
    """Sums too short to prefetch in their steps ask for later pixels once a tile."""
    _, dst, dst_rows, _, _ = output
    spans = [(row, 2 * LINE_BYTES) for row in rows]
    if spec.epilogue:
        places = tile.indexed(spec.acc, dst, dst_rows + first)
        spans += [(place, spec.acc.columns * place.dtype.itemsize) for place in places]
    for start, nbytes in spans:
        for offset in range(_STREAM_LEAD_BYTES, _STREAM_LEAD_BYTES + nbytes, LINE_BYTES):
            tile.prefetch(start + offset // start.dtype.itemsize)


def product_kernel(spec: ProductSpec) -> Entry:
    shape, prefetches, fuses = spec.acc, spec.prefetches, spec.epilogue is not None
    dot, reads_operands = (
        spec.dot,
        bool(spec.epilogue and spec.epilogue.elementwise_operands and not spec.dst_block),
    )
    sums_shape = replace(shape.unfolded, dtype=spec.sums_dtype)

    @njit
    def multiply(
        plan: ProductPlan,
        live: int,
        start: int,
        stop: int,
        pixels: Pixels,
        terms: Terms,
        sums: Sums,
        ahead: Ahead,
        output: Output,
    ) -> None:
        src_step, weights_step, last = plan.src_step, plan.weights_step, terms.run_count - 1
        fetch, scout = ahead.first, ahead.second
        scout_step = plan.scout.step if plan.scout.lead else ahead.second_step
        # Sums that go to dst in this very call need only one tile's room, which stays in L1.
        pitch = plan.sums_pitch * ((sums.accumulate > 0) | (output.channels == 0))
        for member in range(terms.batch):
            src = pixels.src + member * plan.batch.src
            weights = terms.weights + member * plan.batch.weights
            for first in range(start, stop, live):
                rows = tile.indexed(shape, src, pixels.rows + first)
                partial = sums.rows + member * plan.batch.sums + first * pitch
                accumulate = sums.accumulate
                later = src + pixels.rows[first + plan.scout.lead]
                if plan.scout.lead:
                    scout = view(BYTES, later + terms.runs[last].src, 0)
                if reads_operands and output.channels:
                    prefetch_operands(spec, output, first, live)
                if not prefetches and plan.streams:
                    prefetch_streams(spec, rows, output, first)
                acc = tile.zeros(shape)
                for index in range(terms.run_count):
                    run = terms.runs[index]
                    offset, line = run.src, weights + run.weights
                    if plan.scout.restarts:
                        scout = view(BYTES, later + offset, 0)
                    for _ in range(run.steps):
                        acc = tile.outer_add(acc, rows, offset, line, dot)
                        offset += src_step
                        line += weights_step
                        if prefetches:
                            tile.prefetch(fetch)
                            tile.prefetch(scout)
                            fetch += ahead.first_step
                            scout += scout_step
                    if run.closes:
                        total = tile.convert(unfold(acc), sums_shape)
                        places = tile.strided(sums_shape, partial, plan.sums_pitch)
                        if accumulate:
                            total += tile.load(sums_shape, places)
                        if fuses & (index == last) & (output.channels > 0):
                            channels, dst, dst_rows, table, channel = output
                            place = Output(channels, dst, dst_rows + first, table, channel)
                            store_output(spec, total, place, plan.dst_block_stride, live)
                        else:
                            tile.store(total, places, None, live)
                        accumulate = 1
                        acc = tile.zeros(shape)

    data = shape.dtype
    operands = (
        Pixels(data, WORD),
        Terms(data, Run, int, int),
        Sums(spec.sums_dtype, int),
        Ahead(BYTES.entry, int, BYTES.entry, int),
        Output(int, spec.epilogue.dst if spec.epilogue else data, WORD, WORD, int),
    )
    return Entry(multiply, (ProductPlan, int, int, int, *operands), variants=shape.rows)


@njit
def multiply_rows(
    product: Product,
    count: int,
    pixels: Pixels,
    terms: Terms,
    sums: Sums,
    ahead: Ahead,
    output: Output,
) -> Ahead:
    """Multiply `count` rows, in tiles as even as can be. Returns where prefetching has got to."""
    tiles = divide(count + product.rows - 1, product.rows)[0]
    live, taller = divide(count, tiles)
    middle, steps = taller * (live + 1), 0
    for index in range(terms.run_count):
        steps += terms.runs[index].steps * terms.batch
    if middle:
        product.multiply(live + 1, 0, middle, pixels, terms, sums, ahead, output)
    product.multiply(live, middle, count, pixels, terms, sums, after(ahead, taller * steps), output)
    return after(ahead, tiles * steps)


@njit
def nowhere(anything: Pointer) -> Output:
    """The output of a product whose sums stay in scratch."""
    return Output(0, anything, anything, anything, 0)


@njit
def after(ahead: Ahead, steps: int) -> Ahead:
    first, first_step, second, second_step = ahead
    return Ahead(first + steps * first_step, first_step, second + steps * second_step, second_step)


@njit
def stream(start: Pointer, step: int) -> Ahead:
    """One stream to prefetch, whose lines the two prefetches take in turn."""
    return Ahead(view(BYTES, start, 0), step, view(BYTES, start, step >> 1), step)
