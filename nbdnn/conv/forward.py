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
from nbdnn.eltwise.chain import OLD, Epilogue, EpilogueSpec, around, post_op_links
from nbdnn.layouts.dtypes import numpy_type
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.reorder_plan import zero_padding_steps
from nbdnn.layouts.tags import Block, Tag, channels_last
from nbdnn.layouts.window import Axis
from nbdnn.runtime.lazy import lazy
from nbdnn.runtime.memory import Layout
from nbdnn.runtime.program import Engine, Ref, Schedule, Step, with_table
from nbdnn.simd.target import Dot

SRC, WEIGHTS, DST, BIAS = map(Ref, range(4))
ZERO_POINTS = ("src_zero_point", "weights_zero_point")  # which the epilogue cannot see to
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


def check_no_attributes(desc: ConvDesc) -> None:
    if desc.attributes.post_ops or desc.operands:
        raise Skip("takes no post-ops, scales or zero points")


def check_elements(desc: ConvDesc) -> None:
    if 0 in (*desc.src.shape, *desc.dst.shape):
        raise Skip(f"needs elements in src and dst, got {desc.src.shape} and {desc.dst.shape}")


def resolve_data(desc: ConvDesc) -> ConvDesc:
    """Give an open src or dst the other's layout, or else channels-last. Weights stay as asked."""
    if not any(tensor and tensor.is_any for tensor in (desc.src, desc.dst, desc.bias)):
        return desc.resolve_operands()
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


def epilogue_of(desc: ConvDesc) -> Epilogue:
    """For a request in either direction of the data, whose layouts are resolved."""
    _, _, (_, dst), *others = desc.arguments.items()
    tensors = {
        n: t.along(1, len(dst.shape)) if len(t.shape) == 1 else t
        for n, t in others
        if n not in ZERO_POINTS
    }
    links = around(post_op_links(desc.attributes.post_ops), tensors)
    return Epilogue(links, desc.arithmetic.epilogue, dst, tensors | {OLD: dst})


def forward_schedule(
    desc: ConvDesc, engine: Engine, step: Step, weights: Ref, before: Schedule
) -> Schedule:
    """Around a kernel that takes `(src, weights, dst, table)`; `step` has any more of the table."""
    shared, (src, _, dst, *_) = Layout(before.shared_bytes), desc.arguments.values()
    table, copies = epilogue_of(desc).table(DST, desc.refs | {OLD: DST}, shared, engine)
    pointers = with_table([src.first_element(SRC), weights, table[0]], table + step.pointers)
    steps = [*before.steps, *copies, step._replace(pointers=pointers)]
    return Schedule(steps + zero_padding_steps(dst, DST, engine), shared.nbytes)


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
    dot: Dot | None = None  # if `ic` and `src` count words

    @lazy
    def dtype(self) -> np.dtype:
        """What the kernel multiplies in, or the type that stands for a word."""
        return numpy_type(self.desc.arithmetic.sums if self.dot else self.desc.arithmetic.lanes)

    @property
    def src_dtype(self) -> np.dtype:
        return self.dtype if self.dot else self.desc.src.numpy_dtype

    @property
    def word(self) -> int:
        """The input channels that one of `ic` stands for."""
        return self.dot.width if self.dot else 1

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
        return sum(prod(t.shape) * t.numpy_dtype.itemsize for t in (self.desc.src, self.desc.dst))

    @lazy
    def weights(self) -> MemoryDesc:
        return grouped_weights(self.desc)

    @lazy
    def epilogue(self) -> EpilogueSpec:
        return epilogue_of(self.desc).spec

    def weights_layout(self, outer: Sequence[int], *blocks: tuple[int, int]) -> MemoryDesc:
        """Grouped weights laid out as these axes, then the taps, then (axis, size) blocks."""
        order = (*outer, *(3 + axis for axis in self.spatial_order))
        tag = Tag(
            order, tuple(Block(*block) for block in (*blocks, (IC, self.word)) if block[1] > 1)
        )
        return _laid_out(
            self.weights.shape, self.dot.weights if self.dot else self.desc.arithmetic.lanes, tag
        )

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
    if request.problem.padding_mode != "zeros":
        raise Skip(f"pads with zeros, and {request.problem.padding_mode} was asked for")
    if any(name in request.arguments for name in ZERO_POINTS):
        raise Skip("takes zero points of src and weights only from an implementation around it")
    desc = resolve_data(request)
    problem = desc.problem
    check_elements(desc)
    for role, tensor in (("src", desc.src), ("dst", desc.dst)):
        if [block.axis for block in tensor.blocks] not in ([], [1]):
            raise Skip(f"needs {role} plain or blocked once by channel, got {tensor.layout}")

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
