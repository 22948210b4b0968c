"""Measured figures, and the Markdown tables that hold them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from nbdnn.cli.info import describe_threads


class Figure(NamedTuple):
    """One cell. `column` tells apart the figures that share a row and a thread count."""

    row: str
    text: str
    goal: str = ""
    missed: bool = False
    column: str = ""


def ratio_figure(
    row: str, ratio: float, at_least: float | None = None, column: str = "", note: str = ""
) -> Figure:
    text = "–" if math.isnan(ratio) else f"{ratio:.2f}×" + (f" ({note})" if note else "")
    if at_least is None:
        return Figure(row, text, column=column)
    return Figure(row, text, f"≥ {at_least:g}×", ratio < at_least, column)


def markdown_table(figures_by_threads: Mapping[int, Sequence[Figure]]) -> str:
    """A row per measure, with its target beside its figures, which are bold if they miss it."""
    goals: dict[str, str] = {}
    columns: dict[str, dict[str, str]] = {}
    for threads, figures in figures_by_threads.items():
        for figure in figures:
            goals[figure.row] = figure.goal
            heading = ", ".join(filter(None, (figure.column, describe_threads(threads))))
            text = f"**{figure.text}**" if figure.missed else figure.text
            columns.setdefault(heading, {})[figure.row] = text
    if any(goals.values()):
        columns = {"Target": goals} | columns
    lines = [_line(["Measure", *columns]), "|---|" + "--:|" * len(columns)]
    lines += [_line([row, *(cells[row] for cells in columns.values())]) for row in goals]
    return "\n".join(lines)


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
