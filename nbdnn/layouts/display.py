"""Tables as text and as HTML. Only displays import this, so it adds nothing to the start-up."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

Row = Sequence[object]


def html_table(caption: str, headings: Row, rows: Iterable[Row], marked: Iterable[int] = ()) -> str:
    """Everything is escaped, and keeps its spaces and lines. The `marked` rows are bold."""
    bold = set(marked)

    def element(tag: str, content: object, style: str = "") -> str:
        style = f"text-align:left;vertical-align:top;white-space:pre-wrap{style}"
        return f'<{tag} style="{style}">{escape(str(content))}</{tag}>'

    def line(tag: str, row: Row, is_bold: bool) -> str:
        cells = (element(tag, cell, ";font-weight:bold" * is_bold) for cell in row)
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(line("td", row, index in bold) for index, row in enumerate(rows))
    return (
        f"<table>{element('caption', caption, ';caption-side:top')}"
        f"<thead>{line('th', headings, True)}</thead><tbody>{body}</tbody></table>"
    )


def text_table(caption: str, headings: Row, rows: Iterable[Row]) -> str:
    cells = [[*map(str, row)] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    return "\n".join((caption, *lines))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
