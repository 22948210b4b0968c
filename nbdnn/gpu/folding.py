"""Backward-data under a padding mode: the gradient of a padded copy, with its borders folded in.

Each input tries its own place and every place in the padding, along each axis, and adds up those
that stand for it. That needs no atomics, but loses where the padding is wide.
"""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

import triton
import triton.language as tl

from nbdnn.conv.borders import padded_problem
from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.forward import DST, check_no_attributes
from nbdnn.dispatch.offer import Implementation, Offer
from nbdnn.gpu.indexing_kernel import finish, folded, load, unravel
from nbdnn.gpu.program import Launch, Schedule, Size, offer_of
from nbdnn.gpu.records import Placed, Radix, Store, View, Window, store_of, varying, windows
from nbdnn.layouts.dtypes import is_float
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.window import ceil_div
from nbdnn.runtime.program import Engine

_BLOCK = 512


class FoldingPlan(NamedTuple):
    copy: View
    store: Store
    elements: Size
    radices: tuple[Radix, ...]  # in the order of memory
    digits: tuple[int, ...]  # which of those each axis has
    windows: tuple[Window, ...]
    choices: tuple[Radix, ...]  # on each axis: its own place, the left padding and the right
    tries: Size
    block: int


@triton.jit
def folding_kernel(pointers: tl.tuple, plan: tl.tuple, index_type: tl.constexpr) -> None:
    element = tl.program_id(0).to(index_type) * plan.block + tl.arange(0, plan.block)
    digits, live = unravel(element, plan.radices), element < plan.elements
    index: tl.tuple = ()
    for axis in tl.static_range(len(plan.digits)):
        index = index + (digits[plan.digits[axis]],)
    sums = tl.zeros(live.shape, pointers[plan.copy.slot].dtype.element_ty)
    for attempt in range(plan.tries):
        choices = unravel(tl.cast(attempt, index_type), plan.choices)[1:]
        source, matches = index[:2], live
        for side in tl.static_range(len(choices)):
            place = choices[side] - 1 - plan.windows[side].pad
            place = tl.where(place < 0, place, place + plan.windows[side].src)
            place = tl.where(choices[side] == 0, index[2 + side], place)
            matches = matches & (folded(place, plan.windows[side]) == index[2 + side])
            source = source + (place + plan.windows[side].pad,)
        sums += load(pointers, plan.copy, source, matches)
    finish(pointers, plan.store, sums, index, live, live)


def _add_folding(schedule: Schedule, desc: ConvDesc, copy: MemoryDesc) -> Schedule:
    problem, order, count = desc.problem, copy.tag.order, prod(desc.src.shape)
    source, dst = Placed(DST.array, copy), Placed(schedule.divert(DST.array, desc.src), desc.src)
    choices = [1 + padded - size for padded, size in zip(copy.shape[2:], desc.src.shape[2:])]
    plan = FoldingPlan(
        source.view,
        store_of(dst, copy.dtype, (), copy.dtype, {}),
        Size(count),
        varying(desc.src.shape[axis] for axis in order[1:]),
        tuple(order.index(axis) for axis in range(len(order))),
        windows(problem.axes, problem.padding_mode),
        varying(choices),
        Size(prod(choices)),
        _BLOCK,
    )
    if count:
        schedule.launches.append(Launch(folding_kernel, plan, ceil_div(count, _BLOCK)))
    return schedule


def offer(implementation: Implementation, desc: ConvDesc, engine: Engine) -> Offer:
    """`implementation` computes the copy."""
    check_no_attributes(desc)
    problem, sums = padded_problem(desc.problem), desc.arithmetic.sums
    # Wide, so that results are narrowed only once, and integer folds cannot overflow.
    copy = MemoryDesc(problem.src_shape, sums if is_float(sums) else "f64", desc.src.tag)
    inner: Any = implementation(desc.replace(problem=problem, src=copy), engine)
    return offer_of(desc, inner.cycles, lambda: _add_folding(inner.schedule(), desc, copy))
