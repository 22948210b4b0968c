"""`Tensor`, which holds data in any layout, and `reorder`, which moves data between layouts."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike

from nbdnn.layouts.arrays import addressable, as_array, ascending, class_name, is_addressable
from nbdnn.layouts.checks import integers
from nbdnn.layouts.memory_desc import MemoryDesc, describe
from nbdnn.layouts.reorder_plan import reorder_steps
from nbdnn.layouts.tags import Tag
from nbdnn.runtime.memory import aligned_empty
from nbdnn.runtime.program import Engine, Program, Ref, Schedule, current_engine

_SHOWN_ELEMENTS = 8


class Tensor:
    """A buffer and the descriptor of its layout. `np.asarray` gives the logical array.

    Without a `buffer` the tensor starts as zeros; with one, it shares that flat array's memory.
    """

    __slots__ = ("_buffer", "_desc")

    def __init__(self, desc: MemoryDesc, buffer: np.ndarray | None = None) -> None:
        if not isinstance(desc, MemoryDesc):
            raise TypeError(f"desc is a {type(desc).__name__}; expected a MemoryDesc")
        if buffer is None:
            buffer = aligned_empty(desc.size, desc.numpy_dtype)
            buffer.fill(0)
        elif not isinstance(buffer, np.ndarray) or buffer.dtype != desc.numpy_dtype:
            found = getattr(buffer, "dtype", type(buffer).__name__)
            raise TypeError(f"buffer has type {found}; expected an array of {desc.numpy_dtype}")
        elif not buffer.flags.c_contiguous or buffer.size < desc.size:
            raise ValueError(
                f"buffer has shape {buffer.shape} and strides {buffer.strides}; "
                f"expected at least {desc.size} contiguous elements for {desc}"
            )
        self._desc, self._buffer = desc, np.asarray(buffer).reshape(-1)

    @classmethod
    def trusted(cls, desc: MemoryDesc, buffer: np.ndarray) -> Tensor:
        """Unchecked: `desc` counts from `buffer`'s first element, and stays within its memory."""
        tensor = object.__new__(cls)
        tensor._desc, tensor._buffer = desc, buffer
        return tensor

    @classmethod
    def empty(cls, desc: MemoryDesc) -> Tensor:
        """Memory for a kernel to fill."""
        return cls.trusted(desc, aligned_empty(desc.size, desc.numpy_dtype))

    @property
    def desc(self) -> MemoryDesc:
        return self._desc

    @property
    def buffer(self) -> np.ndarray:
        """The elements as they lie in memory, padding included."""
        return self._buffer

    @property
    def shape(self) -> tuple[int, ...]:
        return self._desc.shape

    @property
    def dtype(self) -> np.dtype:
        return self._buffer.dtype

    def __repr__(self) -> str:
        return f"Tensor({self._desc!r})"

    def _repr_html_(self) -> str:
        start = np.array2string(self._buffer.flat[:_SHOWN_ELEMENTS], precision=3)
        more = " …" * (self._buffer.size > _SHOWN_ELEMENTS)
        return self._desc._repr_html_(f"{self!r}\nbuffer {start}{more}")

    def __reduce__(self) -> tuple[Any, ...]:
        return reorder, (np.array(self), str(self._desc.tag))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        """A view if the layout has no blocks, and otherwise a copy in C order."""
        desc, buffer = self._desc, self._buffer
        if desc.blocks:
            if copy is False:
                raise ValueError(f"{self} is blocked, so NumPy cannot view it without a copy")
            return np.asarray(reorder(self, Tag(tuple(range(len(desc.shape))))), dtype)
        strides = [stride * buffer.itemsize for stride in desc.strides]
        # As bytes, because as_strided loses the types that ml_dtypes adds.
        raw = buffer.view(f"u{buffer.itemsize}")
        start = as_strided(raw, (2,), (desc.offset * buffer.itemsize,))[1:]
        return np.array(as_strided(start, desc.shape, strides).view(buffer.dtype), dtype, copy=copy)


def as_tensor(value: Any, argument: str) -> Tensor:
    """A tensor to read. It shares the memory of any array that kernels can address."""
    if isinstance(value, Tensor):
        return value
    array = addressable(as_array(value, argument))
    return Tensor.trusted(describe(array.shape, array.strides, array.dtype), ascending(array))


