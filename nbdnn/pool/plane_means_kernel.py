"""The kernel of `plane_means.py`."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

from nbdnn.eltwise.epilogue import store_channel_lanes
from nbdnn.pool.kernel import divided
from nbdnn.pool.plane_means import MeansPlan, MeansSpec
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.simd import tile
from nbdnn.simd.index import divide, least
from nbdnn.simd.shuffle import transpose
from nbdnn.simd.values import WORD, Pointer, Tile
from nbdnn.simd.verb import verb


@verb
def sum_of_rows(square: Tile) -> Tile:
    return reduce(operator.add, map(square.one_row, range(square.shape.rows)))


def means_kernel(spec: MeansSpec) -> Entry:
    square, lanes, epilogue = spec.square, spec.square.lanes, spec.epilogue

    @njit
    def average(
        plan: MeansPlan, item: int, scratch: Any, src: Pointer, dst: Pointer, _: Any, table: Any
    ) -> None:
        n, block = divide(item, plan.blocks)
        whole, stop = plan.pixels & -lanes, least((block + 1) * plan.block, plan.channels)
        for channel in range(block * plan.block, stop, lanes):
            first, live = src + n * plan.src_n + channel * plan.src_c, least(lanes, stop - channel)
            rest = tile.strided(square, first + whole, plan.src_c, live)
            sums = tile.load(square, rest, plan.pixels - whole)
            for pixel in range(0, whole, lanes):
                sums += tile.load(square, tile.strided(square, first + pixel, plan.src_c, live))
            means = divided(sum_of_rows(transpose(sums)), plan.pixels * 1.0)
            place = dst + n * plan.dst_n + channel
            store_channel_lanes(epilogue, table, channel, means, place, live)

    return Entry(average, (MeansPlan, int, WORD, spec.src, epilogue.dst, WORD, WORD))
