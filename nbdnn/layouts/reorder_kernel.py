"""The loops of a reorder, around the move of each patch."""

from __future__ import annotations

import numpy as np

from nbdnn.layouts.reorder_plan import ReorderPlan, ReorderSpec
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.simd.index import divide, least
from nbdnn.simd.values import Pointer


@njit
def reorder(plan: ReorderPlan, item: int, scratch: Pointer, src: Pointer, dst: Pointer) -> None:
    first = item * plan.patches_per_item
    for patch in range(first, least(first + plan.patches_per_item, plan.patches)):
        rest, i = divide(patch, plan.run.patches)
        rest, j = divide(rest, plan.across.patches)
        src_offset = i * plan.run.src + j * plan.across.src
        dst_offset = i * plan.run.dst + j * plan.across.dst
        for level in range(len(plan.outer)):
            rest, index = divide(rest, plan.outer[level].size)
            src_offset += index * plan.outer[level].src
            dst_offset += index * plan.outer[level].dst
        run = least(plan.run.patch, plan.run.size - i * plan.run.patch)
        across = least(plan.across.patch, plan.across.size - j * plan.across.patch)
        places = src + src_offset * plan.src_itemsize, dst + dst_offset * plan.dst_itemsize
        plan.move(places[0], places[1], run, across)


def reorder_kernel(spec: ReorderSpec) -> Entry:
    return Entry(reorder, (ReorderPlan, int, *[np.dtype(np.uint8)] * 3))
