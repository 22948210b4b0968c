"""The three transforms as one kernel, and the guard that rides on that of the inputs.

A tile's rounding error is in proportion to its largest input, but each output may only be hurt in
proportion to its own window. So every window must hold a pixel within `GUARD_RATIO` of the tile's
peak: both as it is and with each channel weighed by its largest weight, since a channel in large
units would hide the others' outliers. Peaks that are not finite, or whose products could overflow
or underflow, divert the tile too. A few pixels usually settle all windows.

The error must also be small beside products that really occur. Within the image each pixel meets
every tap, but at its edges a large pixel may meet only zero taps, or a large tap only padding. So
there some pixel must reach the level even with its channel's weakest tap.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from nbdnn.conv.winograd.transform import GUARD_RATIO, Guard, Strides, TransformPlan, TransformSpec
from nbdnn.conv.winograd.weights import safe_range
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.simd import tile
from nbdnn.simd.linear import emit_linear
from nbdnn.simd.magnitude import highest, raise_peak, reaches
from nbdnn.simd.shape import Shape
from nbdnn.simd.values import Pointer, Scalar, Tile
from nbdnn.simd.verb import verb

# U and M are kept this much larger, so that subnormal weights lose no more bits in the transform.
_U_SCALE = 2.0**32
_CLAIMED_VECTORS = 3
_GUARDED = ("inputs", "gradients")
_TRANSPOSES = {"gradients": "outputs", "weight_gradients": "weights"}
Grid = tuple[Pointer, Scalar, Scalar]


def _matrices(spec: TransformSpec) -> list[np.ndarray]:
    if transposed := _TRANSPOSES.get(spec.operand):
        return [getattr(scheme.matrices, transposed).T for scheme in spec.schemes]
    return [getattr(scheme.matrices, spec.operand) for scheme in spec.schemes]


def _emit_result(spec: TransformSpec, result: Tile, place: Pointer) -> None:
    if spec.operand == "weights":  # U has more streams than the CPU follows, and other readers.
        tile.prefetch_to_write(place + _CLAIMED_VECTORS * spec.lanes)
    tile.store(result * (1 / _U_SCALE) if spec.operand == "outputs" else result, place)


@verb
def transform_plane(spec: TransformSpec, src: Grid, dst: Grid, peak: Tile) -> Tile:
    """Transform along w and h, between grids given as (start, h stride, w stride)."""
    along_d, along_h, along_w = _matrices(spec)
    rows = []
    for h in range(along_h.shape[1]):
        places = [src[0] + src[1] * h + src[2] * w for w in range(along_w.shape[1])]
        row = [tile.load(peak.shape, place) for place in places]
        if spec.operand in _GUARDED:
            peak = raise_peak(peak, Tile.of_rows(peak.shape, [value.registers for value in row]))
        if spec.operand == "weights":
            row = [value * _U_SCALE for value in row]
        rows.append(emit_linear(along_w, row))
    for w, column in enumerate(zip(*rows)):
        for h, value in enumerate(emit_linear(along_h, column)):
            emit = partial(_emit_result, spec) if along_d.size == 1 else tile.store
            emit(value, dst[0] + dst[1] * h + dst[2] * w)
    return peak


@verb
def transform_line(
    spec: TransformSpec, src: Pointer, src_step: Any, dst: Pointer, dst_step: Any
) -> None:
    """Transform along d."""
    along_d, vector = _matrices(spec)[0], Shape(spec.dtype, 1, 1, spec.lanes)
    line = [tile.load(vector, src + src_step * d) for d in range(along_d.shape[1])]
    for d, value in enumerate(emit_linear(along_d, line)):
        _emit_result(spec, value, dst + dst_step * d)


@njit
def next_vector(strides: Strides, offset: int, within: int, lanes: int) -> tuple[int, int]:
    if within + lanes == strides.block:
        return offset - within + strides.block_stride, 0
    return offset + lanes, within + lanes


def transform_kernel(spec: TransformSpec) -> Entry:
    lanes, guarded = spec.lanes, spec.operand in _GUARDED
    vector = Shape(spec.dtype, 1, 1, lanes)
    (_, depth), (height, _), (width, _) = (matrix.shape for matrix in _matrices(spec))
    flat = depth == 1
    smallest, largest = safe_range(spec.dtype)

    @njit
    def diverts(plan: TransformPlan, src: Pointer, channels: int, guard: Guard, peaks: Any) -> bool:
        plain, weighed = highest(peaks[0]), highest(peaks[1])
        guard.peak[0] = plain
        if not ((plain <= largest) & (weighed <= largest)):
            return True
        if (plain > 0) & ((plain < smallest) | (weighed < smallest)):
            return True
        plain_level = tile.full(vector, plain / GUARD_RATIO)
        weighed_level = tile.full(vector, weighed / GUARD_RATIO)
        open_plain = open_weighed = unmet = guard.windows
        for index in range(len(plan.probes)):
            probe = plan.probes[index]
            offset = probe.d * plan.src.d + probe.h * plan.src.h + probe.w * plan.src.w
            channel = within = 0
            while (channel < channels) & ((open_plain | open_weighed | unmet) & probe.windows != 0):
                values = tile.load(vector, src + offset)
                open_plain &= ~(probe.windows * reaches(values, plain_level))
                met = reaches(values * tile.load(vector, guard.met_scales + channel), weighed_level)
                unmet *= not (met & (probe.windows & guard.windows != 0))
                values *= tile.load(vector, guard.scales + channel)
                open_weighed &= ~(probe.windows * reaches(values, weighed_level))
                offset, within = next_vector(plan.src, offset, within, lanes)
                channel += lanes
            if open_plain | open_weighed | unmet == 0:
                return False
        return True

    @njit
    def transform(
        plan: TransformPlan,
        src: Pointer,
        dst: Pointer,
        channels: int,
        planes: Pointer,
        guard: Guard,
    ) -> int:
        src_d, src_h, src_w = plan.src.d, plan.src.h, plan.src.w
        dst_d, dst_h, dst_w = plan.dst.d, plan.dst.h, plan.dst.w
        plain = weighed = tile.zeros(vector)
        src_offset = src_within = dst_offset = dst_within = 0
        for channel in range(0, channels, lanes):
            source, target, peak = src + src_offset, dst + dst_offset, tile.zeros(vector)
            if flat:
                peak = transform_plane(spec, (source, src_h, src_w), (target, dst_h, dst_w), peak)
            else:
                for d in range(depth):
                    plane = planes + d * height * width * lanes, width * lanes, lanes
                    peak = transform_plane(spec, (source + d * src_d, src_h, src_w), plane, peak)
                for h in range(height):
                    for w in range(width):
                        line, place = (
                            planes + (h * width + w) * lanes,
                            target + h * dst_h + w * dst_w,
                        )
                        transform_line(spec, line, height * width * lanes, place, dst_d)
            if guarded:
                plain = raise_peak(plain, peak)
                weighed = raise_peak(weighed, peak * tile.load(vector, guard.scales + channel))
            src_offset, src_within = next_vector(plan.src, src_offset, src_within, lanes)
            dst_offset, dst_within = next_vector(plan.dst, dst_offset, dst_within, lanes)
        if guarded:
            return 1 * diverts(plan, src, channels, guard, (plain, weighed))
        return 0

    data = spec.dtype
    return Entry(
        transform,
        (
            TransformPlan,
            data if spec.narrow_src is None else spec.narrow_src,
            data,
            int,
            data,
            Guard(data, data, int, data),
        ),
    )
