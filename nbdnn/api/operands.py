"""A user's array or `Tensor`, reduced to what a plan depends on, and copied where it must be."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from nbdnn.api.adapters import gpu
from nbdnn.dispatch import cache
from nbdnn.layouts.arrays import as_array, ascending, class_name, is_addressable, is_on_device
from nbdnn.layouts.memory_desc import MemoryDesc, describe
from nbdnn.layouts.tags import Tag
from nbdnn.layouts.tensor import Tensor, check_distinct, check_distinct_bytes
from nbdnn.runtime import threads
from nbdnn.runtime.memory import aligned_bytes
from nbdnn.simd.targets import chosen_target

Operand = np.ndarray | Tensor
# A tensor's descriptor, or an array's shape, strides and type: quick to get, and hashable.
Form = MemoryDesc | tuple[tuple[int, ...], tuple[int, ...], np.dtype]
Forms = tuple[tuple[str, Form], ...]  # of a call's inputs, by name and in the primitive's order

# Aligning costs a microsecond, which a smaller result does not repay.
_LEAST_ALIGNED_BYTES = 16 << 10


def as_operand(value: Any, argument: str) -> Operand:
    return value if isinstance(value, Tensor) else as_array(value, argument)


def as_host_operand(value: Any, argument: str) -> Operand:
    """For constants, which are checked and kept on the host wherever they come from."""
    return gpu().to_host(value, argument) if is_on_device(value) else as_operand(value, argument)


def form_of(operand: Operand) -> Form:
    if isinstance(operand, Tensor):
        return operand.desc
    return operand.shape, operand.strides, operand.dtype


def forms_of(inputs: Mapping[str, Operand], out: Operand | None) -> tuple[Forms, Form | None]:
    forms = tuple(zip(inputs, map(form_of, inputs.values())))
    return forms, None if out is None else form_of(out)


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
    shape, dtype, nbytes = desc.shape, desc.numpy_dtype, desc.nbytes
    strides = tuple(stride * dtype.itemsize for stride in desc.strides)
    if nbytes < _LEAST_ALIGNED_BYTES:
        return lambda: np.ndarray(shape, dtype, None, 0, strides if nbytes else None)
    return lambda: np.ndarray(shape, dtype, *aligned_bytes(nbytes), strides)


def as_out(out: Any) -> Operand | None:
    if out is None or isinstance(out, Tensor):
        return out
    if not isinstance(out, np.ndarray) and not is_on_device(out):
        raise TypeError(f"out is a {class_name(out)}; expected a NumPy array or an nbdnn.Tensor")
    return as_array(out, "out")


def setting() -> tuple[Any, ...]:
    """What a remembered plan depends on beside its arguments, in its quickest form."""
    return chosen_target.get(), threads.chosen_threads, cache.generation


class Binding:
    """How a kernel gets at one operand: where it lies, or through a copy that it can address."""

    def __init__(self, form: Form) -> None:
        self.given, self.in_place = described(form)
        self.desc = self.given if self.in_place else self.given.with_layout(self.given.tag)

    @property
    def is_plain(self) -> bool:
        """Whether an array of this form is its own buffer."""
        return self.in_place and not self.desc.offset

    def buffer(self, operand: Operand) -> np.ndarray:
        if not self.in_place:
            copy = Tensor.empty(self.desc)
            np.asarray(copy)[...] = operand
            return copy.buffer
        if isinstance(operand, Tensor):
            return operand.buffer
        return ascending(operand) if self.desc.offset else operand


class Result(Binding):
    """The one tensor that a primitive writes: `out`, given its form, or a new one like `made`."""

    def __init__(
        self, made: MemoryDesc, out: Form | None, as_tensor: bool, argument: str = "out"
    ) -> None:
        super().__init__(out or made)
        self.allocate, given = allocator(made, as_tensor), self.given
        if given.shape != made.shape:
            raise ValueError(f"{argument} has shape {given.shape}; expected {made.shape}")
        if given.dtype != made.dtype:
            raise TypeError(
                f"{argument} has type {given.numpy_dtype}; expected {made.numpy_dtype}, "
                f"or dtype='{given.numpy_dtype}' to convert the result"
            )
        check_distinct(given, argument)
        if not self.in_place:
            check_distinct_bytes(given.shape, given.strides, given.numpy_dtype.itemsize, argument)
