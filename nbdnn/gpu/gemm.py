"""Implicit GEMM on tensor cores, in all three directions.

Tiles of the factors are gathered straight from the tensors, by `gemm_kernel.py`. A factor that does
not have its channels in aligned runs, or a type that tensor cores take, is staged first: so
channels-first data costs a pass, and a few channels are padded to four. An f32 is cut into pieces
whose products are exact. 8-bit integers, less their zero points, are multiplied as bf16, which
holds them. It loses where a group has only one or two channels.
"""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

import triton.language as tl

from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.forward import check_elements
from nbdnn.dispatch.offer import Offer, Skip
from nbdnn.gpu import direct, tiles, views
from nbdnn.gpu.engine import Gpu, gpu_of
from nbdnn.gpu.formulas import storage_type
from nbdnn.gpu.gemm_kernel import data_kernel, weights_kernel
from nbdnn.gpu.partials import Partials, add_reduction, reserve_partials
from nbdnn.gpu.program import Launch, Pitch, Schedule, Size, offer_of
from nbdnn.gpu.records import Placed, Radix, Store, View
from nbdnn.gpu.staging import staged
from nbdnn.gpu.tiles import Split, Tile
from nbdnn.gpu.views import Factor, Forward, Geometry
from nbdnn.layouts.dtypes import itemsize
from nbdnn.layouts.window import ceil_div, round_up
from nbdnn.runtime.program import Engine

_RUN = 4  # Channels that are loaded together. Asynchronous copies take 4 bytes or more.
_MOST_CHUNKS, _MOST_LONG_CHUNKS = 128, 16  # that one program adds up in f32


class Pieces(NamedTuple):
    """A factor in a `number` of pieces: `stored` so, `pitch` apart, or else cut as it is loaded."""

    view: View
    number: int
    stored: bool
    pitch: Pitch


class Product(NamedTuple):
    left: Pieces
    right: Pieces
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
    gradient_outputs: tuple[Radix, ...]  # none, if diff_dst's pixels are evenly spaced
    partials: Partials
    steps: Size  # in each split


def _has_runs(factor: Factor, axis: int) -> bool:
    desc = factor.desc
    others = (desc.strides[a] for a in Placed(factor.slot, desc).moving_axes if a != axis)
    return desc.strides[axis] == 1 and all(n % _RUN == 0 for n in (desc.shape[axis], *others))


def _piece_count(dtype: str, split: Split) -> int:
    """Even a float that fits in one is cut, or its infinities would meet the other's low pieces."""
    return 1 if dtype in ("s8", "u8", "bool") else split.pieces


def in_pieces(schedule: Schedule, factor: Factor, split: Split, is_weights: bool) -> Factor:
    channels, count = round_up(factor.desc.shape[2], _RUN), _piece_count(factor.desc.dtype, split)
    return staged(schedule, factor, split.dtype, channels, count, is_weights)


def prepared(
    schedule: Schedule, factor: Factor, split: Split, cuts_late: bool, is_weights: bool = False
) -> Factor:
    """One that `cuts_late` stays f32, and passes through registers on its way to the product."""
    dtype, channels = factor.desc.dtype, factor.desc.shape[2]
    is_ready = dtype == split.dtype and _piece_count(dtype, split) == 1
    is_whole = dtype == "f32" and cuts_late and not is_ready
    # Tensor cores can transpose 16-bit weights, but then nothing pads their channels.
    transposes = is_weights and itemsize(dtype) == 2 and channels % _RUN == 0
    if (is_ready or is_whole) and (_has_runs(factor, 2) or (transposes and _has_runs(factor, 0))):
        return factor._replace(pieces=int(is_ready))
    if is_whole:
        return staged(schedule, factor, "f32", round_up(channels, _RUN), 0, is_weights)
    return in_pieces(schedule, factor, split, is_weights)


def _product(
    desc: ConvDesc, factors: tuple[Factor, Factor], split: Split, tile: Tile, steps: int
) -> Product:
    left, right = (
        Pieces(
            Placed(each.slot, each.desc).view,
            each.pieces or split.pieces,
            each.pieces > 0,
            Pitch(each.piece_pitch * (each.pieces > 1)),
        )
        for each in factors
    )
    types = (getattr(tl, storage_type(name)) for name in (split.dtype, desc.arithmetic.sums))
    return Product(left, right, tile, next(types), next(types), steps * tile.depth > tile.chunk)


def _launch(kernel: Any, plan: DataPlan | WeightsPlan, programs: int) -> Launch:
    tile = plan.product.tile
    return Launch(kernel, plan, programs, tile.warps, tile.stages, tile.registers)


