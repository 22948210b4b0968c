"""A table of layers whose rows are printed as they finish."""

from __future__ import annotations

from collections.abc import Sequence

from nbdnn.conv.strings import Layer
from nbdnn.tools.timing import format_seconds

_IMPLEMENTATION_WIDTH = 24
_FIGURE_WIDTH = 9


class LayerTable:
    """Each row has an implementation, a time and a rate, then the figures that `extra` heads."""

    def __init__(self, layers: Sequence[Layer], extra: Sequence[str]) -> None:
        digits = len(str(len(layers)))
        self._titles = [
            f"[{number:>{digits}}/{len(layers)}] {layer.label}"
            + (f" x{layer.repeats}" if layer.repeats > 1 else "")
            for number, layer in enumerate(layers, start=1)
        ]
        self._title_width = max(len("total, with repeats"), *map(len, self._titles))
        self._headings = ("time", "GFLOP/s", *extra)

    def print_headings(self) -> None:
        self.start_row("layer")
        self._print_cells("implementation", self._headings)

    def start_layer(self, index: int) -> None:
        """Show which layer is running, since compiling and timing it can take seconds."""
        self.start_row(self._titles[index])

    def start_row(self, title: str) -> None:
        print(title.ljust(self._title_width), end="  ", flush=True)

    def finish_row(
        self, implementation: str, seconds: float, operations: int, extra: Sequence[str]
    ) -> None:
        rate = f"{operations / seconds / 1e9:.1f}"
        self._print_cells(implementation, (format_seconds(seconds), rate, *extra))

    def fail_row(self, error: Exception) -> None:
        print(f"FAILED: {error}", flush=True)

    def _print_cells(self, implementation: str, figures: Sequence[str]) -> None:
        cells = (
            figure.rjust(max(_FIGURE_WIDTH, len(heading)))
            for figure, heading in zip(figures, self._headings)
        )
        print(implementation.ljust(_IMPLEMENTATION_WIDTH), *cells, sep="  ", flush=True)
