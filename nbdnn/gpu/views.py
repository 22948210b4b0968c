"""A request as the GPU's kernels see it: two factors, and forward problems over them.

Both factors have the axes (outer, group, channel, *spatial). For the weights, `outer` is the
channel that is written and `channel` the one that is summed over, in either direction of the data.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from math import prod
from typing import NamedTuple

from nbdnn.conv.backward_data import phases
from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.forward import DST, SRC, WEIGHTS, check_no_attributes, epilogue_of, grouped_weights
from nbdnn.dispatch.offer import Skip
from nbdnn.eltwise.chain import OLD, Link
from nbdnn.gpu import formulas
from nbdnn.gpu.program import Schedule, Size
from nbdnn.gpu.records import (
    Placed,
    Radix,
    Source,
    Store,
    Window,
    check_types,
    fixed,
    placed,
    store_of,
    varying,
    windows,
)
from nbdnn.layouts.dtypes import product_type
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.window import Axis, ceil_div


class Factor(NamedTuple):
    """If `pieces` is not 0, it is stored as that many tensors, `piece_pitch` apart, that add up."""

    slot: int
    desc: MemoryDesc
    zero_point: Placed | None = None
    pieces: int = 0
    piece_pitch: int = 0

    def source(self, dtype: str) -> Source:
        zero_points = (self.zero_point.view,) if self.zero_point else ()
        convert = formulas.converter(self.desc.dtype, dtype)
        return Source(Placed(self.slot, self.desc).view, convert, zero_points)

    @property
    def is_planar(self) -> bool:
        """Whether neighbouring pixels are closer together than neighbouring channels."""
        strides = self.desc.strides
        moving = Placed(self.slot, self.desc).moving_axes
        return min(moving, key=lambda axis: abs(strides[axis]), default=0) > 2


class Geometry(NamedTuple):
    """The sizes in a plan. `ic` and `oc` are those of one group."""

    pixels: Size
    outputs: tuple[Radix, ...]
    kernel: tuple[Radix, ...]
    windows: tuple[Window, ...]
    taps: int
    groups: int
    ic: int
    oc: int


def geometry_of(data: Factor, oc: int, axes: Sequence[Axis], mode: str) -> Geometry:
    mb, groups, ic = data.desc.shape[:3]
    outputs, kernel = [axis.dst for axis in axes], [axis.kernel for axis in axes]
    sizes = Size(mb * prod(outputs)), varying(outputs), fixed(kernel)
    return Geometry(*sizes, windows(axes, mode), prod(kernel), groups, ic, oc)


def check(desc: ConvDesc) -> None:
    """What no GPU kernel takes."""
    check_types(desc.arguments)
    if desc.algorithm == "winograd":
        raise Skip("is a direct algorithm, and winograd was asked for")
    if desc.direction == "backward_weights":
        check_no_attributes(desc)
    elif product_type(*(each.desc.dtype for each in factors_of(desc))) == "s64":
        raise Skip("multiplies no integers of over 8 bits by integers on a GPU")


def longest_sum(desc: ConvDesc) -> int:
    """The terms of one result. In backward-data, a phase of the stride has only some taps."""
    problem = desc.problem
    if desc.direction != "backward_data":
        return problem.gemm(desc.direction).k
    taps = prod(ceil_div(axis.kernel, axis.dense_stride) for axis in problem.axes)
    return problem.oc // problem.groups * taps


def schedule_for(desc: ConvDesc) -> Schedule:
    reaches = (a.dst * a.stride + a.extent + 2 * a.src + abs(a.pad) for a in desc.problem.axes)
    return Schedule(desc.arguments.values(), max(reaches))


def _swap_first_axes(desc: MemoryDesc) -> MemoryDesc:
    return desc.permute((1, 0, *range(2, len(desc.shape))))


def _grouped(data: MemoryDesc, groups: int) -> MemoryDesc:
    split = _swap_first_axes(data).split_first_axis(groups)
    return split.permute((1, 2, 0, *range(3, len(split.shape))))


def factors_of(desc: ConvDesc) -> tuple[Factor, Factor]:
    """The data that the window slides over, and the weights or, for their gradient, diff_dst."""
    groups, tensors = desc.problem.groups, placed(desc.arguments)
    first, _, third, *_ = desc.arguments.values()
    data = _grouped(first, groups)
    if desc.direction == "backward_weights":
        return Factor(SRC.array, data), Factor(DST.array, _grouped(third, groups))
    weights = grouped_weights(desc)
    order = (1, 0, 2) if desc.direction == "forward" else (1, 2, 0)
    weights = weights.permute((*order, *range(3, len(weights.shape))))
    zero = tensors.get("src_zero_point")
    if zero and zero.desc.shape != (1,):
        zero = Placed(zero.slot, _grouped(zero.desc.along(1, 2), groups))
    return Factor(SRC.array, data, zero), Factor(
        WEIGHTS.array, weights, tensors.get("weights_zero_point")
    )


def as_one_batch(desc: MemoryDesc, first_spatial: int, sizes: Sequence[int]) -> MemoryDesc | None:
    """The same memory with each pixel an image of its own, if they are evenly spaced."""
    strides = [stride * (n > 1) for stride, n in zip(desc.strides, desc.shape)]
    steps = [(n, s) for n, s in zip(sizes, (strides[0], *strides[first_spatial:])) if n > 1]
    if desc.offset or any(outer != n * inner for (_, outer), (n, inner) in pairwise(steps)):
        return None
    shape, pitch = (prod(sizes), *desc.shape[1:first_spatial]), steps[-1][1] if steps else 0
    return MemoryDesc(shape, desc.dtype, (pitch, *strides[1:first_spatial]))


def collapsed(
    axes: Sequence[Axis], tensors: Sequence[MemoryDesc], mb: int
) -> list[MemoryDesc] | None:
    """The tensors of a pointwise problem without spatial axes, which spares all divisions."""
    if any(axis != Axis(axis.src, axis.src) for axis in axes):
        return None
    sizes = mb, *(axis.src for axis in axes)
    flat = [as_one_batch(each, len(each.shape) - len(axes), sizes) for each in tensors]
    return None if None in flat else [each for each in flat if each]


class Forward(NamedTuple):
    """A forward problem. If it `is_empty`, its sums have no terms."""

    data: Factor
    weights: Factor
    geometry: Geometry
    store: Store
    is_empty: bool
    writes_planes: bool


def _parts(desc: ConvDesc) -> Iterator[list[tuple[slice, slice, Axis]]]:
    """For each axis of each part: the outputs that it writes, its taps, and its window."""
    if desc.direction == "forward":
        yield [(slice(None), slice(None), axis) for axis in desc.problem.axes]
    else:
        yield from map(list, product(*map(phases, desc.problem.axes)))


def forwards(desc: ConvDesc, data: Factor, weights: Factor, sums: str) -> Iterator[Forward]:
    """The request itself or, for backward-data, each phase of its stride."""
    epilogue, slots = epilogue_of(desc), {name: ref.array for name, ref in desc.refs.items()}
    slots[OLD] = DST.array
    if 0 in epilogue.dst.shape:
        return
    for part in _parts(desc):
        taps, tensors, axes = weights.desc, dict(epilogue.tensors), [each[2] for each in part]
        for axis, (outputs, kept_taps, _) in enumerate(part):
            taps = taps.sliced(3 + axis, kept_taps)
            if desc.direction == "backward_data":
                taps = taps.sliced(3 + axis, slice(None, None, -1))
            for name, each in tensors.items():
                if each.shape[2 + axis] > 1:
                    tensors[name] = each.sliced(2 + axis, outputs)
        operands = {name: Placed(slots[name], each) for name, each in tensors.items()}
        finishing = sums, epilogue.links, epilogue.working
        factors = data, weights._replace(desc=taps)
        yield forward_of(*factors, axes, desc.problem.padding_mode, operands, finishing)


def forward_of(
    data: Factor,
    weights: Factor,
    axes: Sequence[Axis],
    mode: str,
    operands: dict[str, Placed],
    finishing: tuple[str, Sequence[Link], str],
) -> Forward:
    """`operands` has dst as `OLD`. `finishing` is the sums' type, the links and their type."""
    is_empty = any(not axis.src or (axis.misses_src and mode == "zeros") for axis in axes)
    tensors = data.desc, *(each.desc for each in operands.values())
    if flat := collapsed(axes, tensors, data.desc.shape[0]):
        axes, data = [], data._replace(desc=flat[0])
        operands = {n: Placed(was.slot, now) for (n, was), now in zip(operands.items(), flat[1:])}
    return Forward(
        data,
        weights,
        geometry_of(data, weights.desc.shape[0], axes, mode),
        store_of(operands[OLD], *finishing, operands),
        is_empty,
        Factor(DST.array, _grouped(operands[OLD].desc, 1)).is_planar,
    )


def gradient(desc: ConvDesc, src: Factor, diff_dst: Factor) -> tuple[Factor, Factor, Geometry]:
    """Backward-weights, normalised."""
    axes = desc.problem.axes
    if flat := collapsed(axes, [src.desc, diff_dst.desc], desc.problem.mb):
        axes, src, diff_dst = (), src._replace(desc=flat[0]), diff_dst._replace(desc=flat[1])
    return src, diff_dst, geometry_of(src, diff_dst.desc.shape[2], axes, desc.problem.padding_mode)
