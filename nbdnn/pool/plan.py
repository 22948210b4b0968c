"""Plans pooling and upsampling with channels along the lanes. Other layouts go through a copy.

Each item owns a box of the result. Forward, an output gathers its taps. Backward, every output
whose taps reach the box adds to those inside it, in scanning order, so no two threads meet in one
sum. The gradient of "max" finds each winner again, which needs no memory from the forward pass.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from nbdnn.dispatch.offer import Offer
from nbdnn.eltwise.chain import Epilogue, EpilogueSpec, post_op_links
from nbdnn.eltwise.mapping import working_type
from nbdnn.layouts.dtypes import is_float, itemsize, numpy_type
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.reorder_plan import reorder_cycles, reorder_steps, zero_padding_steps
from nbdnn.layouts.window import ceil_div, extent
from nbdnn.pool.axes import Taps
from nbdnn.pool.desc import SELECTING, SamplingDesc
from nbdnn.runtime.memory import Layout
from nbdnn.runtime.program import SHARED, Engine, Ref, Schedule, Step, with_table
from nbdnn.runtime.spec import Call, Spec
from nbdnn.simd.shape import Shape

_MOST_CHANNELS = 512  # of an item, so that one pixel's can be shared among threads
_BOX_ELEMENTS = 16 << 10
_COPIED_BYTES = 4 << 20
_WINDOWS_PER_BAND = 4  # Backward, the outputs on a box's edge are worked out on both sides of it.
_MOST_F32_TAPS = 1024  # Longer sums would round too much, and f32 could not number all taps.
_CYCLES_PER_VECTOR = 2


class Strides(NamedTuple):
    n: int
    block: int
    d: int
    h: int
    w: int


class Band(NamedTuple):
    """How one axis of the result is cut."""

    size: int
    parts: int


class SamplingPlan(NamedTuple):
    channels: int
    block: int
    blocks: int
    d: Taps
    h: Taps
    w: Taps
    bands: list[Band]
    read: Strides
    written: Strides
    data: Strides  # of src, in the gradient of "max"


@dataclass(frozen=True)
class GatherSpec(Spec):
    factory = "nbdnn.pool.kernel:gather_kernel"
    algorithm: str
    line: Shape
    masked: bool
    src: np.dtype
    epilogue: EpilogueSpec


@dataclass(frozen=True)
class ScatterSpec(Spec):
    factory = "nbdnn.pool.kernel:scatter_kernel"
    algorithm: str
    line: Shape
    types: tuple[np.dtype, ...]  # of diff_dst, diff_src and src


def _channel_block(tensor: MemoryDesc) -> int | None:
    """How many channels lie side by side: 0 for all, or None if the kernel cannot address them."""
    if tensor.blocks:
        return tensor.blocks[0].size if [block.axis for block in tensor.blocks] == [1] else None
    return 0 if tensor.strides[1] == 1 or tensor.shape[1] == 1 else None


def _staged(desc: SamplingDesc) -> dict[str, MemoryDesc]:
    """The main tensors as the kernel has them. Those that are not the very same are copies."""
    tensors = {role: each for role, each in desc.tensors if not role.startswith("operand")}
    block, *others = {_channel_block(each) for each in tensors.values()}
    block = 0 if others else block or 0
    for role, each in tensors.items():
        if role == "diff_src" and itemsize(each.dtype) < 4:  # It holds sums while they grow.
            tensors[role] = MemoryDesc(each.shape, "f32", each.tag if block else "axb")
        elif _channel_block(each) != block:
            tensors[role] = each.with_layout("axb")
    return tensors


def sampling_type(desc: SamplingDesc) -> str:
    (_, read), (role, written), *others = desc.tensors
    selects = role == "dst" and desc.algorithm in SELECTING
    plain = read.dtype == written.dtype and not desc.attributes.post_ops
    if selects and plain and not is_float(read.dtype):
        return read.dtype.replace("bool", "u8")  # Exact even in 64 bits.
    if not selects and prod(axis.kernel for axis in desc.axes) > _MOST_F32_TAPS:
        return "f64"
    compared = (each.dtype for name, each in others if name == "src")
    return working_type(read.dtype, written.dtype, *compared)


def _strides(tensor: MemoryDesc, block: int) -> Strides:
    d, h, w = (0, 0, *tensor.strides[2:])[-3:]
    return Strides(tensor.strides[0], tensor.strides[1] if tensor.blocks else block, d, h, w)


def _bands(axes: tuple[Taps, ...], block: int, backward: bool) -> list[Band]:
    pixels, bands = ceil_div(_BOX_ELEMENTS, block), []
    if not backward:
        pixels = ceil_div(
            pixels, prod(min(axis.kernel, ceil_div(axis.src, axis.dst)) or 1 for axis in axes)
        )
    for axis in reversed(axes):
        size, least = axis.dst, 1
        if backward:
            size, least = axis.src, _WINDOWS_PER_BAND * extent(axis.kernel, axis.dilation)
        band = size if not axis.scale else min(size, max(pixels, least))
        bands.append(Band(ceil_div(size, ceil_div(size, band)), ceil_div(size, band)))
        pixels //= band
    return bands


def _cycles(desc: SamplingDesc, engine: Engine) -> float:
    read = desc.tensors[0][1]
    lanes = engine.target.lanes(itemsize(sampling_type(desc)))
    taps = read.shape[0] * prod(axis.dst * min(axis.kernel, axis.src + 1) for axis in desc.axes)
    return taps * ceil_div(read.shape[1], lanes) * _CYCLES_PER_VECTOR


def _schedule_at_once(desc: SamplingDesc, engine: Engine) -> Schedule:
    tensors, shared, result = _staged(desc), Layout(), desc.outputs[0]
    if 0 in tensors[result].shape:
        return Schedule()
    given = desc.refs
    refs, after = dict(given), zero_padding_steps(tensors[result], Ref(1), engine)
    before: list[Step] = []
    for role, copy in tensors.items():
        if copy is not (tensor := desc.arguments[role]):
            refs[role] = place = Ref(SHARED, shared.reserve(copy.nbytes))
            if role == result:
                after = [*reorder_steps(copy, tensor, place, given[role], engine)]
            else:
                before += reorder_steps(tensor, copy, given[role], place, engine)

    read, written, data = [*tensors.values(), tensors[result]][:3]
    batch, channels = read.shape[:2]
    block = _channel_block(read) or min(channels, _MOST_CHANNELS)
    axes, working = (Taps(), Taps(), *desc.axes)[-3:], sampling_type(desc)
    bands = _bands(axes, block, result == "diff_src")
    (d, h, w), strides = axes, (_strides(each, block) for each in (read, written, data))
    plan = SamplingPlan(channels, block, ceil_div(channels, block), d, h, w, bands, *strides)

    lanes = engine.target.lanes(itemsize(working))
    line = Shape(numpy_type(working), 1, min(4, ceil_div(block, lanes)), lanes)
    algorithm = desc.algorithm.partition("_")[0]  # The averages differ only in their plans.
    pointers = [each.first_element(refs[role]) for role, each in tensors.items()]
    spec: Spec
    if result == "diff_src":
        spec = ScatterSpec(algorithm, line, tuple(t.numpy_dtype for t in (read, written, data)))
    else:
        written = written.with_type(written.dtype.replace("bool", "u8"))
        links = tuple(post_op_links(desc.attributes.post_ops))
        epilogue = Epilogue(links, working, written, desc.arguments)
        table, copies = epilogue.table(refs[result], refs, shared, engine)
        masked = bool(channels % line.width or block % line.width)
        spec = GatherSpec(algorithm, line, masked, read.numpy_dtype, epilogue.spec)
        before, pointers = before + copies, with_table(pointers, table)
    items = batch * plan.blocks * prod(band.parts for band in bands)
    step = Step(Call(spec, plan), items, engine.threads_for(_cycles(desc, engine)), 0, pointers)
    return Schedule([*before, step, *after], shared.nbytes)


def _copies(desc: SamplingDesc) -> list[MemoryDesc]:
    return [each for role, each in _staged(desc).items() if each is not desc.arguments[role]]


def _schedule(desc: SamplingDesc, engine: Engine) -> Schedule:
    """A few images at a time, so that their copies stay in cache."""
    batch, nbytes = desc.tensors[0][1].shape[0], sum(each.nbytes for each in _copies(desc))
    if nbytes <= _COPIED_BYTES or any(each.block_size(0) > 1 for _, each in desc.tensors):
        return _schedule_at_once(desc, engine)
    count = max(1, batch * _COPIED_BYTES // nbytes)
    images = (desc.of_images(slice(first, first + count)) for first in range(0, batch, count))
    parts = [_schedule_at_once(each, engine) for each in images]
    return Schedule(
        [step for part in parts for step in part.steps], max(p.shared_bytes for p in parts)
    )


def offer(desc: SamplingDesc, engine: Engine) -> Offer:
    cycles = _cycles(desc, engine) + sum(map(reorder_cycles, _copies(desc)))
    return Offer(desc, cycles, schedule=partial(_schedule, desc, engine))
