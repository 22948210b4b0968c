"""Dask arrays, which `convolution` and `nbdnn.ndimage` hand over to this module.

Dask's `overlap` gives each block its halo. A block then takes the ordinary call, which pads it only
where it ends with the whole array.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.array.overlap import ensure_minimum_chunksize, overlap, trim_internal

from nbdnn.api import jobs
from nbdnn.api.extras import extras_of, post_op_operands
from nbdnn.api.options import Keywords
from nbdnn.conv.borders import CIRCULAR
from nbdnn.eltwise.post_ops import Prelu
from nbdnn.layouts.arrays import as_array
from nbdnn.layouts.window import Axis, ceil_div
from nbdnn.ndimage.arguments import parse_footprint, result_type
from nbdnn.ndimage.call import run_filter


class Piece(NamedTuple):
    """One block's share of an axis: the part of it and its halo to read, and how to pad that."""

    inputs: slice
    padding: tuple[int, int]
    outputs: int


def _stand_in(value: Any, argument: str) -> Any:
    """For a Dask array, one that checks can read, with its shape and type but no memory."""
    if not isinstance(value, da.Array):
        return value
    if np.isnan(value.shape).any():
        raise ValueError(
            f"{argument} has shape {value.shape}; expected known sizes, "
            "as from compute_chunk_sizes()"
        )
    return np.broadcast_to(np.zeros((), as_array(value._meta, argument).dtype), value.shape)


def _refuse_array(output: Any, argument: str) -> None:
    raise TypeError(
        f"{argument} is a {type(output).__name__}, and the result of a Dask array is lazy; "
        "expected no array to fill. Store the result with dask.array.store"
    )


def _depth(axis: Axis) -> int:
    """How far past a chunk the windows reach, if it takes the outputs o with o · stride in it."""
    return max(axis.pad, axis.extent - 1 - axis.pad, axis.pad_right)


def _roomy_chunks(axis: Axis, chunks: tuple[int, ...]) -> tuple[int, ...]:
    """Merged until each has an output, and those at the ends read all that they must mirror."""
    least = max(_depth(axis), 2 * axis.pad + 1 - axis.extent) + 2 * axis.stride - 1
    return ensure_minimum_chunksize(least, chunks) if least <= axis.src else (axis.src,)


def _with_halos(
    array: da.Array, axes: Mapping[int, Axis], wraps: bool
) -> tuple[da.Array, da.Array, dict[int, int], str]:
    """The array in roomy chunks; the same with halos; and Dask's `depth` and `boundary`."""
    array = array.rechunk({i: _roomy_chunks(axis, array.chunks[i]) for i, axis in axes.items()})
    depth = {i: _depth(axis) * (array.numblocks[i] > 1) for i, axis in axes.items()}
    boundary = "periodic" if wraps else "none"
    return array, overlap(array, depth, boundary, allow_rechunk=False), depth, boundary


def filtered(src: da.Array, weights: Any, output: Any, *window: Any) -> da.Array:
    """For `nbdnn.ndimage`, with the arguments of `run_filter`."""
    if isinstance(output, np.ndarray | da.Array):
        _refuse_array(output, "output")
    dtype = result_type(output, _stand_in(src, "input").dtype)
    weights = np.array(as_array(weights, "weights"))
    parsed = parse_footprint(src.ndim, weights.shape, *window)
    sizes = zip(src.shape, parsed.kernel, parsed.pad)
    axes = {i: Axis(n, n, kernel, pad=pad) for i, (n, kernel, pad) in enumerate(sizes)}
    _, blocks, depth, boundary = _with_halos(src, axes, parsed.mode == CIRCULAR)
    task = partial(_filter_block, weights, dtype, window)
    meta = np.empty((0,) * src.ndim, dtype)
    return trim_internal(blocks.map_blocks(task, meta=meta, token="ndimage"), depth, boundary)


def _filter_block(weights: np.ndarray, dtype: np.dtype, window: Any, block: np.ndarray) -> Any:
    return run_filter(block, weights, dtype, *window)