def as_writable_tensor(value: Any, argument: str) -> Tensor:
    """A tensor that shares the memory of `value`, or an error if results would not reach it."""
    if not isinstance(value, (Tensor, np.ndarray)):
        raise TypeError(
            f"{argument} is a {class_name(value)}; expected a NumPy array or an nbdnn.Tensor"
        )
    if isinstance(value, np.ndarray) and not is_addressable(value.strides, value.dtype):
        raise ValueError(
            f"{argument} has type {value.dtype} and strides {value.strides}; "
            "expected native byte order and strides of whole elements"
        )
    tensor = as_tensor(value, argument)
    check_writable(tensor.buffer, argument)
    check_distinct(tensor.desc, argument)
    return tensor


def check_writable(buffer: np.ndarray, argument: str) -> None:
    if not buffer.flags.writeable:
        raise ValueError(f"{argument} is read-only; expected a writable array")


def check_distinct_bytes(
    shape: Sequence[int], strides: Sequence[int], itemsize: int, argument: str
) -> None:
    """For strides in bytes, which may split elements."""
    check_distinct(MemoryDesc((*shape, itemsize), "u8", (*strides, 1)), f"{argument}, as bytes,")


def check_distinct(desc: MemoryDesc, argument: str) -> None:
    if desc.overlaps_itself:
        raise ValueError(
            f"{argument} has shape {desc.shape} and strides {desc.strides}, so its elements "
            "overlap; expected a place for each"
        )


@lru_cache(maxsize=128)
def _program(src: MemoryDesc, dst: MemoryDesc, engine: Engine) -> Program:
    return Program(Schedule(reorder_steps(src, dst, Ref(0), Ref(1), engine)), engine.target)


def copy_into(src: Tensor, dst: Tensor) -> Tensor:
    """Unchecked: the tensors have one shape, and do not overlap."""
    _program(src.desc, dst.desc, current_engine()).run(src.buffer, dst.buffer)
    return dst


def clashes(read: Tensor, written: Tensor, in_place: bool) -> bool:
    """Whether writing one may spoil the other, given a kernel that can or cannot run `in_place`."""
    if not np.may_share_memory(read.buffer, written.buffer):
        return False
    same = (
        read.desc.with_type(written.desc.dtype) == written.desc
        and read.dtype.itemsize == written.dtype.itemsize
    )
    return not (in_place and same and read.buffer.ctypes.data == written.buffer.ctypes.data)


def snapshot(tensor: Tensor) -> Tensor:
    """A copy with the very same descriptor, gaps and negative strides included."""
    return copy_into(tensor, Tensor.empty(tensor.desc))


def reorder(
    src: Any,
    layout: str | Tag | Sequence[int] | MemoryDesc | None,
    *,
    out: Tensor | np.ndarray | None = None,
) -> Tensor:
    """`nbdnn.reorder` without attributes. A `MemoryDesc` may have another type."""
    source = as_tensor(src, "src")
    result = None if out is None else as_writable_tensor(out, "out")
    if layout is None:
        layout = result.desc if result else source.desc.tag
    elif not isinstance(layout, (str, Tag, MemoryDesc)):
        layout = integers(layout, "layout")
    desc, program = _planned(source.desc, layout, result.desc if result else None, current_engine())
    if result is None:
        # Only a dense layout has every byte written.
        is_dense = desc.appendix or desc.size == prod(desc.padded_shape)
        result = Tensor.empty(desc) if is_dense else Tensor(desc)
    elif np.may_share_memory(source.buffer, result.buffer):
        source = snapshot(source)
    program.run(source.buffer, result.buffer)
    return result


@lru_cache(maxsize=128)
def _planned(
    src: MemoryDesc,
    layout: str | Sequence[int] | MemoryDesc,
    out: MemoryDesc | None,
    engine: Engine,
) -> tuple[MemoryDesc, Program]:
    desc = layout if isinstance(layout, MemoryDesc) else src.with_layout(layout)
    check_reorder(src, desc, out)
    return desc, _program(src, desc, engine)


def check_reorder(src: MemoryDesc, desc: MemoryDesc, out: MemoryDesc | None) -> None:
    if out and out.shape != src.shape:
        raise ValueError(f"out has shape {out.shape}; expected {src.shape}")
    if desc.shape != src.shape or desc.is_any:
        raise ValueError(f"layout is {desc}; expected a concrete one of the shape of {src}")
    check_distinct(desc, "layout")
    if out and out != desc:
        raise ValueError(f"out is {out}; expected {desc}")
