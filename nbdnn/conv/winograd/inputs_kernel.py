"""The kernel side of `inputs.py`."""

from __future__ import annotations

from typing import Any

from nbdnn.conv.parts.boxes_kernel import Range
from nbdnn.conv.parts.staging_kernel import clear, is_inside, stage
from nbdnn.conv.winograd.records import Inputs, Strip, Sweep, Tiling
from nbdnn.conv.winograd.strips_kernel import is_inner, wanted_windows, window
from nbdnn.conv.winograd.transform import Guard
from nbdnn.runtime.frontend import njit
from nbdnn.runtime.memory import LINE_BYTES
from nbdnn.runtime.record_types import BYTES, WORDS, Table, address_of, view
from nbdnn.simd import tile
from nbdnn.simd.index import divide, least
from nbdnn.simd.shape import Shape
from nbdnn.simd.values import Pointer

STRIPS = Table(Strip)


@njit
def fetch_planes(
    sweep: Sweep, tensor: Pointer, tiles: Range, channels: Range, part: int, parts: int
) -> None:
    """Prefetch what lies ahead of these tiles, in one part of these channels."""
    if not sweep.plane:
        return
    count = channels[1] - channels[0]
    first, stop = divide(count * part, parts)[0], divide(count * (part + 1), parts)[0]
    start = sweep.lead + divide(tiles[0] * sweep.plane, sweep.plane_tiles)[0]
    end = sweep.lead + divide(tiles[1] * sweep.plane, sweep.plane_tiles)[0]
    while (start < end) & (first < stop):
        image, within = divide(start, sweep.plane)
        length = least(end - start, sweep.plane - within)
        for channel in range(channels[0] + first, channels[0] + stop):
            place = image * sweep.image_pitch + channel * sweep.channel_pitch + within
            for offset in range(place, place + length, LINE_BYTES):
                tile.prefetch(view(BYTES, tensor, offset))
        start += length


def input_functions(vector: Shape) -> tuple[Any, Any]:
    """Functions that stage some tiles of a strip, and that transform a block of strips."""
    data, itemsize = Table(vector.dtype), vector.dtype.itemsize

    @njit
    def stage_tiles(
        tiling: Tiling,
        inputs: Inputs,
        scratch: Any,
        image: Pointer,
        channels: Range,
        part: Any,
        tiles: int,
    ) -> Any:
        staged, staging, dilation = (
            view(data, scratch, inputs.staged),
            inputs.staging,
            tiling.w.axis.dilation,
        )
        (d, h, w), (depth, height, width) = part
        columns = 1
        if tiling.across_phases:
            # Each column of the tiles is a stretch of the row; with all phases, the stretches join.
            if tiles * staging.step.w == dilation:
                width = tiles * tiling.w.span
            else:
                columns, width = tiling.w.span, tiles
        extent, has_tail = (depth, height, width), channels[1] - channels[0] < inputs.pitch
        if has_tail | (columns > 1) | (not is_inside(staging, (d, h, w), extent)):
            clear(vector, staged, inputs.staged_size)
        for column in range(columns):
            origin, place = (d, h, w + column * dilation), staged + column * inputs.staged_column
            stage(staging, image, origin, extent, channels[0], channels[1], place)
        return staged

    @njit
    def transform_tiles(
        tiling: Tiling,
        inputs: Inputs,
        scratch: Any,
        strip: Any,
        src: Pointer,
        channels: Range,
        scales: tuple[Pointer, Pointer],
    ) -> None:
        layout, diverted = inputs.staging.src, view(WORDS, scratch, inputs.diverted)
        v, peaks = view(data, scratch, inputs.v), view(data, scratch, inputs.peaks)
        planes = view(data, scratch, inputs.planes)
        block, within = divide(channels[0], layout.block)
        in_place = inputs.reads_in_place * (channels[1] - channels[0] == inputs.pitch)
        while strip.tiles:
            image = src + strip.n * layout.n
            origin, extent = window(tiling, strip, 0, strip.tiles)
            if in_place and is_inside(inputs.staging, origin, extent):
                transform = inputs.from_src
                step = tiling.tile_step * tiling.w.axis.stride * layout.w
                first = image + block * layout.block_stride + within + origin[0] * layout.d
                first += origin[1] * layout.h + origin[2] * layout.w
                pixels, step = view(BYTES, first, 0), address_of(first + step) - address_of(first)
            else:
                transform, step = inputs.from_staged, inputs.staged_tile * itemsize
                staged = stage_tiles(
                    tiling, inputs, scratch, image, channels, (origin, extent), strip.tiles
                )
                pixels = view(BYTES, staged, 0)
            inner_row = is_inner(tiling.d, strip.d) & is_inner(tiling.h, strip.h)
            for index in range(strip.tiles):
                number = strip.first_tile + index
                windows = wanted_windows(tiling, strip, index) if inputs.checks_windows else 0
                inner = inner_row & is_inner(tiling.w, strip.w + index * tiling.tile_step)
                guard = Guard(scales[0], scales[0] if inner else scales[1], windows, peaks + number)
                points = v + number * inputs.v_tile
                diverted[number] = transform(
                    pixels + index * step, points, inputs.pitch, planes, guard
                )
            strip += 1

    return stage_tiles, transform_tiles
