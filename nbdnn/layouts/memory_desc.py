"""Memory descriptors: a logical shape, a type, and where each element lies."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from string import ascii_lowercase
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike

from nbdnn.layouts.checks import integers
from nbdnn.layouts.dtypes import numpy_type, type_name
from nbdnn.layouts.tags import Block, Tag, parse_tag
from nbdnn.layouts.window import ceil_div
from nbdnn.runtime.lazy import lazy
from nbdnn.runtime.program import Engine, Ref, Step


class Appendix(Protocol):
    """Data derived from a tensor's elements, which a reorder computes and stores after them."""

    @property
    def stop(self) -> int:
        """The elements in the whole buffer."""

    def steps(self, buffer: Ref, engine: Engine) -> Sequence[Step]: ...


@dataclass(frozen=True, init=False, eq=False, repr=False)
class MemoryDesc:
    """`layout` is a tag or alias, strides in elements, or "any" to let an implementation choose.

    Blocked axes are padded with zeros to whole blocks, and their strides step from block to block.
    Descriptors that put every element in the same place are equal.
    """

    shape: tuple[int, ...]
    dtype: str
    strides: tuple[int, ...]
    blocks: tuple[Block, ...]
    offset: int  # of the first logical element, from the start of the buffer
    is_any: bool
    appendix: Appendix | None

    def __init__(
        self, shape: Sequence[int], dtype: DTypeLike, layout: str | Tag | Sequence[int] = "any"
    ) -> None:
        shape = integers(shape, "shape")
        if any(size < 0 for size in shape):
            raise ValueError(f"shape is {shape}; expected no negative sizes")
        is_any = isinstance(layout, str) and layout == "any"
        if isinstance(layout, str) and not is_any:
            layout = parse_tag(layout, len(shape))
        blocks = layout.blocks if isinstance(layout, Tag) else ()
        vars(self).update(shape=shape, dtype=type_name(dtype), blocks=blocks, is_any=is_any)
        if isinstance(layout, str):
            strides = (0,) * len(shape)
        elif isinstance(layout, Tag):
            strides = self._dense_strides(layout.order)
        elif len(strides := integers(layout, "layout")) != len(shape):
            raise ValueError(f"layout has strides {strides}; expected one for each of {shape}")
        backward = sum(s * (n - 1) for s, n in zip(strides, shape) if s < 0 and n)
        vars(self).update(strides=strides, offset=-backward, appendix=None)

    def _dense_strides(self, order: Sequence[int]) -> tuple[int, ...]:
        strides, pitch = [0] * len(order), prod(block.size for block in self.blocks)
        for axis in reversed(order):
            strides[axis] = pitch
            pitch *= max(1, self.outer_shape[axis])
        return tuple(strides)

    def _with(self, **changes: object) -> MemoryDesc:
        changed = object.__new__(MemoryDesc)
        vars(changed).update({name: vars(self)[name] for name in _FIELDS}, **changes)
        return changed

    @lazy
    def _key(self) -> tuple[object, ...]:
        strides = tuple(s if n > 1 else 0 for s, n in zip(self.strides, self.outer_shape))
        return self.shape, self.dtype, strides, self.blocks, self.offset, self.is_any, self.appendix

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MemoryDesc) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"MemoryDesc({self.shape}, {self.dtype!r}, {self.layout!r})"

    def _repr_html_(self, caption: str = "") -> str:
        from nbdnn.layouts.display import html_table

        if self.is_any:
            rows = zip(ascii_lowercase, self.shape)
            return html_table(caption or repr(self), ("axis", "size"), rows)
        inner = [
            ", ".join(f"{b.size}" for b in self.blocks if b.axis == axis)
            for axis in range(len(self.shape))
        ]
        steps = [
            ", ".join(f"{stride} per {place}" for place, stride in self.digits(axis))
            if blocks
            else self.strides[axis]
            for axis, blocks in enumerate(inner)
        ]
        return html_table(
            f"{caption or repr(self)}\n{self.nbytes:,} bytes, first element at {self.offset:,}",
            ("axis", "size", "blocks", "padded size", "stride"),
            zip(ascii_lowercase, self.shape, inner, self.padded_shape, steps),
        )

    @property
    def numpy_dtype(self) -> np.dtype:
        return numpy_type(self.dtype)

    def block_size(self, axis: int) -> int:
        return prod(block.size for block in self.blocks if block.axis == axis)

    @lazy
    def outer_shape(self) -> tuple[int, ...]:
        """The number of blocks along each axis."""
        if not self.blocks:
            return self.shape
        return tuple(ceil_div(n, self.block_size(axis)) for axis, n in enumerate(self.shape))

    @property
    def padded_shape(self) -> tuple[int, ...]:
        return tuple(n * self.block_size(axis) for axis, n in enumerate(self.outer_shape))

    @lazy
    def size(self) -> int:
        """Elements in a buffer that holds this layout."""
        if self.is_any:
            raise ValueError(f"no buffer has the layout of {self}; ask a primitive descriptor")
        if self.appendix:
            return self.appendix.stop
        if 0 in self.shape:
            return 0
        forward = sum(s * (n - 1) for s, n in zip(self.strides, self.outer_shape) if s > 0)
        return self.offset + forward + prod(block.size for block in self.blocks)

    @property
    def nbytes(self) -> int:
        return self.size * self.numpy_dtype.itemsize

    @property
    def tag(self) -> Tag:
        """The dense layout that has this order of axes and these blocks."""
        # NumPy gives an axis that `None` inserts a stride of 0; in front, it is still the batch.
        batch = self.shape[:1] == (1,) and self.strides[0] == 0
        rank = [(-abs(s), n == 1) for s, n in zip(self.strides, self.outer_shape)]
        rank[:batch] = [(-sys.maxsize, False)] * batch
        return Tag(tuple(sorted(range(len(rank)), key=rank.__getitem__)), self.blocks)

    @property
    def layout(self) -> str | tuple[int, ...]:
        """ "any", a tag, or the strides if no tag describes them."""
        if self.is_any:
            return "any"
        if self.appendix:
            return f"{self.tag}+{self.appendix}"
        return str(self.tag) if self.blocks or self == self.with_layout(self.tag) else self.strides

    @lazy
    def overlaps_itself(self) -> bool:
        """Whether two elements may share a place, so that it cannot be written."""
        span = prod(block.size for block in self.blocks)
        for stride, size in sorted(zip(map(abs, self.strides), self.outer_shape)):
            if size > 1 and stride < span:
                return not self.is_any and 0 not in self.shape
            span += stride * max(0, size - 1)
        return False

    def digits(self, axis: int) -> list[tuple[int, int]]:
        """An index's mixed-radix digits as (place value, stride), least significant first."""
        found, place, stride = [], 1, 1
        for block in reversed(self.blocks):
            if block.axis == axis:
                found.append((place, stride))
                place *= block.size
            stride *= block.size
        return [*found, (place, self.strides[axis])]

    def axis_offset(self, axis: int, index: int) -> int:
        """What `index` along `axis` adds to an element's offset."""
        offset = 0
        for place, stride in reversed(self.digits(axis)):
            digit, index = divmod(index, place)
            offset += digit * stride
        return offset

    def first_element(self, buffer: Ref) -> Ref:
        return buffer.moved(self.offset * self.numpy_dtype.itemsize)

    def with_layout(self, layout: str | Tag | Sequence[int]) -> MemoryDesc:
        return MemoryDesc(self.shape, self.dtype, layout)

    def with_appendix(self, appendix: Appendix | None) -> MemoryDesc:
        return self._with(appendix=appendix)

    def with_type(self, dtype: str) -> MemoryDesc:
        return self._with(dtype=dtype)

    def permute(self, positions: Sequence[int]) -> MemoryDesc:
        """The same memory with logical axis `j` moved to `positions[j]`."""
        positions = integers(positions, "positions")
        if sorted(positions) != list(range(len(self.shape))):
            raise ValueError(f"positions is {positions}; expected each axis of {self.shape} once")
        sources = [positions.index(position) for position in range(len(positions))]
        return self._with(
            shape=tuple(self.shape[axis] for axis in sources),
            strides=tuple(self.strides[axis] for axis in sources),
            blocks=tuple(Block(positions[axis], size) for axis, size in self.blocks),
        )

    def sliced(self, axis: int, part: slice) -> MemoryDesc:
        """The same memory with only `part` of an axis that has no blocks."""
        if self.block_size(axis) != 1:
            raise ValueError(f"axis {axis} of {self} is blocked; expected a plain axis to slice")
        kept = range(self.shape[axis])[part]
        stride = self.strides[axis]
        return self._with(
            shape=(*self.shape[:axis], len(kept), *self.shape[axis + 1 :]),
            strides=(*self.strides[:axis], stride * kept.step, *self.strides[axis + 1 :]),
            offset=self.offset + (stride * kept.start if kept else 0),
        )

    def broadcast_to(self, shape: tuple[int, ...]) -> MemoryDesc:
        """The same memory repeated along axes of size 1, which must have no blocks."""
        strides = (s * (old == new) for s, old, new in zip(self.strides, self.shape, shape))
        return self._with(shape=shape, strides=tuple(strides))

    def along(self, axis: int, rank: int) -> MemoryDesc:
        """A vector as one axis of a tensor, whose other sizes are 1."""
        before, after = (1,) * axis, (1,) * (rank - axis - 1)
        return self._with(
            shape=(*before, *self.shape, *after),
            strides=(*before, *self.strides, *after),
            blocks=tuple(Block(axis, size) for _, size in self.blocks),
        )

    def with_padding(self) -> MemoryDesc:
        """The same memory, with the padding of its blocks counted as elements."""
        return self._with(shape=self.padded_shape)

    def places_like(self, other: MemoryDesc) -> bool:
        """Whether each element is as far from the first as it is in `other`."""
        return self._with(dtype=other.dtype, offset=other.offset) == other

    def split_first_axis(self, parts: int) -> MemoryDesc:
        """The same memory with axis 0 as `(parts, rest)`, each part a whole number of blocks."""
        rest = self.shape[0] // parts
        return self._with(
            shape=(parts, rest, *self.shape[1:]),
            strides=(self.axis_offset(0, rest), *self.strides),
            blocks=tuple(Block(axis + 1, size) for axis, size in self.blocks),
        )

    def without_first_axis(self) -> MemoryDesc:
        """The inverse of `split_first_axis(1)`."""
        blocks = tuple(Block(axis - 1, size) for axis, size in self.blocks)
        return self._with(shape=self.shape[1:], strides=self.strides[1:], blocks=blocks)


_FIELDS = tuple(MemoryDesc.__annotations__)


@lru_cache(maxsize=256)
def describe(shape: tuple[int, ...], byte_strides: tuple[int, ...], dtype: np.dtype) -> MemoryDesc:
    """The descriptor of a NumPy array, counted from its lowest address."""
    return MemoryDesc(shape, dtype, [stride // dtype.itemsize for stride in byte_strides])


def check_broadcast(
    argument: str, operand: MemoryDesc, shape: tuple[int, ...], given: tuple[int, ...] = ()
) -> None:
    """`given` is the operand's shape before it was brought to this rank."""
    sizes = operand.shape
    if len(sizes) != len(shape) or any(size not in (1, full) for size, full in zip(sizes, shape)):
        raise ValueError(
            f"{argument} has shape {given or sizes}, which does not broadcast to {shape}; "
            f"expected {len(shape)} axes, each of that size or 1"
        )
    if any(sizes[block.axis] != shape[block.axis] for block in operand.blocks):
        raise ValueError(f"{argument} is {operand}; expected no blocks on an axis that broadcasts")
