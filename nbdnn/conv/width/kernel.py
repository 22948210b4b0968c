"""The kernels of convolution along width."""

from __future__ import annotations

from typing import Any

from nbdnn.conv.parts.boxes_kernel import Range, locate
from nbdnn.conv.parts.planes_kernel import stage_planes
from nbdnn.conv.parts.product import Pixels, Sums, Terms
from nbdnn.conv.parts.product_kernel import multiply_rows, nowhere, stream
from nbdnn.conv.parts.staging import RowMove
from nbdnn.conv.parts.staging_kernel import move_row
from nbdnn.conv.width.plan import FinishPlan, FinishSpec, WidthPlan, WidthSpec
from nbdnn.eltwise.epilogue import store_channel_rows
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.runtime.record_types import BYTES, WORDS, Table, address_of, view
from nbdnn.simd import tile
from nbdnn.simd.index import ceil_divide, divide, least, most
from nbdnn.simd.values import WORD, Pointer


def finish_kernel(spec: FinishSpec) -> Entry:
    vector, epilogue, lanes = spec.vector, spec.epilogue, spec.vector.lanes

    @njit
    def finish(
        plan: FinishPlan, sums: Pointer, dst: Pointer, table: Pointer, channels: Range, size: Range
    ) -> None:
        """Take planes of sums through the epilogue to planes with contiguous rows."""
        height, width = size
        whole = width & -lanes
        for channel in range(channels[0], channels[1]):
            row, out = sums, dst
            for _ in range(height):
                for w in range(0, whole, lanes):
                    store_channel_rows(
                        epilogue, table, channel, tile.load(vector, row + w), out + w
                    )
                if whole < width:
                    rest = tile.load(vector, row + whole)
                    store_channel_rows(epilogue, table, channel, rest, out + whole, width - whole)
                row += plan.sums_row
                out += plan.dst_row
            sums += plan.sums_channel
            dst += plan.dst_channel

    return Entry(finish, (FinishPlan, vector.dtype, epilogue.dst, WORD, (int, int), (int, int)))


@njit
def exchange(
    plan: WidthPlan,
    row: RowMove,
    outward: bool,
    planes: Pointer,
    dst: Pointer,
    itemsize: int,
    channels: Range,
    size: Range,
) -> None:
    """Move rows of results from planes out to dst, or an operand's in. Pointers are to bytes."""
    channel, stop = channels
    while channel < stop:
        block, within = divide(channel, plan.dst.block)
        count = least(plan.dst.block - within, stop - channel)
        for h in range(size[0]):
            inner = planes + h * plan.planes.staging.staged.h * itemsize
            outer = (
                dst
                + (block * plan.dst.block_stride + within * plan.dst.c + h * plan.dst.h) * itemsize
            )
            move_row(row, inner if outward else outer, outer if outward else inner, count, size[1])
        channel += count
        planes += count * plan.sums_pitch * itemsize


@njit
def bring_operands(
    plan: WidthPlan, scratch: Pointer, table: Pointer, offset: int, channels: Range, size: Range
) -> Any:
    """Returns a table that leads the epilogue to the planes, in place of dst and the like."""
    local = view(WORDS, scratch, plan.tables.table)
    for slot in range(plan.slots):
        local[slot] = table[slot]
    local[0] = address_of(scratch) + plan.tables.planes
    for index in range(len(plan.inward)):
        operand = plan.inward[index]
        planes, given = (
            view(BYTES, scratch, operand.planes),
            view(BYTES, table[operand.slot], offset * operand.itemsize),
        )
        exchange(plan, operand.row, False, planes, given, operand.itemsize, channels, size)
        local[operand.slot] = address_of(planes)
    return local


def width_kernel(spec: WidthSpec) -> Entry:
    itemsize = spec.dst.itemsize
    vector, data, totals = spec.vector, Table(spec.vector.dtype), Table(spec.sums_dtype)

    @njit
    def store_slice(
        plan: WidthPlan,
        scratch: Pointer,
        sums: Pointer,
        dst: Pointer,
        table: Pointer,
        offset: int,
        channels: Range,
        size: Range,
    ) -> None:
        if plan.through_planes:
            planes, out = view(BYTES, scratch, plan.tables.planes), view(BYTES, dst + offset, 0)
            local = bring_operands(plan, scratch, table, offset, channels, size)
            plan.finish(sums, planes, local, channels, size)
            exchange(plan, plan.to_dst, True, planes, out, itemsize, channels, size)
        else:
            plan.finish(sums, dst + offset + channels[0] * plan.dst.c, table, channels, size)

    @njit
    def convolve(
        plan: WidthPlan,
        item: int,
        scratch: Pointer,
        src: Pointer,
        weights: Pointer,
        dst: Pointer,
        table: Pointer,
    ) -> None:
        staged, layout = view(data, scratch, plan.tables.staged), plan.planes.staging.staged
        box, groups = locate(plan.grid, item)
        (n0, n1), (d0, d1), (h0, h1), (w0, w1) = box
        size, channels = (h1 - h0, w1 - w0), (groups[0] * plan.oc, groups[1] * plan.oc)
        tiles = ceil_divide((size[0] - 1) * layout.h + size[1], plan.tile_width)
        for n in range(n0, n1):
            image = src + n * plan.planes.staging.src.n
            for first in range(0, plan.ic, plan.chunk_ic):
                later = most(0, plan.ic - first - plan.chunk_ic)
                runs = plan.runs if later else plan.last_runs
                ic = groups[0] * plan.ic + first, groups[1] * plan.ic - later
                stage_planes(vector, plan.planes, image, box, ic, staged)
                for d in range(d0, d1):
                    sums = view(totals, scratch, plan.tables.sums) + (d - d0) * plan.sums_depth
                    for index in range(groups[1] - groups[0]):
                        inputs = staged + index * plan.ic * layout.c + (d - d0) * layout.d
                        taps = (groups[0] + index) * plan.weights_group + first * plan.weights_ic
                        multiply_rows(
                            plan.product,
                            plan.oc,
                            Pixels(weights + taps, plan.weights_rows),
                            Terms(inputs, runs, len(runs), tiles),
                            Sums(sums + index * plan.oc * plan.sums_pitch, first),
                            stream(inputs, 0),
                            nowhere(dst),
                        )
                    if not later:
                        offset = n * plan.dst.n + d * plan.dst.d + h0 * plan.dst.h + w0 * plan.dst.w
                        store_slice(plan, scratch, sums, dst, table, offset, channels, size)

    return Entry(convolve, (WidthPlan, int, WORD, spec.src, vector.dtype, spec.dst, WORD))
