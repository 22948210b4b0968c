"""The kernels of `weights.py`."""

from __future__ import annotations

import math
from dataclasses import replace

from nbdnn.conv.winograd.transform import Guard
from nbdnn.conv.winograd.weights import ChunksPlan, ChunksSpec, ScalesPlan, ScalesSpec, safe_range
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.simd import tile
from nbdnn.simd.index import divide
from nbdnn.simd.magnitude import raise_peak
from nbdnn.simd.values import Pointer


def scales_kernel(spec: ScalesSpec) -> Entry:
    line, width, lanes, fold = spec.line, spec.line.width, spec.line.lanes, spec.line.fold
    vector, one = replace(line, vectors=1), replace(line, vectors=1, lanes=1, fold=1)
    largest = safe_range(line.dtype)[1]

    @njit
    def scales(plan: ScalesPlan, item: int, peaks: Pointer, packed: Pointer, out: Pointer) -> None:
        """Each input channel's largest weight, and then the largest of its weakest tap.

        The first is infinite where U might not be finite.
        """
        group, chunk = divide(item, plan.chunks)
        steps = divide(plan.chunk_ic, fold)[0]
        for step in range(plan.taps * steps):
            tile.store(tile.zeros(vector), peaks + step * lanes)
        for panel in range(group * plan.panels, (group + 1) * plan.panels):
            weights = packed + (panel * plan.chunks + chunk) * plan.taps * steps * width
            for step in range(plan.taps * steps):
                peak = tile.load(vector, peaks + step * lanes)
                peak = raise_peak(peak, tile.load(line, weights + step * width))
                tile.store(peak, peaks + step * lanes)
        first = chunk * plan.chunk_ic
        stop = plan.pitch if chunk == plan.chunks - 1 else first + plan.chunk_ic
        out += 2 * group * plan.pitch
        for channel in range(first, stop):
            step, part = divide(channel - first, fold)
            scale = weakest = tile.zeros(one)
            for tap in range(plan.taps * (channel < plan.ic)):
                tap_peaks, peak = peaks + (tap * steps + step) * lanes, tile.zeros(one)
                for lane in range(part, lanes, fold):
                    peak = raise_peak(peak, tile.load(one, tap_peaks + lane))
                scale = raise_peak(scale, peak)
                weakest = tile.where_less(peak, weakest, peak, weakest) if tap else peak
            tile.store(tile.where_less(scale, largest, scale, math.inf), out + channel)
            tile.store(weakest, out + plan.pitch + channel)

    return Entry(scales, (ScalesPlan, int, *[line.dtype] * 3))


@njit
def transform_chunk(
    plan: ChunksPlan, item: int, scratch: Pointer, packed: Pointer, u: Pointer
) -> None:
    unit, chunk = divide(item, plan.chunks)
    taps = packed + item * plan.taps * plan.size
    points = u + unit * plan.u_size + chunk * plan.size
    plan.transform(taps, points, plan.size, scratch, Guard(scratch, scratch, 0, scratch))


def chunks_kernel(spec: ChunksSpec) -> Entry:
    return Entry(transform_chunk, (ChunksPlan, int, *[spec.dtype] * 3))
