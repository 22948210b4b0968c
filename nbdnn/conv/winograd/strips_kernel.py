"""Where Winograd's tiles lie: a block's tiles as strips, their inputs, and their outputs."""

from __future__ import annotations

from typing import Any

from nbdnn.conv.parts.staging_kernel import Triple
from nbdnn.conv.winograd.design import Lattice
from nbdnn.conv.winograd.plan import Strip, WinogradPlan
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
def list_strips(plan: WinogradPlan, first: int, stop: int, strips: Any) -> None:
    """Cut tiles into strips, and end the table with an empty one."""
    count, tile, evenly_spaced = 0, first, plan.w.phases if plan.w.phases > 1 else plan.w.tiles
    while tile < stop:
        rest, w, _ = find_tile(plan.w, tile)
        rest, h, live_h = find_tile(plan.h, rest)
        n, d, live_d = find_tile(plan.d, rest)
        row_stop = least(stop, (divide(tile, evenly_spaced)[0] + 1) * evenly_spaced)
        while tile < row_stop:
            tiles = least(plan.strip_tiles, row_stop - tile)
            reach = (tiles - 1) * plan.tile_step + (plan.w.outputs - 1) * plan.w.phases + 1
            reach = least(reach, plan.w.axis.dst - w)
            strips[count] = (tile - first, tiles, n, d, h, w, live_d, live_h, reach)
            count, tile, w = count + 1, tile + tiles, w + tiles * plan.tile_step
    strips[count] = (0, 0, 0, 0, 0, 0, 0, 0, 0)


@njit
def window(plan: WinogradPlan, strip: Strip, tile: int, tiles: int) -> tuple[Triple, Triple]:
    """The origin of the inputs of some of a strip's tiles, and their extent if they follow on."""
    d, h, w = plan.d.axis, plan.h.axis, plan.w.axis
    first_w = strip.w + tile * plan.tile_step
    origin = strip.d * d.stride - d.pad, strip.h * h.stride - h.pad, first_w * w.stride - w.pad
    width = (tiles - 1) * plan.w.outputs * plan.w.stride + plan.w.span
    return origin, (plan.d.span, plan.h.span, width)


@njit
def wanted_windows(plan: WinogradPlan, strip: Strip, tile: int) -> int:
    live_w = least(
        ceil_divide(strip.reach_w - tile * plan.tile_step, plan.w.phases), plan.w.outputs
    )
    windows = 0
    for d in range(strip.live_d):
        for h in range(strip.live_h):
            windows |= (1 << live_w) - 1 << (d * plan.h.outputs + h) * plan.w.outputs
    return windows


@njit
def list_pixels(plan: WinogradPlan, strip: Strip, sums_rows: Any, dst_rows: Any) -> int:
    """Where a strip's outputs lie in the sums, which go tile by tile; in the order of dst."""
    height, width = plan.h.outputs, plan.w.outputs
    # Each is a count, a step along w, and a step through the sums.
    outer, inner = (
        (strip.tiles, plan.tile_step, plan.d.outputs * height * width),
        (width, plan.w.phases, 1),
    )
    if plan.across_phases:
        outer, inner = inner, outer
    entry = 0
    for d in range(strip.live_d):
        for h in range(strip.live_h):
            row = d * plan.d.phases * plan.dst.d + h * plan.h.phases * plan.dst.h
            for i in range(outer[0]):
                for j in range(inner[0]):
                    slot, w = (
                        (d * height + h) * width + i * outer[2] + j * inner[2],
                        i * outer[1] + j * inner[1],
                    )
                    if w < strip.reach_w:
                        sums_rows[entry] = slot * plan.sums_pitch
                        dst_rows[entry] = row + w * plan.dst.w
                        entry += 1
    return entry
