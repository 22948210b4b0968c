"""The loops of direct convolution. The arithmetic is in the product and store kernels."""

from __future__ import annotations

from typing import Any

from nbdnn.conv.direct.plan import DirectPlan, DirectSpec, Region
from nbdnn.conv.parts.boxes_kernel import Box, Range, locate
from nbdnn.conv.parts.packing_kernel import pack_chunk, stored_chunk
from nbdnn.conv.parts.product import Output, Pixels, Run, Sums, Terms
from nbdnn.conv.parts.product_kernel import multiply_rows, stream
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.runtime.memory import LINE_BYTES
from nbdnn.runtime.record_types import WORDS, Table, view
from nbdnn.simd import tile
from nbdnn.simd.index import divide, least, most
from nbdnn.simd.shape import Shape
from nbdnn.simd.values import WORD, Pointer

REGIONS, RUNS = Table(Region), Table(Run)
OFFSETS = Shape(WORD, 1, 4, 2)


@njit
def overlap(segment: Any, span: Range) -> Range:
    return most(segment.start, span[0]), least(segment.stop, span[1])


@njit
def fill(table: Pointer, first: int, step: int, count: int) -> None:
    """Evenly spaced offsets. A few more are written than asked for."""
    offsets, stride = (
        tile.ramp(OFFSETS, first, step),
        tile.full(OFFSETS, step * tile.width(OFFSETS)),
    )
    for i in range(0, count, tile.width(OFFSETS)):
        tile.store(offsets, table + i)
        offsets += stride


@njit
def list_pixels(plan: DirectPlan, scratch: Pointer, box: Box, part: Box, slot: int) -> int:
    """Note the offsets of the pixels in one part of a box, from `slot` on; return the next slot."""
    src_rows = view(WORDS, scratch, plan.tables.src_rows)
    sums_rows = view(WORDS, scratch, plan.tables.sums_rows)
    dst_rows = view(WORDS, scratch, plan.tables.dst_rows)
    (n0, n1), (d0, d1), (h0, h1), (w0, w1) = box
    src_step, dst_step, pitch = plan.w.axis.stride * plan.src.w, plan.dst.w, plan.sums_pitch
    first_w, width = part[3][0], part[3][1] - part[3][0]
    for n in range(n0, n1):
        for d in range(part[1][0], part[1][1]):
            for h in range(part[2][0], part[2][1]):
                src = n * plan.src.n + d * plan.d.axis.stride * plan.src.d
                src += h * plan.h.axis.stride * plan.src.h
                dst = n * plan.dst.n + d * plan.dst.d + h * plan.dst.h
                fill(src_rows + slot, src + first_w * src_step, src_step, width)
                if plan.fuses_store:
                    fill(dst_rows + slot, dst + first_w * dst_step, dst_step, width)
                    if plan.stores_apart:
                        fill(sums_rows + slot, slot * pitch, pitch, width)
                else:  # The store wants them as they lie in dst.
                    row = ((n - n0) * (d1 - d0) + d - d0) * (h1 - h0) + h - h0
                    entry = row * (w1 - w0) + first_w - w0
                    for w in range(width):
                        sums_rows[entry + w] = (slot + w) * pitch
                        dst_rows[entry + w] = dst + (first_w + w) * dst_step
                slot += width
    return slot


@njit
def list_regions(plan: DirectPlan, scratch: Pointer, box: Box) -> tuple[int, int]:
    """Fill the tables of regions and pixels, and return the number of each."""
    regions = view(REGIONS, scratch, plan.tables.regions)
    count = pixels = 0
    for d in range(len(plan.d.segments)):
        depth = overlap(plan.d.segments[d], box[1])
        for h in range(len(plan.h.segments) * (depth[0] < depth[1])):
            height = overlap(plan.h.segments[h], box[2])
            for w in range(len(plan.w.segments) * (height[0] < height[1])):
                width = overlap(plan.w.segments[w], box[3])
                if width[0] < width[1]:
                    stop = list_pixels(plan, scratch, box, (box[0], depth, height, width), pixels)
                    regions[count] = (pixels, stop - pixels, d, h, w)
                    count, pixels = count + 1, stop
    return count, pixels


