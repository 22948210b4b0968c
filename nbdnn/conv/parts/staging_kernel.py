"""The kernel side of `staging.py`."""

from __future__ import annotations

from typing import Any

from nbdnn.conv.parts.staging import RowMove, Staging
from nbdnn.runtime.frontend import njit
from nbdnn.simd import tile
from nbdnn.simd.index import divide, in_range, least
from nbdnn.simd.values import Pointer

Triple = tuple[int, int, int]


@njit
def clear(vector: Any, start: Pointer, size: int) -> None:
    """Zero `size` elements, which are a whole number of vectors."""
    for i in range(0, size, tile.width(vector)):
        tile.store(tile.zeros(vector), start + i)


@njit
def move_row(row: RowMove, src: Pointer, dst: Pointer, channels: int, pixels: int) -> None:
    if row.runs_along_pixels:
        row.move(src, dst, pixels, channels)
    else:
        row.move(src, dst, channels, pixels)


@njit
def is_inside(staging: Staging, origin: Triple, extent: Triple) -> bool:
    step, size = staging.step, staging.size
    return (
        (origin[0] | origin[1] | origin[2] >= 0)
        & (origin[0] + (extent[0] - 1) * step.d < size.d)
        & (origin[1] + (extent[1] - 1) * step.h < size.h)
        & (origin[2] + (extent[2] - 1) * step.w < size.w)
    )


@njit
def stage(
    staging: Staging,
    image: Pointer,
    origin: Triple,
    extent: Triple,
    channel: int,
    stop_channel: int,
    staged: Pointer,
) -> None:
    src, step, size, out = staging.src, staging.step, staging.size, staging.staged
    first_d, stop_d = in_range(origin[0], step.d, extent[0], size.d)
    first_h, stop_h = in_range(origin[1], step.h, extent[1], size.h)
    first_w, stop_w = in_range(origin[2], step.w, extent[2], size.w)
    image += (origin[2] + first_w * step.w) * src.w
    staged += first_w * out.w
    while (channel < stop_channel) & (first_w < stop_w):
        block, within = divide(channel, src.block)
        channels = least(src.block - within, stop_channel - channel)
        for d in range(first_d, stop_d):
            plane = image + block * src.block_stride + within * src.c
            plane += (origin[0] + d * step.d) * src.d
            if staging.whole_rows:
                row, place = (
                    plane + (origin[1] + first_h * step.h) * src.h,
                    staged + d * out.d + first_h * out.h,
                )
                staging.row.move(row, place, channels * (stop_w - first_w), stop_h - first_h)
                continue
            for h in range(first_h, stop_h):
                row = plane + (origin[1] + h * step.h) * src.h
                move_row(
                    staging.row, row, staged + d * out.d + h * out.h, channels, stop_w - first_w
                )
        channel += channels
        staged += channels * out.c
