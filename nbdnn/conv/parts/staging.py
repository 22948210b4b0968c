"""Copies a window of src, of any layout, to scratch in the layout and type that a kernel wants.

Only the part within the image is copied, so zeros that lie in scratch beforehand are the padding.
"""

from __future__ import annotations

from typing import NamedTuple

from nbdnn.conv.forward import Addressing, Forward
from nbdnn.layouts.boxes import Loop
from nbdnn.layouts.moves import MoveSpec, Types, choose_move, move_call
from nbdnn.runtime.spec import Call
from nbdnn.simd.target import Target

_CALL_CYCLES = 20


class Spatial(NamedTuple):
    d: int
    h: int
    w: int


class RowMove(NamedTuple):
    """Moves some channels of a row of pixels."""

    move: Call
    runs_along_pixels: bool


class Staging(NamedTuple):
    row: RowMove
    src: Addressing
    size: Spatial
    step: Spatial  # between the pixels taken
    staged: Addressing
    whole_rows: bool  # whether a row's channels and pixels are one run on both sides


def staging_types(view: Forward) -> Types:
    return Types.of(view.src_dtype, view.dtype)


def choose_row_move(
    types: Types, target: Target, channels: Loop, pixels: Loop, all_channels: bool
) -> tuple[MoveSpec, Loop, Loop]:
    """The move for at most these loops, or just `all_channels`, and the two in its order."""
    is_planar = (pixels.dst == 1 and channels.dst != 1) or 1 < pixels.dst < channels.dst
    along_pixels = channels.size == 1 or is_planar
    run, across = (pixels, channels) if along_pixels else (channels, pixels)
    return choose_move(run, across, types, target, all_channels), run, across


def row_move(
    types: Types, target: Target, channels: Loop, pixels: Loop, all_channels: bool = True
) -> RowMove:
    spec, run, across = choose_row_move(types, target, channels, pixels, all_channels)
    return RowMove(move_call(spec, run, across), run is pixels)


def row_move_cycles(
    types: Types, target: Target, channels: Loop, pixels: Loop, all_channels: bool = True
) -> float:
    spec, run, across = choose_row_move(types, target, channels, pixels, all_channels)
    repeats = across.size if spec.kind == "deinterleave" and across.src != 1 else 1
    return _CALL_CYCLES + repeats * spec.cycles(run.size, across.size)


def make_staging(
    view: Forward, target: Target, step: Spatial, staged: Addressing, channels: int, pixels: int
) -> Staging:
    """For windows of at most `channels`, and `pixels` wide."""
    loops = staging_loops(view, step, staged, channels, pixels)
    size = loops[0].size
    if (
        whole_rows := size == channels
        and loops == ((size, 1, 1), (pixels, size, size))
        and view.groups == 1
        and channels == view.ic
    ):
        loops = Loop(size * max(2, pixels), 1, 1), Loop(2, step.h * view.src.h, staged.h)
    all_channels = size == channels == view.groups * view.ic
    sizes = Spatial(*(axis.src for axis in view.axes))
    return Staging(
        row_move(staging_types(view), target, *loops, all_channels),
        view.src,
        sizes,
        step,
        staged,
        whole_rows,
    )


def staging_loops(
    view: Forward, step: Spatial, staged: Addressing, channels: int, pixels: int
) -> tuple[Loop, Loop]:
    return (
        Loop(min(channels, view.src.block), view.src.c, staged.c),
        Loop(pixels, step.w * view.src.w, staged.w),
    )
