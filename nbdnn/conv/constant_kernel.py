"""The kernel of `constant.py`."""

from __future__ import annotations

from typing import Any

from nbdnn.conv.constant import COLUMNS, ConstantPlan, ConstantSpec
from nbdnn.conv.parts.boxes_kernel import locate
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.simd.index import least
from nbdnn.simd.values import WORD, Pointer


@njit
def fill(
    plan: ConstantPlan,
    item: int,
    scratch: Any,
    src: Any,
    weights: Any,
    dst: Pointer,
    table: Pointer,
) -> None:
    (n0, n1), (d0, d1), (h0, h1), (w0, w1) = locate(plan.grid, item)[0]
    for n in range(n0, n1):
        for d in range(d0, d1):
            for h in range(h0, h1):
                row = dst + n * plan.dst.n + d * plan.dst.d + h * plan.dst.h + w0 * plan.dst.w
                for first in range(0, plan.channels, COLUMNS):
                    stop = least(first + COLUMNS, plan.channels)
                    plan.store(
                        plan.zeros, plan.zeros, plan.dst_rows, w1 - w0, first, stop, row, table
                    )


def constant_kernel(spec: ConstantSpec) -> Entry:
    return Entry(fill, (ConstantPlan, int, WORD, WORD, WORD, spec.dst, WORD))
