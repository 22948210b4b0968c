"""The kernel of `winograd.py`. An item is one split, one panel and one chunk of input channels."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbdnn.conv.gradients.partials import WIDE
from nbdnn.conv.gradients.partials_kernel import start_bias
from nbdnn.conv.gradients.winograd import WinogradGradientPlan, WinogradGradientSpec
from nbdnn.conv.parts.boxes_kernel import Range, take_part
from nbdnn.conv.parts.product import Ahead, Pixels, Run, Sums, Terms
from nbdnn.conv.parts.product_kernel import multiply_rows, nowhere, stream
from nbdnn.conv.winograd.inputs_kernel import STRIPS, fetch_planes, input_functions
from nbdnn.conv.winograd.strips_kernel import list_strips
from nbdnn.conv.winograd.transform import Guard
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.runtime.record_types import BYTES, WORDS, Table, view
from nbdnn.simd import tile
from nbdnn.simd.index import divide, least, most
from nbdnn.simd.values import WORD, Pointer

RUNS, WIDES = Table(Run), Table(WIDE)
WIDE_BYTES = WIDE.itemsize


@njit
def add_bias(
    plan: WinogradGradientPlan, strip: Any, diff_dst: Pointer, channels: Range, sums: Any
) -> None:
    """Add up the outputs of the strips' tiles: as boxes, or one by one where they are dilated."""
    d, h, w = plan.tiling.d, plan.tiling.h, plan.tiling.w
    while strip.tiles:
        images = strip.n, strip.n + 1
        if d.phases * h.phases * w.phases == 1:
            box = (
                images,
                (strip.d, strip.d + strip.live_d),
                (strip.h, strip.h + strip.live_h),
                (strip.w, strip.w + strip.reach_w),
            )
            plan.splits.add_bias(diff_dst, box, channels, sums)
        else:
            for i in range(strip.d, strip.d + strip.live_d * d.phases, d.phases):
                for j in range(strip.h, strip.h + strip.live_h * h.phases, h.phases):
                    run = strip.tiles if w.phases > 1 else strip.reach_w
                    for k in range(
                        strip.w, strip.w + strip.reach_w, w.phases if w.phases > 1 else w.axis.dst
                    ):
                        box = images, (i, i + 1), (j, j + 1), (k, least(k + run, w.axis.dst))
                        plan.splits.add_bias(diff_dst, box, channels, sums)
        strip += 1


@njit
def add_block_bias(
    plan: WinogradGradientPlan, scratch: Any, diff_dst: Pointer, channels: Range, sums: Pointer
) -> None:
    """A block is one term of a split's sum, however short its strips are."""
    first, stop = channels
    piece = view(WIDES, scratch, plan.tables.bias - first * WIDE_BYTES)
    for channel in range(first, stop):
        piece[channel] = 0.0
    add_bias(plan, view(STRIPS, scratch, plan.tables.strips), diff_dst, channels, piece)
    for channel in range(first, stop):
        sums[channel] += piece[channel]


