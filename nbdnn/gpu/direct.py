"""Convolution by its definition, on tiles of pixels × channels, without tensor cores.

As "generic" it takes every problem. As "depthwise" it takes those with one input channel in each
group: the taps are unrolled, the weights packed so that their loads are vectors as src's are, and
the weights' gradient sums several taps from one load of diff_dst.
"""

from __future__ import annotations

import math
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
from nbdnn.gpu.records import Source, Store
from nbdnn.gpu.staging import staged
from nbdnn.gpu.tiles import power_of_two
from nbdnn.gpu.views import Factor, Forward, Geometry
from nbdnn.layouts.window import ceil_div
from nbdnn.runtime.program import Engine

_TILE_ELEMENTS = 1024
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


class DataPlan(NamedTuple):
    loop: Loop
    geometry: Geometry
    terms: int
    store: Store


class WeightsPlan(NamedTuple):
    loop: Loop
    geometry: Geometry
    partials: Partials
    steps: Size  # in each split


def _tile(sizes: Geometry, is_planar: bool) -> tuple[int, int, bool]:
    columns = power_of_two(sizes.groups * sizes.oc, 1, 4 if is_planar else 64)
    return _TILE_ELEMENTS // columns, columns, is_planar


def _loop(factors: tuple[Factor, Factor], sums: str, tile: Any, taps: int) -> Loop:
    first, second = (each.source(sums) for each in factors)
    return Loop(first, second, getattr(tl, storage_type(sums)), *tile, taps)  # type: ignore[call-arg]


def _sum_type(desc: ConvDesc, terms: int) -> str:
    sums = desc.arithmetic.sums
    return "f64" if sums == "f32" and terms > _MOST_F32_TERMS else sums


def data_launch(forward: Forward, sums: str, unrolled: int) -> Launch:
    sizes = forward.geometry
    tile = _tile(sizes, forward.writes_planes)
    loop = _loop((forward.data, forward.weights), sums, tile, unrolled)
    plan = DataPlan(loop, sizes, 0 if forward.is_empty else sizes.taps * sizes.ic, forward.store)
    across = ceil_div(sizes.groups * sizes.oc, loop.columns)
    return Launch(data_kernel, plan, ceil_div(sizes.pixels, loop.rows) * across)


def _data_schedule(desc: ConvDesc, is_depthwise: bool) -> Schedule:
    schedule, (data, weights) = views.schedule_for(desc), views.factors_of(desc)
    sums = _sum_type(desc, views.longest_sum(desc))
    if is_depthwise and not data.is_planar:
        weights = staged(schedule, weights, sums, weights.desc.shape[2], 0, is_weights=True)
    for forward in views.forwards(desc, data, weights, sums):
        taps = forward.geometry.taps
        unrolled = taps if is_depthwise and taps <= _MOST_UNROLLED else 1
        schedule.launches.append(data_launch(forward, sums, unrolled))
    return schedule


def _weights_schedule(desc: ConvDesc, is_depthwise: bool, gpu: Gpu) -> Schedule:
    schedule = views.schedule_for(desc)
    src, diff_dst, sizes = views.gradient(desc, *views.factors_of(desc))
    rows, columns, swapped = _tile(sizes, views.factors_of(desc)[1].is_planar)
    held = 1
    if is_depthwise:
        held = max(n for n in range(1, _MOST_HELD_TAPS + 1) if sizes.taps % n == 0)
    programs = ceil_div(sizes.groups * sizes.oc, columns) * (sizes.taps * sizes.ic // held)
    steps = max(ceil_div(sizes.pixels, rows), 1)
    share = ceil_div(steps, ceil_div(_PROGRAMS_PER_PROCESSOR * gpu.processors, programs))
    share = max(share, 8)
    splits = ceil_div(steps, share)
    loop = _loop((src, diff_dst), _sum_type(desc, share), (rows, columns, swapped), held)
    partials = reserve_partials(schedule, desc, sizes, splits)
    plan = WeightsPlan(loop, sizes, partials, Size(share))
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
