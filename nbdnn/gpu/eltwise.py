"""Activations and their gradients: the epilogue alone, on tensors of any rank and strides."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import triton
import triton.language as tl

from nbdnn.dispatch.offer import Offer
from nbdnn.eltwise.desc import EltwiseDesc, map_of
from nbdnn.gpu.engine import gpu_of
from nbdnn.gpu.indexing_kernel import finish, load, unravel
from nbdnn.gpu.program import Launch, Pitch, Schedule, offer_of
from nbdnn.gpu.records import Placed, Radix, Store, View, check_types, store_of, varying
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.window import ceil_div
from nbdnn.runtime.program import Engine

_BLOCK = 1024


class EltwisePlan(NamedTuple):
    src: View
    store: Store
    elements: Pitch
    radices: tuple[Radix, ...]
    block: int


@triton.jit
def eltwise_kernel(pointers: tl.tuple, plan: tl.tuple, index_type: tl.constexpr) -> None:
    element = tl.program_id(0).to(index_type) * plan.block + tl.arange(0, plan.block)
    index, live = unravel(element, plan.radices), element < plan.elements
    finish(pointers, plan.store, load(pointers, plan.src, index, live), index, live, live)


def _merged(tensors: Sequence[MemoryDesc], dst: MemoryDesc) -> list[MemoryDesc]:
    """In dst's order, with neighbouring axes made one wherever all tensors allow it."""
    sizes, strides = list[int](), list[list[int]]()
    for axis in (axis for axis in dst.tag.order if dst.shape[axis] > 1):
        size, steps = dst.shape[axis], [t.broadcast_to(dst.shape).strides[axis] for t in tensors]
        if strides and strides[-1] == [size * step for step in steps]:
            sizes[-1], strides[-1] = sizes[-1] * size, steps
        else:
            sizes.append(size)
            strides.append(steps)
    return [
        MemoryDesc(sizes, each.dtype, [steps[index] for steps in strides])
        for index, each in enumerate(tensors)
    ]


def _schedule(desc: EltwiseDesc) -> Schedule:
    schedule, mapping = Schedule(desc.arguments.values()), map_of(desc)
    if count := prod(mapping.dst.shape):
        merged = _merged(schedule.buffers, mapping.dst)
        src, dst, *_ = tensors = [Placed(*pair) for pair in enumerate(merged)]
        named = dict(zip(desc.arguments, tensors))
        store = store_of(dst, src.desc.dtype, mapping.links, mapping.working, named)
        plan = EltwisePlan(src.view, store, Pitch(count), varying(dst.desc.shape[1:]), _BLOCK)
        schedule.launches.append(Launch(eltwise_kernel, plan, ceil_div(count, _BLOCK)))
    return schedule


def offer(desc: EltwiseDesc, engine: Engine) -> Offer:
    check_types(desc.arguments)
    moved = sum(each.nbytes for each in desc.arguments.values())
    return offer_of(desc, gpu_of(engine).cycles_to_move(moved), lambda: _schedule(desc))
