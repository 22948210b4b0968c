"""A forward request as the tuned kernels see it: three spatial axes, one group, plain strides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from math import prod
from typing import Literal, NamedTuple

import numpy as np

from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.problem import Problem
from nbdnn.dispatch.offer import Skip
from nbdnn.eltwise.attributes import EpilogueSpec
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.tags import Block, Tag, channels_last
from nbdnn.layouts.window import Axis
from nbdnn.runtime.lazy import lazy
from nbdnn.runtime.program import Ref

SRC, WEIGHTS, DST, BIAS = map(Ref, range(4))
TYPES = ("f32", "f64", "s64")
# The leading axes of grouped weights.
GROUP, OC, IC = range(3)

Contiguous = Literal["channels", "width", "nothing"]


class Addressing(NamedTuple):
    """The strides of src or dst. Channels that are not blocked count as one block."""

    n: int
    block: int
    block_stride: int
    c: int
    d: int
    h: int
    w: int

    def channel(self, index: int) -> int:
        return index // self.block * self.block_stride + index % self.block * self.c

    @property
    def contiguous(self) -> Contiguous:
        if self.c == 1 and self.block > 1:
            return "channels"
        return "width" if self.w == 1 else "nothing"


def check_types(desc: ConvDesc) -> None:
    """Skip unless every tensor has the same type, and one that kernels compute in."""
    types = sorted({tensor.dtype for tensor in desc.arguments.values()})
    if len(types) > 1 or types[0] not in TYPES:
        raise Skip(f"needs all tensors in one of {', '.join(TYPES)}, got {' and '.join(types)}")
    if types == ["s64"] and not desc.attributes.keeps_integers:
        raise Skip(f"needs post-ops that keep integers whole, got {desc.attributes}")


def resolve_data(desc: ConvDesc) -> ConvDesc:
    """Give an open src or dst the other's layout, or else channels-last. Weights stay as asked."""
    if not any(tensor and tensor.is_any for tensor in (desc.src, desc.dst, desc.bias)):
        return desc
    given = (tensor.tag for tensor in (desc.src, desc.dst) if not tensor.is_any)
    tag = next(given, channels_last(len(desc.src.shape)))
    return desc.resolve(src=tag, dst=tag).replace(weights=desc.weights)


def grouped_weights(desc: ConvDesc) -> MemoryDesc:
    """The weights as (G, OC/G, IC/G, *kernel), with the flip applied."""
    weights = desc.weights if desc.has_group_axis else desc.weights.split_first_axis(1)
    return _flipped(weights) if desc.flip else weights


def _flipped(weights: MemoryDesc) -> MemoryDesc:
    for axis in range(3, len(weights.shape)):
        if weights.block_size(axis) > 1:
            raise Skip(f"cannot flip weights whose kernel axes are blocked, got {weights.layout}")
        weights = weights.sliced(axis, slice(None, None, -1))
    return weights


def data_ref(array: Ref, tensor: MemoryDesc) -> Ref:
    return array.moved(tensor.offset * tensor.numpy_dtype.itemsize)


def pointers(desc: ConvDesc, weights: Ref) -> list[Ref]:
    """The four pointers of a forward kernel."""
    bias = [data_ref(BIAS, desc.bias)] if desc.bias else []
    return [data_ref(SRC, desc.src), weights, data_ref(DST, desc.dst), *bias]


