"""A user's array or `Tensor`, reduced to what a plan depends on, and converted where it must be."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nbdnn.layouts.arrays import as_array, is_addressable
from nbdnn.layouts.dtypes import is_float, type_name
from nbdnn.layouts.memory_desc import MemoryDesc, describe
from nbdnn.layouts.tags import Tag
from nbdnn.layouts.tensor import Tensor, copy_into, dense_copy
from nbdnn.runtime.memory import aligned_empty

Operand = np.ndarray | Tensor
# A tensor's descriptor, or an array's shape, strides and type: quick to get, and hashable.
Form = MemoryDesc | tuple[tuple[int, ...], tuple[int, ...], np.dtype]

# Aligning costs a microsecond, which a smaller result does not repay.
_LEAST_ALIGNED_BYTES = 16 << 10


def as_operand(value: Any, argument: str) -> Operand:
    return value if isinstance(value, Tensor) else as_array(value, argument)


def form_of(operand: Operand) -> Form:
    if isinstance(operand, Tensor):
        return operand.desc
    return operand.shape, operand.strides, operand.dtype


def described(form: Form) -> tuple[MemoryDesc, bool]:
    """The descriptor of a form, and whether it is exact. If not, only its order of axes holds."""
    if isinstance(form, MemoryDesc):
        return form, True
    if is_addressable(*form[1:]):
        return describe(*form), True
    return MemoryDesc(form[0], form[2], form[1]), False


def memory_order(data: MemoryDesc) -> Tag:
    """The dense layout that keeps the order of (N, C, *spatial) data; a tie gives channels-last."""
    rank = len(data.shape)
    if data.blocks:
        return data.tag
    pitch = {axis: abs(s) for axis, s in enumerate(data.strides) if s and data.shape[axis] > 1}
    planar = any(pitch.get(1, 0) > pitch[axis] for axis in range(2, rank) if axis in pitch)
    usual = list(range(rank)) if planar else [0, *range(2, rank), 1]
    known = iter(sorted((axis for axis in usual if axis in pitch), key=lambda a: -pitch[a]))
    return Tag(tuple(next(known) if axis in pitch else axis for axis in usual))


def allocator(desc: MemoryDesc, as_tensor: bool) -> Callable[[], Operand]:
    """A quick way to make uninitialised results of a dense layout."""
    if as_tensor:
        return partial(Tensor.empty, desc)
    shape, dtype, size = desc.shape, desc.numpy_dtype, desc.size
    strides = tuple(stride * dtype.itemsize for stride in desc.strides)
    if desc.nbytes < _LEAST_ALIGNED_BYTES:
        return lambda: np.ndarray(shape, dtype, None, 0, strides if size else None)
    return lambda: np.ndarray(shape, dtype, aligned_empty(size, dtype), 0, strides)


def converted(operand: Operand, desc: MemoryDesc) -> Tensor:
    """A copy of `operand` in the type and dense layout of `desc`."""
    result = Tensor.empty(desc)
    assign(result, operand)
    return result


def assign(target: Operand, source: Operand) -> None:
    """Copy between any types; to an integer type, round to even and saturate."""
    if isinstance(target, Tensor) and target.desc.blocks:
        assert isinstance(source, Tensor)
        dense = dense_copy(source)
        retyped = Tensor.empty(dense.desc.with_type(target.desc.dtype))
        assign(retyped.buffer, dense.buffer)
        copy_into(retyped, target)
        return
    place, values = np.asarray(target), np.asarray(source)
    with np.errstate(all="ignore"):
        if place.dtype.kind not in "iu" or np.can_cast(values.dtype, place.dtype):
            place[...] = values
            return
        limits = np.iinfo(place.dtype)
        if is_float(type_name(values.dtype)):
            values = np.nan_to_num(np.rint(values, dtype=np.float64), copy=False)
        place[...] = values
        # By masks, since a float cannot hold the largest 64-bit integers.
        place[values >= limits.max] = limits.max
        place[values <= limits.min] = limits.min
