"""The loops of Winograd convolution. An item is one block of tiles and one panel of channels."""

from __future__ import annotations

from typing import Any

from nbdnn.conv.parts.boxes_kernel import Range, take_part
from nbdnn.conv.parts.product import Ahead, Pixels, Run, Sums, Terms
from nbdnn.conv.parts.product_kernel import multiply_rows, nowhere, stream
from nbdnn.conv.winograd.inputs_kernel import STRIPS, fetch_planes, input_functions
from nbdnn.conv.winograd.records import Sweep, WinogradPlan, WinogradSpec
from nbdnn.conv.winograd.strips_kernel import list_pixels, list_strips, window
from nbdnn.conv.winograd.transform import Guard
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.runtime.record_types import BYTES, WORDS, Table, view
from nbdnn.simd.index import divide, least
from nbdnn.simd.values import WORD, Pointer

RUNS = Table(Run)


@njit
def frontier(sweep: Sweep, tensor: Pointer, first: int, stop: int, panel: int, panels: int) -> Any:
    progress = first * sweep.per_tile + divide((stop - first) * sweep.per_tile * panel, panels)[0]
    return view(BYTES, tensor, sweep.lead + progress)


def winograd_kernel(spec: WinogradSpec) -> Entry:
    vector, data = spec.vector, Table(spec.vector.dtype)

    stage_tiles, transform_tiles = input_functions(vector)

    @njit
    def multiply(
        plan: WinogradPlan, scratch: Any, tensors: Any, group: int, panel: int, span: Range
    ) -> None:
        (src, weights, dst), (first, stop) = tensors, span
        tables, source, products = plan.tables, plan.weights, plan.products
        v, m = view(data, scratch, plan.inputs.v), view(data, scratch, tables.m)
        v_rows, planes = products.v_rows, view(data, scratch, plan.inputs.planes)
        u_size, per_call = products.points * source.point_stride, products.points_per_call
        unwanted, unit = nowhere(m), group * source.panels + panel
        ahead = Ahead(
            frontier(plan.src_sweep, src, first, stop, panel, source.panels),
            plan.src_sweep.step,
            frontier(plan.dst_sweep, dst, first, stop, panel, source.panels),
            plan.dst_sweep.step,
        )
        ic, oc = (group * plan.ic, (group + 1) * plan.ic), (group * plan.oc, (group + 1) * plan.oc)
        call, calls = panel * products.calls, source.panels * products.calls
        # A prepared U gives each point all its chunks at once; otherwise they come one by one.
        together = 1 if source.on_the_fly else source.chunks
        for chunk in range(0, source.chunks, together):
            u = weights + source.u + unit * u_size
            if source.on_the_fly:
                u = view(data, scratch, tables.u)
                packed = weights + (unit * source.chunks + chunk) * source.taps * source.point_size
                source.transform(packed, u, source.point_size, planes, Guard(u, u, 0, u))
            for point in range(0, products.points, per_call):
                here = u + point * source.point_stride
                if products.prefetches_u | scratch[1]:
                    ahead = stream(here + source.point_stride, products.u_step)
                fetch_planes(plan.src_sweep, src, (stop, 2 * stop - first), ic, call, calls)
                fetch_planes(plan.dst_sweep, dst, span, oc, call, calls)
                call += 1
                ahead = multiply_rows(
                    products.product,
                    stop - first,
                    Pixels(v + point * plan.inputs.v_point, v_rows),
                    Terms(here, view(RUNS, products.runs, 0) + chunk, together, per_call),
                    Sums(m + point * products.m_point, chunk),
                    ahead,
                    unwanted,
                )

    @njit
    def convolve(
        plan: WinogradPlan,
        item: int,
        scratch: Any,
        src: Pointer,
        weights: Pointer,
        dst: Pointer,
        table: Pointer,
    ) -> None:
        tables, source, fallback = plan.tables, plan.weights, plan.fallback
        strip, diverted = (
            view(STRIPS, scratch, tables.strips),
            view(WORDS, scratch, plan.inputs.diverted),
        )
        sums_rows = view(WORDS, scratch, tables.sums_rows)
        dst_rows = view(WORDS, scratch, tables.dst_rows)
        m, planes = view(data, scratch, tables.m), view(data, scratch, plan.inputs.planes)
        strip_sums, tile_pixels = view(data, scratch, tables.sums), len(fallback.rows)

        block, panel = divide(item, source.panels)
        group, span = take_part(plan.tiling.blocks, block)
        first, stop = (
            span[0] * plan.tiling.tile_unit,
            least(span[1] * plan.tiling.tile_unit, plan.tiling.tiles),
        )
        ic = group * plan.ic, (group + 1) * plan.ic
        if scratch[0] != block + 1:
            # A thread's first block finds even a small U cold, in a network.
            scratch[1], scratch[0] = 1 * (scratch[0] == 0), block + 1
            list_strips(plan.tiling, first, stop, strip)
            largest = weights + source.scales + 2 * group * source.scales_pitch
            scales = largest, largest + source.scales_pitch
            transform_tiles(plan.tiling, plan.inputs, scratch, strip, src, ic, scales)
        unit = group * source.panels + panel
        multiply(plan, scratch, (src, weights, dst), group, panel, (first, stop))

        channel = group * plan.oc + panel * source.columns
        stop_channel = least(channel + source.columns, (group + 1) * plan.oc)
        listed, pixels = -1, 0
        while strip.tiles:
            for index in range(strip.tiles):
                tile = strip.first_tile + index
                sums = strip_sums + index * tile_pixels * plan.tiling.sums_pitch
                if diverted[tile]:
                    image = src + strip.n * plan.inputs.staging.src.n
                    staged = stage_tiles(
                        plan.tiling,
                        plan.inputs,
                        scratch,
                        image,
                        ic,
                        window(plan.tiling, strip, index, 1),
                        1,
                    )
                    packed = weights + unit * source.chunks * source.taps * source.point_size
                    multiply_rows(
                        fallback.product,
                        tile_pixels,
                        Pixels(staged, fallback.rows),
                        Terms(packed, fallback.runs, len(fallback.runs), 1),
                        Sums(sums, 0),
                        stream(packed, 0),
                        nowhere(m),
                    )
                else:
                    points = m + tile * plan.products.m_tile
                    plan.to_sums(points, sums, plan.tiling.sums_pitch, planes, Guard(m, m, 0, m))
            if strip.reach_w > 0:
                lives = (
                    (strip.reach_w << 24) + (strip.tiles << 16) + (strip.live_h << 8) + strip.live_d
                )
                if lives != listed:
                    listed = lives
                    pixels = list_pixels(plan.tiling, strip, sums_rows, dst_rows)
                out = dst + strip.n * plan.tiling.dst.n + strip.d * plan.tiling.dst.d
                out += strip.h * plan.tiling.dst.h + strip.w * plan.tiling.dst.w
                plan.store(
                    strip_sums, sums_rows, dst_rows, pixels, channel, stop_channel, out, table
                )
            strip += 1

    return Entry(convolve, (WinogradPlan, int, WORD, spec.src, vector.dtype, spec.dst, WORD))
