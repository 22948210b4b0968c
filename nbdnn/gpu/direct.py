"""Convolution by its definition, on tiles of pixels × channels, without tensor cores.

As "generic" it takes every problem. As "depthwise" it takes those with one input channel in each
group: the taps are unrolled, the weights packed so that their loads are vectors as src's are, and
the weights' gradient sums several taps from one load of diff_dst. On channels-last data, a tile's
rows are then strips of neighbouring outputs, which load and convert each input once between them.
"""

from __future__ import annotations

import math
from itertools import product
from typing import Any, NamedTuple

import triton.language as tl

from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.forward import check_elements
from nbdnn.dispatch.offer import Offer, Skip
from nbdnn.gpu import views
from nbdnn.gpu.direct_kernel import data_kernel, weights_kernel
from nbdnn.gpu.engine import Gpu, gpu_of
from nbdnn.gpu.formulas import storage_type
from nbdnn.gpu.partials import Partials, add_reduction, reserve_partials
from nbdnn.gpu.program import Launch, Schedule, Size, offer_of
from nbdnn.gpu.records import Source, Store, varying
from nbdnn.gpu.staging import staged
from nbdnn.gpu.tiles import power_of_two
from nbdnn.gpu.views import Factor, Forward, Geometry
from nbdnn.layouts.window import ceil_div
from nbdnn.runtime.program import Engine

_TILE_ELEMENTS, _STRIP = 1024, 4
_MOST_F32_TERMS = 256  # Longer sums are made in f64.
_MOST_UNROLLED, _MOST_HELD_TAPS = 49, 9
_PROGRAMS_PER_PROCESSOR = 8


class Loop(NamedTuple):
    first: Source
    second: Source
    sum_type: Any
    rows: int
    columns: int
    swapped: bool  # Pixels lie along the tile's last axis, as threads do.
    taps: int  # that are unrolled


class Strip(NamedTuple):
    """`length` outputs in a `row`, under `width` taps of it.

    Load i is what output `members[i]` reads at `taps[i]`, and `uses[tap][output]` names a load.
    """

    length: int
    row: Size
    width: int
    members: tuple[int, ...]
    taps: tuple[int, ...]
    uses: tuple[tuple[int, ...], ...]


_SINGLE = Strip(1, Size(0), 1, (0,), (0,), ((0,),))


class DataPlan(NamedTuple):
    loop: Loop
    strip: Strip
    geometry: Geometry
    terms: int
    store: Store


class WeightsPlan(NamedTuple):
    loop: Loop
    strip: Strip
    geometry: Geometry
    partials: Partials
    steps: Size  # in each split


