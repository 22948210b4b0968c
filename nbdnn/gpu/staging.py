"""Copies a factor to scratch, channels-last, with its channels padded and perhaps cut in pieces."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from nbdnn.gpu.program import Launch, Pitch, Schedule, Size
from nbdnn.gpu.records import Placed, Radix, Source, View, varying
from nbdnn.gpu.staging_kernel import staging_kernel
from nbdnn.gpu.tiles import power_of_two
from nbdnn.gpu.views import Factor
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.tags import Tag
from nbdnn.layouts.window import ceil_div

_TILE_ELEMENTS = 2048


class StagingPlan(NamedTuple):
    src: Source
    dst: View
    piece_pitch: Pitch
    pieces: int  # or 0, to store whole values
    pixels: Size
    spatial: tuple[Radix, ...]
    groups: int
    channels: int
    padded: int
    rows: int
    columns: int
    transposes: bool


def staged(
    schedule: Schedule, factor: Factor, dtype: str, padded: int, pieces: int, is_weights: bool
) -> Factor:
    outer, groups, channels, *spatial = factor.desc.shape
    order = Tag((0, *range(3, 3 + len(spatial)), 1, 2))
    desc = MemoryDesc((outer, groups, padded, *spatial), dtype, order)
    slot = schedule.reserve(MemoryDesc((max(pieces, 1), desc.size), dtype, "ab"))
    pixels, columns = outer * prod(spatial), power_of_two(groups * padded, 4, 64)
    plan = StagingPlan(
        factor.source("f32" if pieces else dtype),
        Placed(slot, desc).view,
        Pitch(desc.size),
        pieces,
        Size(pixels),
        varying(spatial),
        groups,
        channels,
        padded,
        _TILE_ELEMENTS // columns,
        columns,
        factor.is_planar,
    )
    programs = ceil_div(pixels, plan.rows) * ceil_div(groups * padded, columns)
    if is_weights:
        schedule.packing, schedule.packed_slot = Launch(staging_kernel, plan, programs), slot
    elif programs:
        schedule.launches.append(Launch(staging_kernel, plan, programs))
    return Factor(slot, desc, None, pieces, desc.size)
