"""The kernels of `partials.py`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from nbdnn.conv.gradients.partials import (
    ITEM_SIZE,
    WIDE,
    BiasPlan,
    BiasSpec,
    Splits,
    TotalPlan,
    TotalSpec,
)
from nbdnn.conv.parts.boxes_kernel import Box, Range
from nbdnn.layouts.dtypes import numpy_type
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.runtime.record_types import WORDS, view
from nbdnn.simd import tile
from nbdnn.simd.index import divide, least
from nbdnn.simd.magnitude import highest, raise_peak
from nbdnn.simd.shuffle import unfold
from nbdnn.simd.values import WORD, Pointer, Tile
from nbdnn.simd.verb import verb

PIECE_TERMS = 64
_TWO_ONES = float(np.ones(2, numpy_type("bf16")).view(np.float32)[0])


@njit
def start_bias(splits: Splits, sums: Pointer, split: int, channels: Range) -> Any:
    """A split's sums for the bias, with those of these channels zeroed."""
    sums += split * splits.bias_size
    for channel in range(channels[0], channels[1]):
        view(WORDS, sums, 0)[channel] = 0
    return sums


@verb
def added(spec: BiasSpec, total: Tile, values: Tile) -> Tile:
    if not spec.dot:
        return total + values
    return tile.dot_add(spec.dot, values, Tile.full(values.shape, _TWO_ONES), total)


def bias_kernel(spec: BiasSpec) -> Entry:
    line, lanes, gathers = spec.line, spec.line.lanes, spec.gathers
    vector, line_width, wide_line = replace(line, vectors=1), line.width, replace(line, dtype=WIDE)
    wide = replace(vector, dtype=WIDE)
    folded = replace(wide, fold=lanes)
    unfolded = folded.unfolded

    def along_channels(
        plan: BiasPlan, dst: Pointer, box: Box, channels: Range, sums: Pointer
    ) -> None:
        (n0, n1), (d0, d1), (h0, h1), (w0, w1) = box
        channel, stop = channels
        while channel < stop:
            block, within = divide(channel, plan.dst.block)
            count = least(line_width, least(plan.dst.block - within, stop - channel))
            mask, step, first = (
                tile.lane_mask(line, 0, count),
                plan.dst.w,
                dst + block * plan.dst.block_stride + within,
            )
            total, piece, terms = tile.zeros(wide_line), tile.zeros(line), 0
            for n in range(n0, n1):
                for d in range(d0, d1):
                    for h in range(h0, h1):
                        row = first + n * plan.dst.n + d * plan.dst.d + h * plan.dst.h
                        for w in range(w0, w1):
                            piece = added(spec, piece, tile.load(line, row + w * step, mask))
                            terms += 1
                            if terms == PIECE_TERMS:
                                total, piece, terms = (
                                    total + tile.convert(piece, wide),
                                    tile.zeros(line),
                                    0,
                                )
            total += tile.convert(piece, wide)
            tile.store(total + tile.load(wide_line, sums + channel, count), sums + channel, count)
            channel += count

    @njit
    def add_run(total: Any, row: Pointer, size: int, step: int) -> Any:
        whole = 0 if gathers else size & -4 * lanes
        for i in range(0, whole, 4 * lanes):
            first = tile.load(vector, row + i) + tile.load(vector, row + i + lanes)
            second = tile.load(vector, row + i + 2 * lanes) + tile.load(vector, row + i + 3 * lanes)
            total += tile.convert(first + second, wide)
        for i in range(whole, size, lanes):
            if gathers:
                values = tile.load(vector, row + i * step, size - i, step)
            else:
                values = tile.load(vector, row + i, size - i)
            total += tile.convert(values, wide)
        return total

    def along_width(plan: BiasPlan, dst: Pointer, box: Box, channels: Range, sums: Pointer) -> None:
        (n0, n1), (d0, d1), (h0, h1), (w0, w1) = box
        size = w1 - w0
        if size * plan.dst.w == plan.dst.h:  # Rows that follow on make one run, and so do slices.
            size, h1 = size * (h1 - h0), h0 + 1
            if size * plan.dst.w == plan.dst.d:
                size, d1 = size * (d1 - d0), d0 + 1
        for channel in range(channels[0], channels[1]):
            block, within = divide(channel, plan.dst.block)
            first = dst + block * plan.dst.block_stride + within * plan.dst.c + w0 * plan.dst.w
            total = tile.zeros(folded)
            for n in range(n0, n1):
                for d in range(d0, d1):
                    for h in range(h0, h1):
                        row = first + n * plan.dst.n + d * plan.dst.d + h * plan.dst.h
                        total = add_run(total, row, size, plan.dst.w)
            tile.store(unfold(total) + tile.load(unfolded, sums + channel, 1), sums + channel, 1)

    span = (int, int)
    kernel = njit(along_channels if spec.along_channels else along_width)
    return Entry(kernel, (BiasPlan, vector.dtype, (span,) * 4, span, WIDE))


def total_kernel(spec: TotalSpec) -> Entry:
    partial, lanes, watches = spec.partial, spec.partial.lanes, spec.watches
    wide, result = (
        replace(partial, dtype=WIDE),
        replace(partial, dtype=spec.dtype if watches else WIDE),
    )
    largest = float(np.finfo(result.dtype).max)

    @njit
    def total(plan: TotalPlan, item: int, scratch: Any, sums: Pointer, totals: Pointer) -> int:
        peak, stop = tile.zeros(result), least((item + 1) * ITEM_SIZE, plan.size)
        for i in range(item * ITEM_SIZE, stop, lanes):
            acc, mask = tile.zeros(wide), tile.lane_mask(partial, 0, stop - i)
            for split in range(plan.splits):
                acc += tile.convert(tile.load(partial, sums + split * plan.pitch + i, mask), wide)
            narrowed = tile.convert(acc, result)
            tile.store(narrowed, totals + i, mask)
            peak = raise_peak(peak, narrowed)
        return watches * (not highest(peak) <= largest)

    return Entry(total, (TotalPlan, int, WORD, partial.dtype, spec.dtype))
