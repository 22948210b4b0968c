"""Where Winograd's tiles lie: a block's tiles as strips, their inputs, and their outputs."""

from __future__ import annotations

from typing import Any

from nbdnn.conv.parts.staging_kernel import Triple
from nbdnn.conv.winograd.design import Lattice
from nbdnn.conv.winograd.records import Strip, Tiling
from nbdnn.runtime.frontend import njit
from nbdnn.simd.index import ceil_divide, divide, least


@njit
def find_tile(lattice: Lattice, number: int) -> tuple[int, int, int]:
    """The digits of `number` above this axis, the tile's first output, and how many it has."""
    rest, phase = divide(number, lattice.phases)
    rest, tile = divide(rest, lattice.tiles)
    output = phase + tile * lattice.outputs * lattice.phases
    return (
        rest,
        output,
        least(lattice.outputs, ceil_divide(lattice.axis.dst - output, lattice.phases)),
    )


@njit
def list_strips(tiling: Tiling, first: int, stop: int, strips: Any) -> None:
    """Cut tiles into strips, and end the table with an empty one."""
    count, tile, evenly_spaced = (
        0,
        first,
        tiling.w.phases if tiling.w.phases > 1 else tiling.w.tiles,
    )
    while tile < stop:
        rest, w, _ = find_tile(tiling.w, tile)
        rest, h, live_h = find_tile(tiling.h, rest)
        n, d, live_d = find_tile(tiling.d, rest)
        row_stop = least(stop, (divide(tile, evenly_spaced)[0] + 1) * evenly_spaced)
        while tile < row_stop:
            tiles = least(tiling.strip_tiles, row_stop - tile)
            reach = (tiles - 1) * tiling.tile_step + (tiling.w.outputs - 1) * tiling.w.phases + 1
            reach = least(reach, tiling.w.axis.dst - w)
            strips[count] = (tile - first, tiles, n, d, h, w, live_d, live_h, reach)
            count, tile, w = count + 1, tile + tiles, w + tiles * tiling.tile_step
    strips[count] = (0, 0, 0, 0, 0, 0, 0, 0, 0)


@njit
def window(tiling: Tiling, strip: Strip, tile: int, tiles: int) -> tuple[Triple, Triple]:
    """The origin of the inputs of some of a strip's tiles, and their extent if they follow on."""
    d, h, w = tiling.d.axis, tiling.h.axis, tiling.w.axis
    first_w = strip.w + tile * tiling.tile_step
    origin = strip.d * d.stride - d.pad, strip.h * h.stride - h.pad, first_w * w.stride - w.pad
    width = (tiles - 1) * tiling.w.outputs * tiling.w.stride + tiling.w.span
    return origin, (tiling.d.span, tiling.h.span, width)


@njit
def wanted_windows(tiling: Tiling, strip: Strip, tile: int) -> int:
    live_w = least(
        ceil_divide(strip.reach_w - tile * tiling.tile_step, tiling.w.phases), tiling.w.outputs
    )
    windows = 0
    for d in range(strip.live_d):
        for h in range(strip.live_h):
            windows |= (1 << live_w) - 1 << (d * tiling.h.outputs + h) * tiling.w.outputs
    return windows


@njit
def is_inner(lattice: Lattice, output: int) -> bool:
    """Whether each input of the tile that starts at `output` meets all its taps, at some output."""
    reach = (lattice.axis.kernel - 1) * lattice.phases
    return (output >= reach) & (
        output + (lattice.outputs - 1) * lattice.phases + reach < lattice.axis.dst
    )


@njit
def list_pixels(tiling: Tiling, strip: Strip, sums_rows: Any, dst_rows: Any) -> int:
    """Where a strip's outputs lie in the sums, which go tile by tile; in the order of dst."""
    height, width = tiling.h.outputs, tiling.w.outputs
    # Each is a count, a step along w, and a step through the sums.
    outer, inner = (
        (strip.tiles, tiling.tile_step, tiling.d.outputs * height * width),
        (width, tiling.w.phases, 1),
    )
    if tiling.across_phases:
        outer, inner = inner, outer
    entry = 0
    for d in range(strip.live_d):
        for h in range(strip.live_h):
            row = d * tiling.d.phases * tiling.dst.d + h * tiling.h.phases * tiling.dst.h
            for i in range(outer[0]):
                for j in range(inner[0]):
                    slot, w = (
                        (d * height + h) * width + i * outer[2] + j * inner[2],
                        i * outer[1] + j * inner[1],
                    )
                    if w < strip.reach_w:
                        sums_rows[entry] = slot * tiling.sums_pitch
                        dst_rows[entry] = row + w * tiling.dst.w
                        entry += 1
    return entry