def data_launch(desc: ConvDesc, forward: Forward, split: Split, gpu: Gpu) -> Launch:
    sizes = forward.geometry
    gemm = desc.problem.gemm(desc.direction)
    gemm = gemm._replace(m=int(sizes.pixels), n=sizes.oc, k=sizes.taps * sizes.ic)
    tile, factors = tiles.tile_for(desc, gemm, split, gpu), (forward.data, forward.weights)
    product = _product(desc, factors, split, tile, ceil_div(gemm.k, tile.depth))
    plan = DataPlan(product, sizes, forward.store, forward.writes_planes)
    programs = gemm.batch * ceil_div(gemm.m, tile.tall) * ceil_div(gemm.n, tile.wide)
    return _launch(data_kernel, plan, programs)


def _data_schedule(desc: ConvDesc, split: Split, gpu: Gpu) -> Schedule:
    schedule, (data, weights) = views.schedule_for(desc), views.factors_of(desc)
    data = prepared(schedule, data, split, True)
    weights = prepared(schedule, weights, split, False, is_weights=True)
    for forward in views.forwards(desc, data, weights, desc.arithmetic.sums):
        if forward.is_empty:
            schedule.launches.append(direct.data_launch(forward, desc.arithmetic.sums, 1))
        else:
            schedule.launches.append(data_launch(desc, forward, split, gpu))
    return schedule


def _weights_schedule(desc: ConvDesc, split: Split, gpu: Gpu) -> Schedule:
    schedule, (src, diff_dst) = views.schedule_for(desc), views.factors_of(desc)
    gemm = desc.problem.gemm(desc.direction)
    ic = desc.problem.ic // gemm.batch
    tile = tiles.tile_for(desc, gemm._replace(m=gemm.m // ic * round_up(ic, _RUN)), split, gpu)
    src = prepared(schedule, src, split, tile.cut_late == 2)
    diff_dst = prepared(schedule, diff_dst, split, tile.cut_late > 0)
    src, diff_dst, sizes = views.gradient(desc, src, diff_dst)
    programs = (
        gemm.batch * ceil_div(sizes.oc, tile.tall) * ceil_div(sizes.taps * sizes.ic, tile.wide)
    )
    steps, outputs = ceil_div(gemm.k, tile.depth), sizes.outputs
    if flat := views.as_one_batch(
        diff_dst.desc, 3, (diff_dst.desc.shape[0], *diff_dst.desc.shape[3:])
    ):
        diff_dst, outputs = diff_dst._replace(desc=flat), ()
    share = ceil_div(steps, tiles.splits_for(tile, programs, steps, gpu))
    splits = ceil_div(steps, share)
    partials = reserve_partials(schedule, desc, sizes, splits)
    product = _product(desc, (diff_dst, src), split, tile, share)
    plan = WeightsPlan(product, sizes, outputs, partials, Size(share))
    schedule.launches.append(_launch(weights_kernel, plan, splits * programs))
    add_reduction(schedule, desc, partials, sizes, splits)
    return schedule


def cycles(desc: ConvDesc, split: Split, columns: int, channels: int, taps: int) -> float:
    """On one processor, which in a cycle does 2,048 products of pieces or gathers 8 elements."""
    products = split.pieces * (split.pieces + 1) // 2 * itemsize(split.dtype) // 2
    each = max(columns, 16) * products / 2048 + ceil_div(columns, 128) / 8
    gemm = desc.problem.gemm("forward")
    return gemm.batch * gemm.m * taps * round_up(channels, _RUN) * each


def checked_split(desc: ConvDesc, gpu: Gpu) -> Split:
    """How the factors are cut, if tensor cores can take them."""
    views.check(desc)
    sums, gemm = desc.arithmetic.sums, desc.problem.gemm(desc.direction)
    if sums not in ("f32", "s32"):
        raise Skip(f"sums in f32 or s32, and this needs {sums}")
    check_elements(desc)
    first, second = views.factors_of(desc)
    split = tiles.split_for(desc, (first.desc.dtype, second.desc.dtype))
    if desc.direction != "backward_weights" and sums == "f32":
        chunks = _MOST_CHUNKS if split.pieces == 1 else _MOST_LONG_CHUNKS
        most = chunks * tiles.tile_for(desc, gemm, split, gpu).chunk
        if (terms := views.longest_sum(desc)) > most:
            raise Skip(f"needs at most {most} terms in a sum, got {terms}")
    return split


def offer(desc: ConvDesc, engine: Engine) -> Offer:
    split = checked_split(desc, gpu := gpu_of(engine))
    oc, ic, *kernel = desc.problem.weights_shape
    oc //= desc.problem.groups
    columns, channels = (ic, oc) if desc.direction == "backward_data" else (oc, ic)
    plan = _weights_schedule if desc.direction == "backward_weights" else _data_schedule
    cost = cycles(desc, split, columns, channels, prod(kernel)) / gpu.processors
    return offer_of(desc, cost, lambda: plan(desc, split, gpu))