def _pieces(axis: Axis, chunks: tuple[int, ...], wraps: bool) -> list[Piece]:
    if len(chunks) == 1:
        return [Piece(slice(None), (axis.pad, max(axis.pad_right, 1 - axis.stride)), axis.dst)]
    starts, pieces = [0, *accumulate(chunks[:-1])], []
    firsts = [*(ceil_div(start, axis.stride) for start in starts), axis.dst]
    for start, (first, stop) in zip(starts, pairwise(firsts)):
        low = first * axis.stride - axis.pad
        high = (stop - 1) * axis.stride - axis.pad + axis.extent
        left, right = (0, 0) if wraps else (max(0, -low), max(0, high - axis.src))
        origin = start - _depth(axis) if wraps or start else 0
        inputs = slice(low + left - origin, high - right - origin)
        pieces.append(Piece(inputs, (left, right), stop - first))
    return pieces


class _Convolver(NamedTuple):
    """`pieces` has those of each spatial axis, by its position in src."""

    weights: np.ndarray
    constants: dict[str, np.ndarray]
    keywords: Keywords
    pieces: dict[int, list[Piece]]

    def run(self, block: np.ndarray, *operands: np.ndarray, block_id: Sequence[int]) -> Any:
        own = {i: pieces[block_id[i]] for i, pieces in self.pieces.items()}
        src = block[tuple(own[i].inputs if i in own else slice(None) for i in range(block.ndim))]
        keywords = self.keywords._replace(padding=tuple(piece.padding for piece in own.values()))
        given = {"src": src, "weights": self.weights} | self.constants | post_op_operands(operands)
        call, inputs, _ = jobs.plan_data(jobs.DataJob(given, keywords))
        return call.run(inputs, None)


def _chunked_like(operand: Any, chunks: Sequence[tuple[int, ...]], channel: int | None) -> da.Array:
    """An operand with the result's rank and chunks. `channel` is given for a Prelu's slopes."""
    operand, rank = da.asarray(operand), len(chunks)
    if channel is not None and operand.ndim == 1:
        operand = operand[(slice(None), *[None] * (rank - channel - 1))]
    operand = operand[(None,) * (rank - operand.ndim)]
    return operand.rechunk(tuple(1 if n == 1 else each for n, each in zip(operand.shape, chunks)))


def convolution(
    src: da.Array,
    weights: Any,
    vectors: tuple[Any, Any, Any],
    operands: Any,
    out: Any,
    keywords: Keywords,
) -> da.Array:
    """`vectors` has the bias, the scales and the zero points."""
    if out is not None:
        _refuse_array(out, "out")
    # Copies, since the caller may change these before the result is computed.
    weights = np.array(as_array(weights, "weights"))
    constants = {name: np.array(each) for name, each in extras_of(*vectors, ()).items()}
    stand_ins = operands
    if isinstance(operands, tuple | list):
        stand_ins = [_stand_in(each, f"operands[{i}]") for i, each in enumerate(operands)]
    given = {"src": _stand_in(src, "src"), "weights": weights} | constants
    call, inputs, _ = jobs.plan_data(jobs.DataJob(given | post_op_operands(stand_ins), keywords))
    call.check_values(inputs | {"src": np.zeros(0, src.dtype)}, None)

    options, problem, dst = call.options, call.pd.desc.problem, call.result.given
    if 0 in dst.shape:
        return da.empty(dst.shape, dtype=dst.numpy_dtype, chunks=-1)
    channel = src.ndim - 1 - len(problem.axes) * (not options.channels_last)
    axes = dict(enumerate(problem.axes, src.ndim - len(problem.axes) - options.channels_last))
    wraps = problem.padding_mode == "circular"
    src, blocks, _, _ = _with_halos(src.rechunk({channel: -1}), axes, wraps)
    pieces = {i: _pieces(axis, src.chunks[i], wraps) for i, axis in axes.items()}
    sizes = {i: tuple(piece.outputs for piece in each) for i, each in pieces.items()}
    chunks = tuple((dict(enumerate(src.chunks)) | sizes | {channel: (problem.oc,)}).values())
    lazy_operands = (
        _chunked_like(each, chunks, channel if isinstance(user, Prelu) else None)
        for each, user in zip(operands, options.attributes.operand_users)
    )
    keywords = keywords._replace(post_ops=options.attributes.post_ops)
    task = _Convolver(weights, constants, keywords, pieces).run
    meta = np.empty((0,) * src.ndim, dst.numpy_dtype)
    return da.map_blocks(
        task, blocks, *lazy_operands, chunks=chunks, meta=meta, token="convolution"
    )
