"""The parts of plans that all kernels share. `indexing_kernel.py` reads them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from nbdnn.dispatch.offer import Skip
from nbdnn.eltwise.chain import Link, number_bits
from nbdnn.gpu import formulas
from nbdnn.gpu.program import Pitch, Size, Word
from nbdnn.layouts.dtypes import numpy_type
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.window import Axis


class View(NamedTuple):
    """Where a tensor's elements lie. Only the `axes` along which they move have strides."""

    slot: int
    offset: Pitch
    axes: tuple[int, ...]
    strides: tuple[Pitch, ...]


class Placed(NamedTuple):
    """A tensor in one of a schedule's buffers."""

    slot: int
    desc: MemoryDesc

    @property
    def moving_axes(self) -> tuple[int, ...]:
        desc = self.desc
        return tuple(axis for axis, n in enumerate(desc.shape) if n > 1 and desc.strides[axis])

    @property
    def view(self) -> View:
        strides = tuple(Pitch(self.desc.strides[axis]) for axis in self.moving_axes)
        return View(self.slot, Pitch(self.desc.offset), self.moving_axes, strides)


def placed(arguments: Mapping[str, MemoryDesc]) -> dict[str, Placed]:
    return {name: Placed(slot, desc) for slot, (name, desc) in enumerate(arguments.items())}


def check_types(arguments: Mapping[str, MemoryDesc]) -> None:
    for name, desc in arguments.items():
        if desc.dtype in ("s64", "u64"):
            raise Skip(f"takes no 64-bit integers on a GPU, got {name} of {desc.dtype}")


class Radix(NamedTuple):
    """One digit's range. Dividing by a run-time size is a product with `magic` and a shift."""

    size: int
    is_fixed: bool
    magic: int = 0
    shift: int = 0


def fixed(sizes: Iterable[int]) -> tuple[Radix, ...]:
    return tuple(Radix(size, True) for size in sizes)


def varying(sizes: Iterable[int]) -> tuple[Radix, ...]:
    def radix(size: int) -> Radix:
        shift = (size - 1).bit_length()
        magic = -(-(1 << 31 + shift) // size)  # ⌈2³¹⁺ˢ / size⌉ is exact for indices below 2³¹.
        return Radix(Size(size), False, Size(magic - 2**32), Size(shift))

    return tuple(radix(max(size, 1)) for size in sizes)


class Window(NamedTuple):
    """One spatial axis. `mode` is a padding mode, or "inside" if no tap is ever out of range."""

    src: Size
    pad: Size
    stride: int
    dilation: int
    mode: str


def windows(axes: Iterable[Axis], mode: str) -> tuple[Window, ...]:
    return tuple(
        Window(
            Size(axis.src),
            Size(axis.pad),
            axis.stride,
            axis.dilation,
            mode if max(axis.pad, axis.pad_right) > 0 else "inside",
        )
        for axis in axes
    )


class Store(NamedTuple):
    """An epilogue, with the views of dst and of each operand in turn."""

    dst: View
    operands: tuple[View, ...]
    by_channel: tuple[bool, ...]
    numbers: tuple[Word, ...]
    chain: Any


def store_of(
    dst: Placed, given: str, links: Iterable[Link], working: str, tensors: Mapping[str, Placed]
) -> Store:
    """`given` is the type of the kernel's values."""
    steps, operands, numbers = [], list[Placed](), list[Word]()
    for link in links:
        read = [tensors[name] for name in link.operands]
        types = tuple((each.desc.dtype, link.dtype or each.desc.dtype) for each in read)
        steps.append(formulas.Step(link.kind, types, len(link.numbers)))
        operands += read
        numbers += (Word(number_bits(value, numpy_type(working))) for value in link.numbers)
    return Store(
        dst.view,
        tuple(each.view for each in operands),
        tuple(set(each.moving_axes) <= {1} for each in operands),
        tuple(numbers),
        formulas.chain(given, tuple(steps), working, dst.desc.dtype),
    )


class Source(NamedTuple):
    """A factor as a kernel reads it: converted, and less its zero point if it has one."""

    view: View
    convert: Any
    zero_points: tuple[View, ...]
