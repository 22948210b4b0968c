"""The kernels of `store.py`. They may read a vector's worth past the last channel of `sums`."""

from __future__ import annotations

from typing import Any

from nbdnn.conv.parts.store import StorePlan, StoreSpec
from nbdnn.eltwise.epilogue import store_channel_lanes, store_channel_rows
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.simd import tile
from nbdnn.simd.index import divide, least
from nbdnn.simd.shape import Shape
from nbdnn.simd.shuffle import consecutive, transpose
from nbdnn.simd.values import WORD, Pointer


def store_kernel(spec: StoreSpec) -> Entry:
    builders = {"channels": _along_channels, "width": _transposing, "nothing": _scattering}
    arguments = StorePlan, spec.sums_dtype, WORD, WORD, int, int, int, spec.epilogue.dst, WORD
    return Entry(njit(builders[spec.contiguous](spec)), arguments)


def _along_channels(spec: StoreSpec) -> Any:
    epilogue, lanes = spec.epilogue, spec.lanes
    vector = Shape(spec.sums_dtype, 1, 1, lanes)
    span = Shape(spec.sums_dtype, 1, spec.vectors, lanes)
    span_width = span.width

    def store(
        plan: StorePlan,
        sums: Pointer,
        sums_rows: Pointer,
        dst_rows: Pointer,
        pixels: int,
        channel: int,
        stop_channel: int,
        dst: Pointer,
        table: Pointer,
    ) -> None:
        block, within = divide(channel, plan.dst.block)
        while channel < stop_channel:
            out = dst + block * plan.dst.block_stride + within
            count = least(plan.dst.block - within, stop_channel - channel)
            if count >= span_width:
                count = span_width
                for p in range(pixels):
                    row = tile.load(span, sums + sums_rows[p])
                    store_channel_lanes(epilogue, table, channel, row, out + dst_rows[p])
            else:
                count = least(count, lanes)
                for p in range(pixels):
                    part = tile.load(vector, sums + sums_rows[p])
                    place = out + dst_rows[p]
                    store_channel_lanes(epilogue, table, channel, part, place, count)
            sums += count
            channel += count
            within += count
            if within == plan.dst.block:
                block, within = block + 1, 0

    return store


def _transposing(spec: StoreSpec) -> Any:
    epilogue, lanes = spec.epilogue, spec.lanes
    square, offsets = Shape(spec.sums_dtype, lanes, 1, lanes), Shape(WORD, 1, 1, lanes)

    def store(
        plan: StorePlan,
        sums: Pointer,
        sums_rows: Pointer,
        dst_rows: Pointer,
        pixels: int,
        channel: int,
        stop_channel: int,
        dst: Pointer,
        table: Pointer,
    ) -> None:
        for first in range(channel, stop_channel, lanes):
            live = stop_channel - first
            p = 0
            while p < pixels:
                count = least(lanes, pixels - p)
                count = consecutive(offsets, dst_rows + p, count)
                out = dst + dst_rows[p] + first * plan.dst.c
                places = tile.strided(square, out, plan.dst.c)
                tile.prefetch_rows(places)
                if (count == lanes) & (live >= lanes):
                    planes = transpose(
                        tile.load(
                            square, tile.indexed(square, sums + (first - channel), sums_rows + p)
                        )
                    )
                    store_channel_rows(epilogue, table, first, planes, places)
                    p += count
                    continue
                rows = tile.indexed(square, sums + (first - channel), sums_rows + p, count)
                planes = transpose(tile.load(square, rows))
                store_channel_rows(epilogue, table, first, planes, places, count, live)
                p += count

    return store


def _scattering(spec: StoreSpec) -> Any:
    epilogue, lanes = spec.epilogue, spec.lanes
    vector = Shape(spec.sums_dtype, 1, 1, lanes)

    def store(
        plan: StorePlan,
        sums: Pointer,
        sums_rows: Pointer,
        dst_rows: Pointer,
        pixels: int,
        channel: int,
        stop_channel: int,
        dst: Pointer,
        table: Pointer,
    ) -> None:
        step = plan.dst.c
        for first in range(channel, stop_channel, lanes):
            count = stop_channel - first
            for p in range(pixels):
                row = tile.load(vector, sums + sums_rows[p] + (first - channel))
                out = dst + dst_rows[p] + first * step
                store_channel_lanes(epilogue, table, first, row, out, count, None, step)

    return store