def winograd_gradient_kernel(spec: WinogradGradientSpec) -> Entry:
    vector, wide, lanes = spec.vector, spec.sums, spec.vector.lanes
    data, itemsize = Table(vector.dtype), vector.dtype.itemsize
    largest = float(np.finfo(vector.dtype).max) / 2**24  # Leaves room for the transforms.
    _, transform_tiles = input_functions(vector)

    @njit
    def multiply(
        plan: WinogradGradientPlan, scratch: Any, span: Range, accumulate: int, x: Any, dy: Any
    ) -> None:
        """`x` and `dy` are each a tensor and the item's channels in it."""
        tiles, x_sweep, dy_sweep = span[1] - span[0], plan.src_sweep, plan.dst_sweep
        following = span[1], span[1] + tiles
        ahead = Ahead(
            view(BYTES, x[0], x_sweep.lead + span[1] * x_sweep.per_tile),
            x_sweep.step,
            view(BYTES, dy[0], dy_sweep.lead + span[1] * dy_sweep.per_tile),
            dy_sweep.step,
        )
        v, z = view(data, scratch, plan.inputs.v), view(data, scratch, plan.gradients.v)
        m, run = view(data, scratch, plan.tables.m), view(RUNS, scratch, plan.tables.run)
        run[0] = (0, 0, tiles, 1)
        ahead_step = least(128, divide(plan.product.rows * plan.columns * itemsize, tiles)[0])
        for point in range(0, plan.points, plan.points_per_call):
            if not plan.sweeps:
                ahead = stream(m + (point + 1) * plan.m_point, ahead_step)
            fetch_planes(x_sweep, x[0], following, x[1], point, plan.points)
            fetch_planes(dy_sweep, dy[0], following, dy[1], point, plan.points)
            ahead = multiply_rows(
                plan.product,
                plan.chunk_ic,
                Pixels(v + point * plan.inputs.v_point, plan.rows),
                Terms(z + point * plan.gradients.v_point, run, 1, plan.points_per_call),
                Sums(m + point * plan.m_point, accumulate),
                ahead,
                nowhere(m),
            )

    @njit
    def empty_m(plan: WinogradGradientPlan, scratch: Any, sums: Pointer, accumulate: bool) -> None:
        m, taps = view(data, scratch, plan.tables.m), view(data, scratch, plan.tables.taps)
        tap_size, planes = plan.chunk_ic * plan.columns, view(data, scratch, plan.inputs.planes)
        plan.to_taps(m, taps, tap_size, planes, Guard(m, m, 0, m))
        for i in range(0, plan.taps * tap_size, lanes):
            total = tile.convert(tile.load(vector, taps + i), wide)
            tile.store(total + tile.load(wide, sums + i) if accumulate else total, sums + i)

    @njit
    def correlate(
        plan: WinogradGradientPlan,
        item: int,
        scratch: Any,
        src: Pointer,
        diff_dst: Pointer,
        sums: Pointer,
        bias_sums: Pointer,
    ) -> int:
        strips, ones = (
            view(STRIPS, scratch, plan.tables.strips),
            view(data, scratch, plan.tables.ones),
        )
        for i in range(0, most(plan.chunk_ic, plan.columns), lanes):
            tile.store(tile.full(vector, 1.0), ones + i)
        split, unit = divide(item, plan.groups * plan.panels * plan.chunks)
        rest, chunk = divide(unit, plan.chunks)
        group, panel = divide(rest, plan.panels)
        sums += split * plan.splits.size + unit * plan.taps * plan.chunk_ic * plan.columns
        first_ic, first_oc = (
            group * plan.ic + chunk * plan.chunk_ic,
            group * plan.oc + panel * plan.columns,
        )
        ic = first_ic, least(first_ic + plan.chunk_ic, (group + 1) * plan.ic)
        oc = first_oc, least(first_oc + plan.columns, (group + 1) * plan.oc)
        adds_bias = plan.splits.has_bias * (chunk == 0)
        if adds_bias:
            bias_sums = start_bias(plan.splits, bias_sums, split, oc)

        sound = doubtful = 0.0  # How much the tiles that the guard passes, and the rest, may add.
        first, stop = take_part(plan.blocks, split)[1]
        for block in range(first, stop):
            first_tile, stop_tile = take_part(plan.tiling.blocks, block)[1]
            list_strips(plan.tiling, first_tile, stop_tile, strips)
            transform_tiles(plan.tiling, plan.inputs, scratch, strips, src, ic, (ones, ones))
            transform_tiles(
                plan.dst_tiling, plan.gradients, scratch, strips, diff_dst, oc, (ones, ones)
            )
            if adds_bias:
                add_block_bias(plan, scratch, diff_dst, oc, bias_sums)
            for index in range(stop_tile - first_tile):
                weight = 1.0 * view(data, scratch, plan.inputs.peaks)[index]
                weight *= view(data, scratch, plan.gradients.peaks)[index]
                if (
                    view(WORDS, scratch, plan.inputs.diverted)[index]
                    | view(WORDS, scratch, plan.gradients.diverted)[index]
                ):
                    doubtful += weight
                else:
                    sound += weight
            rounds, turn = divide(block - first, plan.round_blocks)
            multiply(plan, scratch, (first_tile, stop_tile), turn, (src, ic), (diff_dst, oc))
            if (turn == plan.round_blocks - 1) | (block == stop - 1):
                empty_m(plan, scratch, sums, rounds > 0)
        return 1 * (not doubtful <= sound <= largest)

    arguments = WinogradGradientPlan, int, WORD, vector.dtype, vector.dtype, wide.dtype, WIDE
    return Entry(correlate, arguments)