@njit
def list_runs(plan: DirectPlan, region: Region, group: int, chunk: int, runs: Any) -> int:
    """List a region's in-range terms within one chunk, joining those that continue one another."""
    d, h, w = plan.d.axis, plan.h.axis, plan.w.axis
    kds, khs, kws = plan.d.segments[region.d], plan.h.segments[region.h], plan.w.segments[region.w]
    ic_block, columns = plan.weights.ic_block, plan.weights.columns
    first_ic = chunk * plan.weights.chunk_ic
    stop_ic = least(first_ic + plan.weights.chunk_ic, plan.ic)
    count = in_piece = src = weights = steps = 0  # the open run, which is not yet in the table
    ic = first_ic
    while ic < stop_ic:
        block, within = divide(ic - first_ic, ic_block)
        src_block, src_within = divide(group * plan.ic + ic, plan.src.block)
        length = least(least(ic_block - within, plan.src.block - src_within), stop_ic - ic)
        channel = src_block * plan.src.block_stride + src_within * plan.src.c
        stop_kw, tap_steps = kws.stop_tap, length >> plan.fold_bits
        if (length == ic_block) & (tap_steps * plan.src_step == w.dilation * plan.src.w):
            # The taps along width continue one another, and count as one.
            tap_steps *= stop_kw - kws.first_tap
            stop_kw = least(stop_kw, kws.first_tap + 1)
        for kd in range(kds.first_tap, kds.stop_tap):
            for kh in range(khs.first_tap, khs.stop_tap):
                row = (kd * d.dilation - d.pad) * plan.src.d + (
                    kh * h.dilation - h.pad
                ) * plan.src.h
                first_tap = ((block * d.kernel + kd) * h.kernel + kh) * w.kernel
                for kw in range(kws.first_tap, stop_kw):
                    next_src = channel + row + (kw * w.dilation - w.pad) * plan.src.w
                    next_weights = ((first_tap + kw) * ic_block + within) * columns
                    continues = next_src == src + steps * plan.src_step
                    if not (
                        continues & (next_weights == weights + (steps * columns << plan.fold_bits))
                    ):
                        runs[count] = (src, weights, steps, 0)
                        count += steps > 0
                        in_piece += steps
                        src, weights, steps = next_src, next_weights, 0
                    steps += tap_steps
                    while in_piece + steps >= plan.piece_steps:
                        taken = plan.piece_steps - in_piece
                        runs[count] = (src, weights, taken, 1)
                        src += taken * plan.src_step
                        weights += taken * columns << plan.fold_bits
                        count, in_piece, steps = count + 1, 0, steps - taken
        ic += length
    runs[count] = (src, weights, steps, 1)
    return count + ((count == 0) | (in_piece + steps > 0))


def direct_kernel(spec: DirectSpec) -> Entry:
    data, totals, itemsize = Table(spec.dtype), Table(spec.sums_dtype), spec.dtype.itemsize

    @njit
    def convolve(
        plan: DirectPlan,
        item: int,
        scratch: Pointer,
        src: Pointer,
        weights: Pointer,
        dst: Pointer,
        table: Pointer,
    ) -> None:
        tables, source = plan.tables, plan.weights
        regions, runs = view(REGIONS, scratch, tables.regions), view(RUNS, scratch, tables.runs)
        src_rows = view(WORDS, scratch, tables.src_rows)
        sums_rows = view(WORDS, scratch, tables.sums_rows)
        dst_rows = view(WORDS, scratch, tables.dst_rows)
        sums = view(totals, scratch, tables.sums)

        box, units = locate(plan.grid, item)
        region_count, pixels = list_regions(plan, scratch, box)
        line_bytes = source.columns * itemsize << plan.fold_bits
        ahead_step = least(
            LINE_BYTES, divide(line_bytes * plan.product.rows * 5, 4 * pixels)[0] + 1
        )
        for unit in range(units[0], units[1]):
            group, panel = divide(unit, source.panels)
            channel = group * plan.oc + panel * source.columns
            stop = least(channel + source.columns, (group + 1) * plan.oc)
            apart = plan.stores_apart * (stop - channel < source.columns)
            fused = (stop - channel) * plan.fuses_store * (1 - apart)
            product = plan.last_product if panel == source.panels - 1 else plan.product
            block, within = divide(channel, plan.dst.block)
            out = dst + (block * plan.dst.block_stride + within)
            for chunk in range(source.chunks):
                packed = stored_chunk(data, source, weights, group, panel, chunk)
                ahead = stream(packed + source.chunk_size, ahead_step)
                if len(source.packings):
                    plain, packed = packed, view(data, scratch, source.buffer)
                    pack_chunk(source, plain, packed, panel, chunk)
                final = fused * (chunk == source.chunks - 1)
                for index in range(region_count):
                    first = regions[index].first_pixel
                    ahead = multiply_rows(
                        product,
                        regions[index].pixels,
                        Pixels(src, src_rows + first),
                        Terms(packed, runs, list_runs(plan, regions[index], group, chunk, runs), 1),
                        Sums(sums + first * plan.sums_pitch, chunk),
                        ahead,
                        Output(final, out, dst_rows + first, table, channel),
                    )
            if not fused:
                plan.store(sums, sums_rows, dst_rows, pixels, channel, stop, dst, table)

    return Entry(convolve, (DirectPlan, int, WORD, spec.dtype, spec.dtype, spec.dst, WORD))
