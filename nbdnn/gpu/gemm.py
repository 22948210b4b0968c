"""Implicit GEMM on tensor cores, in all three directions.

Tiles of the factors are gathered straight from the tensors, by `gemm_kernel.py`. A factor that does
not have its channels in aligned runs, or a type that tensor cores take, is staged first: so
channels-first data costs a pass, and a few channels are padded to four. An f32 is cut into pieces
whose products are exact. 8-bit integers, less their zero points, are multiplied as bf16, which
holds them. It loses where a group has only one or two channels.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import triton.language as tl

from nbdnn.conv.desc import ConvDesc
from nbdnn.dispatch.offer import Offer, Skip
from nbdnn.gpu import direct, tiles, views
from nbdnn.gpu.engine import Gpu, gpu_of
from nbdnn.gpu.formulas import storage_type
from nbdnn.gpu.gemm_kernel import data_kernel, weights_kernel
from nbdnn.gpu.partials import Partials, add_reduction, reserve_partials
from nbdnn.gpu.program import Launch, Pitch, Schedule, Size
from nbdnn.gpu.records import Placed, Store, View
from nbdnn.gpu.staging import staged
from nbdnn.gpu.tiles import Split, Tile
from nbdnn.gpu.views import Factor, Geometry
from nbdnn.layouts.dtypes import itemsize
from nbdnn.layouts.window import ceil_div, round_up
from nbdnn.runtime.program import Engine

_RUN = 4  # Channels that are loaded together. Asynchronous copies take 4 bytes or more.
_MOST_CHUNKS = 128  # that one program adds up in f32
_LEAST_STEPS = 4  # in a split of the sum


class Pieces(NamedTuple):
    """A factor in `count` pieces: `stored` so, `pitch` apart, or else cut as it is loaded."""

    view: View
    count: int
    stored: bool
    pitch: Pitch


class Product(NamedTuple):
    first: Pieces
    second: Pieces
    tile: Tile
    piece_type: Any
    sum_type: Any
    is_chunked: bool


class DataPlan(NamedTuple):
    product: Product
    geometry: Geometry
    store: Store
    writes_planes: bool


class WeightsPlan(NamedTuple):
    product: Product
    geometry: Geometry
    partials: Partials
    steps: Size  # in each split


def _has_runs(factor: Factor, axis: int) -> bool:
    desc = factor.desc
    others = (desc.strides[a] for a in Placed(factor.slot, desc).moving_axes if a != axis)
    return desc.strides[axis] == 1 and all(n % _RUN == 0 for n in (desc.shape[axis], *others))


def _piece_count(dtype: str, split: Split) -> int:
    return (
        1
        if dtype in ("bf16", split.dtype) and dtype != "f32" or itemsize(dtype) == 1
        else split.pieces
    )


def _prepared(
    schedule: Schedule, factor: Factor, split: Split, cuts_late: bool, is_weights: bool = False
) -> Factor:
    """A factor that `cuts_late` stays f32, and passes through registers on its way to the product."""
    dtype, channels = factor.desc.dtype, factor.desc.shape[2]
    count = _piece_count(dtype, split)
    is_ready = dtype == split.dtype and count == 1
    is_whole = dtype == "f32" and cuts_late and not is_ready
    # Tensor cores can transpose 16-bit weights, but then nothing pads their channels.
    transposes = is_weights and itemsize(dtype) == 2 and channels % _RUN == 0
    if (is_ready or is_whole) and (_has_runs(factor, 2) or (transposes and _has_runs(factor, 0))):
        return factor._replace(pieces=int(is_ready))
    stored = ("f32", 0) if is_whole else (split.dtype, count)
    return staged(schedule, factor, stored[0], round_up(channels, _RUN), stored[1], is_weights)


def _product(
    desc: ConvDesc, factors: tuple[Factor, Factor], split: Split, tile: Tile, steps: int
) -> Product:
    first, second = (
        Pieces(
            Placed(each.slot, each.desc).view,
            each.pieces or split.pieces,
            each.pieces > 0,
            Pitch(each.piece_pitch * (each.pieces > 1)),
        )
        for each in factors
    )
    types = (getattr(tl, storage_type(name)) for name in (split.dtype, desc.arithmetic.sums))
    return Product(first, second, tile, next(types), next(types), steps * tile.depth > tile.chunk)


def _data_schedule(desc: ConvDesc, split: Split, gpu: Gpu) -> Schedule:
    schedule, (data, weights) = views.schedule_for(desc), views.factors_of(desc)
    whole = desc.problem.gemm(desc.direction)
    tile = tiles.tile_for(desc, whole, split, gpu)
    data = _prepared(schedule, data, split, not (tile.swapped or tile.splits_ahead))
    weights = _prepared(schedule, weights, split, False, is_weights=True)
    for forward in views.forwards(desc, data, weights, desc.arithmetic.sums):
        if forward.is_empty:
            schedule.launches.append(direct.data_launch(forward, desc.arithmetic.sums, 1))
            continue
        sizes = forward.geometry
        gemm = whole._replace(m=sizes.pixels + 0, k=sizes.taps * sizes.ic)
        tile = tiles.tile_for(desc, gemm, split, gpu)
        factors = forward.data, forward.weights
        product = _product(desc, factors, split, tile, ceil_div(gemm.k, tile.depth))
        plan = DataPlan(product, sizes, forward.store, forward.writes_planes)
        programs = gemm.batch * ceil_div(gemm.m, tile.rows) * ceil_div(gemm.n, tile.columns)
        schedule.launches.append(Launch(data_kernel, plan, programs, tile.warps, tile.stages))
    return schedule


def _weights_schedule(desc: ConvDesc, split: Split, gpu: Gpu) -> Schedule:
    schedule, (src, diff_dst) = views.schedule_for(desc), views.factors_of(desc)
    gemm = desc.problem.gemm(desc.direction)
    tile = tiles.tile_for(desc, gemm, split, gpu)
    src = _prepared(schedule, src, split, not (tile.swapped or tile.splits_ahead))
    diff_dst = _prepared(schedule, diff_dst, split, tile.swapped and not tile.splits_ahead)
    src, diff_dst, sizes = views.gradient(desc, src, diff_dst)
    down = ceil_div(sizes.taps * sizes.ic, tile.rows)
    across, steps = gemm.batch * ceil_div(sizes.oc, tile.columns), ceil_div(gemm.k, tile.depth)
    programs = (down + bool(desc.bias)) * across  # The bias's gradient has programs of its own.
    splits = max(1, tile.occupancy * gpu.processors // programs)
    most = _MOST_CHUNKS * tile.chunk // tile.depth
    splits *= ceil_div(steps, splits * most)
    share = max(ceil_div(steps, splits), _LEAST_STEPS)
    splits = ceil_div(steps, share)
    partials = reserve_partials(schedule, desc, sizes, splits)
    product = _product(desc, (src, diff_dst), split, tile, share)
    plan = WeightsPlan(product, sizes, partials, Size(share))
    schedule.launches.append(
        Launch(weights_kernel, plan, splits * programs, tile.warps, tile.stages)
    )
    add_reduction(schedule, desc, partials, sizes, splits)
    return schedule


def _cycles(desc: ConvDesc, split: Split, gpu: Gpu) -> float:
    """A processor does 2,048 products of pieces in a cycle, and gathers about 8 elements."""
    gemm = desc.problem.gemm("forward")
    channels = round_up(gemm.k, _RUN) if desc.problem.ic >= _RUN * gemm.batch else gemm.k * _RUN
    products = split.pieces * (split.pieces + 1) // 2 * itemsize(split.dtype) // 2
    each = max(gemm.n, 16) * products / 2048 + ceil_div(gemm.n, 128) / 8
    return gemm.batch * gemm.m * channels * each / gpu.processors


def offer(desc: ConvDesc, engine: Engine) -> Offer:
    views.check(desc)
    if desc.arithmetic.sums not in ("f32", "s32"):
        raise Skip(f"sums in f32 or s32, and this needs {desc.arithmetic.sums}")
    if 0 in (*desc.src.shape, *desc.dst.shape):
        raise Skip("needs elements in src and dst")
    first, second = views.factors_of(desc)
    gpu, split = gpu_of(engine), tiles.split_for(desc, (first.desc.dtype, second.desc.dtype))
    if desc.arithmetic.sums == "f32" and (first.zero_point or second.zero_point):
        split = tiles.BF16X6 if split.dtype != "bf16" else split
    gemm, plan = desc.problem.gemm(desc.direction), _weights_schedule
    if desc.direction != "backward_weights":
        plan, most = _data_schedule, _MOST_CHUNKS * tiles.tile_for(desc, gemm, split, gpu).chunk
        if gemm.k > most and desc.arithmetic.sums == "f32":
            raise Skip(f"needs at most {most} terms in a sum, got {gemm.k}")
    schedule: Any = lambda: plan(desc, split, gpu)  # noqa: E731
    return Offer(desc, _cycles(desc, split, gpu), schedule=schedule)