@dataclass(frozen=True)
class Forward:
    """`ic` and `oc` are those of one group. `desc` has its data layouts resolved."""

    desc: ConvDesc
    mb: int
    groups: int
    ic: int
    oc: int
    d: Axis
    h: Axis
    w: Axis
    src: Addressing
    dst: Addressing
    spatial_order: tuple[int, ...]  # the request's axes, outermost in dst first
    positions: tuple[int, ...]  # which of d, h and w each of those became

    @lazy
    def dtype(self) -> np.dtype:
        return self.desc.src.numpy_dtype

    @property
    def axes(self) -> tuple[Axis, Axis, Axis]:
        return self.d, self.h, self.w

    @lazy
    def taps(self) -> int:
        return self.d.kernel * self.h.kernel * self.w.kernel

    @lazy
    def pixels(self) -> int:
        return self.mb * self.d.dst * self.h.dst * self.w.dst

    @lazy
    def data_bytes(self) -> int:
        """Of src and dst together."""
        problem = self.desc.problem
        return (prod(problem.src_shape) + prod(problem.dst_shape)) * self.dtype.itemsize

    @lazy
    def weights(self) -> MemoryDesc:
        return grouped_weights(self.desc)

    @lazy
    def epilogue(self) -> EpilogueSpec:
        return self.desc.attributes.epilogue(self.dtype, self.desc.bias is not None)

    def weights_layout(self, outer: Sequence[int], *blocks: tuple[int, int]) -> MemoryDesc:
        """Grouped weights laid out as these axes, then the taps, then (axis, size) blocks."""
        order = (*outer, *(3 + axis for axis in self.spatial_order))
        tag = Tag(order, tuple(Block(*block) for block in blocks if block[1] > 1))
        return _laid_out(self.weights.shape, self.weights.dtype, tag)

    def tap_strides(self, weights: MemoryDesc) -> list[int]:
        """The strides of grouped weights along d, h and w."""
        strides = [0, 0, 0]
        for axis, position in zip(self.spatial_order, self.positions):
            if weights.shape[3 + axis] > 1:
                strides[position] = weights.strides[3 + axis]
        return strides

    def with_weights(self, layout: MemoryDesc) -> ConvDesc:
        """The request, with a layout from `weights_layout` if it left the choice open."""
        if not self.desc.weights.is_any:
            return self.desc
        layout = _flipped(layout) if self.desc.flip else layout
        return self.desc.replace(
            weights=layout if self.desc.has_group_axis else layout.without_first_axis()
        )

    def needs_packing(self, layout: MemoryDesc) -> bool:
        return not self.weights.is_any and self.weights != layout


_laid_out = lru_cache(maxsize=512)(MemoryDesc)


def forward_view(request: ConvDesc, algorithm: str) -> Forward:
    """The view of a request that the tuned kernels of one `algorithm` can take, or a `Skip`."""
    if request.algorithm not in ("auto", algorithm):
        raise Skip(f"is a {algorithm} algorithm, and {request.algorithm} was asked for")
    return _view(request)


@lru_cache(maxsize=8)
def _view(request: ConvDesc) -> Forward:
    check_types(request)
    desc = resolve_data(request)
    problem = desc.problem
    for role, tensor in (("src", desc.src), ("dst", desc.dst)):
        if 0 in tensor.shape:
            raise Skip(f"needs elements in {role}, got shape {tensor.shape}")
        if [block.axis for block in tensor.blocks] not in ([], [1]):
            raise Skip(f"needs {role} plain or blocked once by channel, got {tensor.layout}")
    if desc.bias and desc.bias.shape != (1,) and desc.bias.digits(0)[0] != (1, 1):
        raise Skip(f"needs a contiguous bias, got {desc.bias.layout}")

    order = list(range(len(problem.axes)))
    moving = [axis for axis in order if problem.axes[axis].dst > 1]
    for slot, axis in zip(moving, sorted(moving, key=lambda a: -abs(desc.dst.strides[2 + a]))):
        order[slot] = axis
    ordered = Problem(1, 1, 1, 1, tuple(problem.axes[axis] for axis in order))
    axes, positions = ordered.normalised(_is_flat(desc.src, order) and _is_flat(desc.dst, order))
    d, h, w = axes
    return Forward(
        desc=desc,
        mb=problem.mb,
        groups=problem.groups,
        ic=problem.ic // problem.groups,
        oc=problem.oc // problem.groups,
        d=d,
        h=h,
        w=w,
        src=_addressing(desc.src, order, positions),
        dst=_addressing(desc.dst, order, positions),
        spatial_order=tuple(order),
        positions=positions,
    )


def _is_flat(tensor: MemoryDesc, order: Sequence[int]) -> bool:
    axes = [(tensor.shape[2 + a], tensor.strides[2 + a]) for a in order if tensor.shape[2 + a] > 1]
    return all(outer == size * inner for (_, outer), (size, inner) in pairwise(axes))


def _addressing(tensor: MemoryDesc, order: Sequence[int], positions: Sequence[int]) -> Addressing:
    spatial = [0, 0, 1]
    for axis, position in zip(order, positions):
        if tensor.shape[2 + axis] > 1:
            spatial[position] = tensor.strides[2 + axis]
    if tensor.blocks:
        return Addressing(tensor.strides[0], tensor.blocks[0].size, tensor.strides[1], 1, *spatial)
    return Addressing(tensor.strides[0], tensor.shape[1], 0, tensor.strides[1], *spatial)
