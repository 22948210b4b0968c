"""The kernel side of `boxes.py`."""

from __future__ import annotations

from nbdnn.conv.parts.boxes import Cut, Grid
from nbdnn.runtime.frontend import njit
from nbdnn.simd.index import divide

Range = tuple[int, int]
Box = tuple[Range, Range, Range, Range]


@njit
def take_part(cut: Cut, number: int) -> tuple[int, Range]:
    """The range that the lowest digit of `number` selects, and the digits above it."""
    rest, part = divide(number, cut.parts)
    start = divide(part * cut.size, cut.parts)[0]
    return rest, (start, divide((part + 1) * cut.size, cut.parts)[0])


@njit
def locate(grid: Grid, item: int) -> tuple[Box, Range]:
    """An item's box as ranges of (n, d, h, w), and its range of panels."""
    if grid.boxes_first:
        unit_part, box = divide(item, grid.boxes)
    else:
        box, unit_part = divide(item, grid.units.parts)
    box, w = take_part(grid.w, box)
    box, h = take_part(grid.h, box)
    box, d = take_part(grid.d, box)
    box, n = take_part(grid.n, box)
    return (n, d, h, w), take_part(grid.units, unit_part)[1]
