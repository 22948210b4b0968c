"""The kernel side of `borders.py`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from nbdnn.conv import borders
from nbdnn.conv.borders import BorderPlan, BorderSpec, Total
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.simd import tile
from nbdnn.simd.index import divide, least
from nbdnn.simd.values import WORD, Pointer

source = njit(borders.source)


def border_kernel(spec: BorderSpec) -> Entry:
    vector, single, lanes = spec.sums, replace(spec.sums, lanes=1), spec.sums.lanes

    @njit
    def add_up(shape: Any, total: Total, place: Pointer) -> None:
        value = tile.load(shape, place + total.terms[0])
        for term in range(1, len(total.terms)):
            value += tile.load(shape, place + total.terms[term])
        tile.store(value, place + total.result)

    @njit
    def fill(plan: BorderPlan, item: int, scratch: Any, copy: Pointer) -> None:
        part, patch = divide(item, plan.patches)
        first_row, start = part * plan.rows_per_item, patch * plan.patch
        stop = least(start + plan.patch, plan.run)
        whole = start + (stop - start & -lanes)
        for row in range(first_row, least(first_row + plan.rows_per_item, plan.rows)):
            for index in range(len(plan.totals)):
                for i in range(start, whole, lanes):
                    add_up(vector, plan.totals[index], copy + row * plan.pitch + i)
                for i in range(whole, stop):
                    add_up(single, plan.totals[index], copy + row * plan.pitch + i)

    return Entry(fill, (BorderPlan, int, WORD, spec.stored))
