"""The one way from sums to dst: add the bias, apply the post-ops in order, store.

Each verb takes `bias` at the tile's first channel, and addresses dst as `tile.store` does.
"""

from __future__ import annotations

from dataclasses import replace

from nbdnn.eltwise.activations import ACTIVATIONS
from nbdnn.eltwise.attributes import EpilogueSpec
from nbdnn.simd import tile
from nbdnn.simd.shape import Shape
from nbdnn.simd.values import Pointer, Scalar, Tile
from nbdnn.simd.verb import verb


@verb
def store_channel_lanes(
    spec: EpilogueSpec,
    values: Pointer,
    sums: Tile,
    bias: Pointer,
    dst: tile.Rows,
    count: Scalar | None = None,
    live: Scalar | None = None,
    step: Scalar | None = None,
) -> None:
    """Store a tile whose rows are pixels and whose lanes are channels."""
    sums = tile.convert(sums, Shape(spec.dtype, 1, 1, 1))
    if spec.bias:
        sums += tile.load(replace(sums.shape, rows=1), bias, count)
    tile.store(_emit_post_ops(spec, values, sums, dst, count, step), dst, count, live, step)


@verb
def store_channel_rows(
    spec: EpilogueSpec,
    values: Pointer,
    sums: Tile,
    bias: Pointer,
    dst: tile.Rows,
    count: Scalar | None = None,
    live: Scalar | None = None,
    step: Scalar | None = None,
) -> None:
    """Store a tile whose rows are channels and whose lanes are pixels."""
    sums = tile.convert(sums, Shape(spec.dtype, 1, 1, 1))
    if spec.bias:
        sums += tile.broadcast(sums.shape, tile.strided(sums.shape, bias, 1, live))
    tile.store(_emit_post_ops(spec, values, sums, dst, count, step), dst, count, live, step)


@verb
def store_pixel_lanes(
    spec: EpilogueSpec,
    values: Pointer,
    sums: Tile,
    bias: Pointer,
    pattern: Shape,
    dst: tile.Rows,
    count: Scalar,
    live: Scalar,
) -> None:
    """Store a tile whose lanes all go through the same `pattern.fold` channels, pixel by pixel."""
    if spec.bias:
        sums += tile.broadcast(pattern, bias)
    tile.store(_emit_post_ops(spec, values, sums, dst, count, None), dst, count, live)


def _emit_post_ops(
    spec: EpilogueSpec,
    values: Pointer,
    result: Tile,
    dst: tile.Rows,
    count: Scalar | None,
    step: Scalar | None,
) -> Tile:
    for index, kind in enumerate(spec.kinds):
        if kind == "sum":
            result += tile.load(result.shape, dst, count, step)
        elif kind == "scaled_sum":
            old = tile.load(result.shape, dst, count, step)
            result = tile.multiply_add(old, values[index], result)
        else:
            result = ACTIVATIONS[kind](result, values[index])
    return result