def _in_strips(sizes: Geometry, taps: int, is_planar: bool) -> tuple[Strip, Geometry]:
    """For a loop over so many `taps` at once. The new geometry's pixels are strips."""
    width = math.gcd(taps, sizes.kernel[-1].size) if sizes.kernel and sizes.ic == 1 else 1
    if is_planar or width == 1:
        return _SINGLE, sizes
    window, (*others, row) = sizes.windows[-1], (radix.size for radix in sizes.outputs)
    places = {
        (member, tap): member * window.stride + tap * window.dilation
        for member, tap in product(range(_STRIP), range(width))
    }
    # A load belongs to the first output that needs it, which exists if any of the others does.
    owners = {place: pair for pair, place in reversed(places.items())}
    if 3 * len(owners) > 2 * len(places):  # A long stride or dilation leaves little to share.
        return _SINGLE, sizes
    uses = (tuple([*owners].index(places[m, tap]) for m in range(_STRIP)) for tap in range(width))
    members, owned = zip(*owners.values())
    strips = ceil_div(row, _STRIP)
    sizes = sizes._replace(
        pixels=Size(sizes.pixels // row * strips), outputs=varying((*others, strips))
    )
    return Strip(_STRIP, Size(row), width, members, owned, tuple(uses)), sizes


def _tile(sizes: Geometry, strip: Strip, is_planar: bool) -> tuple[int, int, bool]:
    shrink = min(strip.length, 2)  # Strips hold more in registers.
    columns = power_of_two(sizes.groups * sizes.oc, 1, 4 if is_planar else 64 // shrink)
    return _TILE_ELEMENTS // shrink // columns, columns, is_planar


def _loop(factors: tuple[Factor, Factor], sums: str, tile: Any, taps: int) -> Loop:
    first, second = (each.source(sums) for each in factors)
    return Loop(first, second, getattr(tl, storage_type(sums)), *tile, taps)  # type: ignore[call-arg]


def _sum_type(desc: ConvDesc, terms: int) -> str:
    sums = desc.arithmetic.sums
    return "f64" if sums == "f32" and terms > _MOST_F32_TERMS else sums


def data_launch(forward: Forward, sums: str, unrolled: int) -> Launch:
    strip, sizes = _in_strips(forward.geometry, unrolled, forward.writes_planes)
    tile = _tile(sizes, strip, forward.writes_planes)
    loop = _loop((forward.data, forward.weights), sums, tile, unrolled)
    plan = DataPlan(
        loop, strip, sizes, 0 if forward.is_empty else sizes.taps * sizes.ic, forward.store
    )
    across = ceil_div(sizes.groups * sizes.oc, loop.columns)
    return Launch(data_kernel, plan, ceil_div(sizes.pixels, loop.rows) * across)


def _data_schedule(desc: ConvDesc, is_depthwise: bool) -> Schedule:
    schedule, (data, weights) = views.schedule_for(desc), views.factors_of(desc)
    sums = _sum_type(desc, views.longest_sum(desc))
    if is_depthwise and not data.is_planar:
        weights = staged(schedule, weights, sums, weights.desc.shape[2], 0, is_weights=True)
    for forward in views.forwards(desc, data, weights, sums):
        # All or none: with a run-time first tap, each tap's indices take registers.
        taps = forward.geometry.taps
        unrolled = taps if is_depthwise and taps <= _MOST_UNROLLED else 1
        schedule.launches.append(data_launch(forward, sums, unrolled))
    return schedule


def _weights_schedule(desc: ConvDesc, is_depthwise: bool, gpu: Gpu) -> Schedule:
    schedule = views.schedule_for(desc)
    src, diff_dst, sizes = views.gradient(desc, *views.factors_of(desc))
    held, is_planar = 1, views.factors_of(desc)[1].is_planar
    if is_depthwise:
        held = max(n for n in range(1, _MOST_HELD_TAPS + 1) if sizes.taps % n == 0)
    strip, sizes = _in_strips(sizes, held, is_planar)
    rows, columns, swapped = _tile(sizes, strip, is_planar)
    programs = ceil_div(sizes.groups * sizes.oc, columns) * (sizes.taps * sizes.ic // held)
    steps = max(ceil_div(sizes.pixels, rows), 1)
    share = ceil_div(steps, ceil_div(_PROGRAMS_PER_PROCESSOR * gpu.processors, programs))
    share = max(share, 8)
    splits = ceil_div(steps, share)
    loop = _loop(
        (src, diff_dst), _sum_type(desc, share * strip.length), (rows, columns, swapped), held
    )
    partials = reserve_partials(schedule, desc, sizes, splits)
    plan = WeightsPlan(loop, strip, sizes, partials, Size(share))
    schedule.launches.append(Launch(weights_kernel, plan, splits * programs))
    add_reduction(schedule, desc, partials, sizes, splits)
    return schedule


def offer(is_depthwise: bool, desc: ConvDesc, engine: Engine) -> Offer:
    views.check(desc)
    gpu, cycles, problem = gpu_of(engine), math.inf, desc.problem
    if is_depthwise:
        if problem.ic != problem.groups:
            raise Skip(f"needs 1 input channel in a group, got {problem.ic // problem.groups}")
        check_elements(desc)
        cycles = problem.operations() / 64 / gpu.processors  # Loads allow 32 products a cycle.
        if desc.direction == "backward_data":  # Threads then read channels that lie apart.
            cycles *= problem.oc // problem.groups

    def schedule() -> Schedule:
        if desc.direction == "backward_weights":
            return _weights_schedule(desc, is_depthwise, gpu)
        return _data_schedule(desc, is_depthwise)

    return offer_of(desc, cycles, schedule)
