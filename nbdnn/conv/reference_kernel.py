"""The kernel of `reference.py`. Floats are summed in f64."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbdnn.conv.reference import Digits, ReferencePlan, ReferenceSpec
from nbdnn.eltwise.epilogue import store_channel_lanes
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.simd import tile
from nbdnn.simd.index import divide
from nbdnn.simd.shape import Shape
from nbdnn.simd.values import WORD, Pointer

# f64 has no wider type, so long sums go in pieces to stay within its promised 900 roundings.
PIECE_TERMS = 512


@njit
def at(axis: Digits, index: int) -> int:
    offset = 0
    for position in range(len(axis.digits)):
        digit, index = divide(index, axis.digits[position].place)
        offset += digit * axis.digits[position].stride
    return offset


def reference_kernel(spec: ReferenceSpec) -> Entry:
    epilogue, dtype = spec.epilogue, spec.epilogue.dtype
    one = Shape(dtype, 1, 1, 1)
    wide = Shape(np.dtype(np.float64) if dtype.kind == "f" else dtype, 1, 1, 1)

    @njit
    def window_sum(plan: ReferencePlan, src: Pointer, weights: Pointer, group: int, o: Any) -> Any:
        d, h, w = plan.d, plan.h, plan.w
        total, part, terms = tile.zeros(wide), tile.zeros(wide), 0
        for tap in range(d.kernel * h.kernel * w.kernel):
            rest, kw = divide(tap, w.kernel)
            kd, kh = divide(rest, h.kernel)
            pd = o[0] * d.stride + kd * d.dilation - d.pad
            ph = o[1] * h.stride + kh * h.dilation - h.pad
            pw = o[2] * w.stride + kw * w.dilation - w.pad
            if 0 <= pd < d.src and 0 <= ph < h.src and 0 <= pw < w.src:
                x = src + at(plan.src[2], pd) + at(plan.src[3], ph) + at(plan.src[4], pw)
                k = weights + at(plan.weights[3], kd) + at(plan.weights[4], kh)
                k += at(plan.weights[5], kw)
                for b in range(plan.ic):
                    value = tile.load(one, x + at(plan.src[1], group * plan.ic + b))
                    weight = tile.load(one, k + at(plan.weights[2], b))
                    part += tile.convert(value, wide) * tile.convert(weight, wide)
                    terms += 1
                    if terms == PIECE_TERMS:
                        total, part, terms = total + part, tile.zeros(wide), 0
        return total + part

    @njit
    def convolve(
        plan: ReferencePlan,
        item: int,
        scratch: Pointer,
        src: Pointer,
        weights: Pointer,
        dst: Pointer,
        bias: Pointer,
    ) -> None:
        n, channel = divide(item, plan.channels)
        group, a = divide(channel, plan.oc)
        src += at(plan.src[0], n)
        weights += at(plan.weights[0], group) + at(plan.weights[1], a)
        dst += at(plan.dst[0], n) + at(plan.dst[1], channel)
        bias += at(plan.bias[0], channel)
        for pixel in range(plan.d.dst * plan.h.dst * plan.w.dst):
            rest, ow = divide(pixel, plan.w.dst)
            od, oh = divide(rest, plan.h.dst)
            total = window_sum(plan, src, weights, group, (od, oh, ow))
            place = dst + at(plan.dst[2], od) + at(plan.dst[3], oh) + at(plan.dst[4], ow)
            store_channel_lanes(epilogue, plan.values, total, bias, place)

    return Entry(convolve, (ReferencePlan, int, WORD, *[dtype] * 4))
