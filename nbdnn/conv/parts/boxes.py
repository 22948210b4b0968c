"""Cuts the outputs into boxes, and boxes × panels of output channels into items for threads.

The cut may follow the thread count, because no output's order of summation depends on its box.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from nbdnn.conv.forward import Forward
from nbdnn.layouts.window import ceil_div, round_up

_MANY_ITEMS_PER_THREAD = 6


class Cut(NamedTuple):
    size: int
    parts: int

    @property
    def longest(self) -> int:
        return ceil_div(self.size, self.parts)


class Grid(NamedTuple):
    n: Cut
    d: Cut
    h: Cut
    w: Cut
    units: Cut  # the panels of all groups
    boxes: int
    boxes_first: bool  # whether neighbouring items share their panels rather than their box

    @property
    def box_pixels(self) -> int:
        return self.n.longest * self.d.longest * self.h.longest * self.w.longest

    @property
    def items(self) -> int:
        return self.boxes * self.units.parts


def make_grid(view: Forward, pixels: int, longest_row: int, images: int = 1) -> Grid:
    """Boxes of about `pixels` outputs, from `images` at once or more, if the batch has them.

    Long rows are cut, so that several share their inputs.
    """
    images = min(images, view.mb, pixels)
    pixels //= images
    longest_row = pixels if view.h.dst == 1 else min(pixels, longest_row)
    w = Cut(view.w.dst, ceil_div(view.w.dst, longest_row))
    cuts, boxes, room = [w], w.parts, pixels // w.longest
    for size, least in ((view.h.dst, 1), (view.d.dst, 1), (view.mb, images)):
        cuts.append(cut := Cut(size, ceil_div(size, max(1, room) * least)))
        boxes, room = boxes * cut.parts, room // cut.longest
    w, h, d, n = cuts
    return Grid(n, d, h, w, Cut(1, 1), boxes, False)


def evened(grid: Grid, threads: int) -> Grid:
    """A few more boxes, if a small number of items would give the threads uneven shares."""
    if grid.items % threads and threads < grid.items < _MANY_ITEMS_PER_THREAD * threads:
        for name in ("n", "d", "h"):
            size, parts = getattr(grid, name)
            if 1 < (more := round_up(parts, threads)) <= min(size, 2 * parts):
                finer: dict[str, Any] = {name: Cut(size, more), "boxes": grid.boxes // parts * more}
                return grid._replace(**finer)
    return grid
