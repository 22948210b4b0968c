"""The kernels of `width.py`. An item is one split and a few units of groups."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from nbdnn.conv.gradients.partials import WIDE
from nbdnn.conv.gradients.partials_kernel import start_bias
from nbdnn.conv.gradients.width import DotsPlan, DotsSpec, TilePlan, TileSpec
from nbdnn.conv.parts.boxes_kernel import Box, Range, locate, take_part
from nbdnn.conv.parts.planes_kernel import stage_planes
from nbdnn.conv.parts.staging_kernel import clear
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.runtime.record_types import WORDS, Table, view
from nbdnn.simd import tile
from nbdnn.simd.index import ceil_divide, divide, least
from nbdnn.simd.shuffle import unfold
from nbdnn.simd.values import WORD, Pointer, Scalar, Tile
from nbdnn.simd.verb import verb


@verb
def add_products(acc: Tile, rows: Any, offset: Scalar, columns: Pointer, pitch: Scalar) -> Tile:
    """acc[r, v] += the vector at rows[r] + offset, times that at columns + v · pitch."""
    line = replace(acc.shape, rows=1)
    vector = replace(line, vectors=1)
    loaded = (tile.load(vector, columns + pitch * v) for v in range(line.vectors))
    right = Tile(line, [each.registers[0] for each in loaded])
    sums = [
        tile.multiply_add(right, tile.load(vector, row + offset), Tile(line, acc.row(index)))
        for index, row in enumerate(rows)
    ]
    return Tile.of_rows(acc.shape, [total.registers for total in sums])


def tile_kernel(spec: TileSpec) -> Entry:
    shape, lanes, columns = spec.acc, spec.acc.lanes, spec.acc.columns
    wide = replace(shape.unfolded, dtype=WIDE)

    @njit
    def dots(
        plan: TilePlan,
        live: int,
        rows: Range,
        src: Pointer,
        dst: Pointer,
        steps: int,
        sums: Pointer,
    ) -> None:
        for first in range(rows[0], rows[1], live):
            inputs = tile.indexed(shape, src, view(WORDS, plan.rows, 0) + first)
            acc, pitch = tile.zeros(shape), plan.dst_channel
            for i in range(0, steps * lanes, lanes):
                acc = add_products(acc, inputs, i, dst + i, pitch)
            places = tile.strided(wide, sums + first * columns, columns, live)
            total = tile.convert(unfold(acc), wide) + tile.load(wide, places, columns)
            tile.store(total, places, columns, live)

    arguments = TilePlan, int, (int, int), shape.dtype, shape.dtype, int, WIDE
    return Entry(dots, arguments, variants=shape.rows)


@njit
def all_rows(plan: DotsPlan, src: Pointer, dst: Pointer, steps: int, sums: Pointer) -> None:
    live, taller = divide(plan.rows, ceil_divide(plan.rows, plan.tile_rows))
    middle = taller * (live + 1)
    if middle:
        plan.dots(live + 1, (0, middle), src, dst, steps, sums)
    plan.dots(live, (middle, plan.rows), src, dst, steps, sums)


@njit
def span(part: Range) -> Range:
    return part[0] * 0, part[1] - part[0]


def dots_kernel(spec: DotsSpec) -> Entry:
    vector, lanes, data = spec.vector, spec.vector.lanes, Table(spec.vector.dtype)

    @njit
    def add_slice(
        plan: DotsPlan, src: Pointer, dst: Pointer, box: Box, groups: int, sums: Any
    ) -> None:
        """One depth of a staged box, in pieces short enough to be summed in registers."""
        height, width = box[2][1] - box[2][0], box[3][1] - box[3][0]
        inputs, gradients = plan.src.staging.staged, plan.dst.staging.staged
        steps = ceil_divide((height - 1) * inputs.h + width, lanes)
        for group in range(groups):
            for panel in range(plan.panels):
                planes = src + group * plan.ic * inputs.c
                columns = dst + (group * plan.oc + panel * plan.columns) * gradients.c
                for step in range(0, steps, plan.piece_steps):
                    size = least(plan.piece_steps, steps - step)
                    all_rows(plan, planes + step * lanes, columns + step * lanes, size, sums)
                sums += plan.rows * plan.columns

    @njit
    def correlate(
        plan: DotsPlan,
        item: int,
        scratch: Any,
        src: Pointer,
        diff_dst: Pointer,
        sums: Pointer,
        bias_sums: Pointer,
    ) -> None:
        inputs, gradients = (
            view(data, scratch, plan.staged_src),
            view(data, scratch, plan.staged_dst),
        )
        split, (first_unit, stop_unit) = take_part(plan.units, item)
        group_size = plan.rows * plan.panels * plan.columns
        first_group, stop_group = first_unit * plan.unit_groups, stop_unit * plan.unit_groups
        sums += split * plan.splits.size
        stop_group = least(stop_group, plan.groups)
        for i in range(first_group * group_size, stop_group * group_size):
            view(WORDS, sums, 0)[i] = 0
        bias_sums = start_bias(
            plan.splits, bias_sums, split, (first_group * plan.oc, stop_group * plan.oc)
        )
        # What lies between the rows must be finite, and the same whichever thread came before.
        clear(vector, view(data, scratch, 0), plan.staged_size)

        first, stop = take_part(plan.boxes, split)[1]
        for number in range(first, stop):
            (n0, n1), depths, heights, widths = locate(plan.grid, number)[0]
            for n in range(n0, n1):
                box = (n, n + 1), depths, heights, widths
                for group in range(first_group, stop_group, plan.unit_groups):
                    last = least(group + plan.unit_groups, stop_group)
                    ic, oc = (group * plan.ic, last * plan.ic), (group * plan.oc, last * plan.oc)
                    clear(vector, gradients, plan.dst.staging.staged.n)
                    stage_planes(
                        vector, plan.src, src + n * plan.src.staging.src.n, box, ic, inputs
                    )
                    stage_planes(
                        vector, plan.dst, diff_dst + n * plan.dst.staging.src.n, box, oc, gradients
                    )
                    if plan.splits.has_bias:
                        whole = (0, 1), span(depths), span(heights), span(widths)
                        plan.splits.add_bias(gradients, whole, span(oc), bias_sums + oc[0])
                    for d in range(depths[1] - depths[0]):
                        planes = inputs + d * plan.src.staging.staged.d
                        columns = gradients + d * plan.dst.staging.staged.d
                        add_slice(
                            plan, planes, columns, box, last - group, sums + group * group_size
                        )

    return Entry(correlate, (DotsPlan, int, WORD, vector.dtype, vector.dtype, WIDE, WIDE))
