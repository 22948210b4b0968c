"""`correlate` and `convolve`, with the signatures and conventions of `scipy.ndimage`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nbdnn.ndimage.call import run_filter

__all__ = ["convolve", "correlate"]


def correlate(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int | Sequence[int] = 0,
    *,
    axes: int | Sequence[int] | None = None,
) -> Any:
    """Slide `weights` over `input`, unflipped, as `scipy.ndimage.correlate` does.

    Args:
        input: a plain array of real numbers. A Dask array gives a lazy result.
        weights: one axis for each that is filtered, of which at most 3 are longer than 1.
        output: the result's type, by default input's, or an array to fill. Integers are truncated.
        mode: what lies past the edges: "reflect", "constant", "nearest", "mirror" or "wrap".
        cval: the constant.
        origin: moves the centre of the weights from `size // 2`; one integer, or one for each axis.
        axes: those to filter; by default all.

    Returns:
        An array of input's shape.
    """
    return run_filter(input, weights, output, False, mode, cval, origin, axes)


def convolve(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int | Sequence[int] = 0,
    *,
    axes: int | Sequence[int] | None = None,
) -> Any:
    """As `correlate` with the weights flipped about their centre: `scipy.ndimage.convolve`."""
    return run_filter(input, weights, output, True, mode, cval, origin, axes)
