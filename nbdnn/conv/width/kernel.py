"""The kernels of convolution along width."""

from __future__ import annotations

from nbdnn.conv.parts.boxes_kernel import Range, locate
from nbdnn.conv.parts.planes_kernel import stage_planes
from nbdnn.conv.parts.product import Output, Pixels, Sums, Terms
from nbdnn.conv.parts.product_kernel import multiply_rows, stream
from nbdnn.conv.parts.staging import RowMove
from nbdnn.conv.parts.staging_kernel import move_row
from nbdnn.conv.width.plan import FinishPlan, FinishSpec, WidthPlan, WidthSpec
from nbdnn.eltwise.epilogue import store_channel_rows
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.runtime.record_types import Table, view
from nbdnn.simd import tile
from nbdnn.simd.index import ceil_divide, divide, least
from nbdnn.simd.values import WORD, Pointer


def finish_kernel(spec: FinishSpec) -> Entry:
    vector, epilogue, lanes = spec.vector, spec.epilogue, spec.vector.lanes

    @njit
    def finish(
        plan: FinishPlan, sums: Pointer, dst: Pointer, bias: Pointer, channels: int, size: Range
    ) -> None:
        """Take planes of sums through the epilogue to planes with contiguous rows."""
        height, width = size
        whole, values = width & -lanes, plan.values
        for channel in range(channels):
            row, out = sums + channel * plan.sums_channel, dst + channel * plan.dst_channel
            for _ in range(height):
                for w in range(0, whole, lanes):
                    store_channel_rows(epilogue, values, tile.load(vector, row + w), bias, out + w)
                if whole < width:
                    rest = tile.load(vector, row + whole)
                    store_channel_rows(epilogue, values, rest, bias, out + whole, width - whole)
                row += plan.sums_row
                out += plan.dst_row
            bias += 1

    data = epilogue.dtype
    return Entry(finish, (FinishPlan, vector.dtype, data, data, int, (int, int)))


@njit
def exchange(
    plan: WidthPlan,
    row: RowMove,
    outward: bool,
    planes: Pointer,
    dst: Pointer,
    channels: Range,
    size: Range,
) -> None:
    """Move rows of results from planes out to dst, or old ones in."""
    channel, stop = channels
    while channel < stop:
        block, within = divide(channel, plan.dst.block)
        count = least(plan.dst.block - within, stop - channel)
        for h in range(size[0]):
            inner = planes + h * plan.planes.staging.staged.h
            outer = dst + block * plan.dst.block_stride + within * plan.dst.c + h * plan.dst.h
            move_row(row, inner if outward else outer, outer if outward else inner, count, size[1])
        channel += count
        planes += count * plan.sums_pitch


def width_kernel(spec: WidthSpec) -> Entry:
    vector, data, totals = spec.vector, Table(spec.vector.dtype), Table(spec.sums_dtype)

    @njit
    def convolve(
        plan: WidthPlan,
        item: int,
        scratch: Pointer,
        src: Pointer,
        weights: Pointer,
        dst: Pointer,
        bias: Pointer,
    ) -> None:
        staged, layout = view(data, scratch, plan.tables.staged), plan.planes.staging.staged
        sums, planes = (
            view(totals, scratch, plan.tables.sums),
            view(data, scratch, plan.tables.planes),
        )
        box, groups = locate(plan.grid, item)
        (n0, n1), (d0, d1), (h0, h1), (w0, w1) = box
        size, channels = (h1 - h0, w1 - w0), (groups[0] * plan.oc, groups[1] * plan.oc)
        tiles = ceil_divide((size[0] - 1) * layout.h + size[1], plan.tile_width)
        for n in range(n0, n1):
            image, ic = (
                src + n * plan.planes.staging.src.n,
                (groups[0] * plan.ic, groups[1] * plan.ic),
            )
            stage_planes(vector, plan.planes, image, box, ic, staged)
            for d in range(d0, d1):
                for index in range(groups[1] - groups[0]):
                    inputs = staged + index * plan.ic * layout.c + (d - d0) * layout.d
                    multiply_rows(
                        plan.product,
                        plan.oc,
                        Pixels(
                            weights + (groups[0] + index) * plan.weights_group, plan.weights_rows
                        ),
                        Terms(inputs, plan.runs, len(plan.runs), tiles),
                        Sums(sums + index * plan.oc * plan.sums_pitch, 0),
                        stream(inputs, 0),
                        Output(0, dst, plan.weights_rows, bias),
                    )
                out = dst + n * plan.dst.n + d * plan.dst.d + h0 * plan.dst.h + w0 * plan.dst.w
                if plan.reads_dst:
                    exchange(plan, plan.from_dst, False, planes, out, channels, size)
                results = planes if plan.through_planes else out + channels[0] * plan.dst.c
                plan.finish(sums, results, bias + channels[0], channels[1] - channels[0], size)
                if plan.through_planes:
                    exchange(plan, plan.to_dst, True, planes, out, channels, size)

    return Entry(convolve, (WidthPlan, int, WORD, *[vector.dtype] * 4))
