"""SciPy's arguments, checked and turned into a `Footprint`."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbdnn.conv import borders
from nbdnn.layouts.arrays import as_array
from nbdnn.layouts.checks import integer, one_of
from nbdnn.layouts.dtypes import numpy_type, type_name
from nbdnn.ndimage.plan import MOST_AXES, Footprint

_MODES = {
    "reflect": borders.SYMMETRIC,
    "constant": borders.ZEROS,
    "nearest": borders.REPLICATE,
    "mirror": borders.REFLECT,
    "wrap": borders.CIRCULAR,
    "grid-mirror": borders.SYMMETRIC,
    "grid-constant": borders.ZEROS,
    "grid-wrap": borders.CIRCULAR,
}
_LOWEST = -(2**31)


def result_type(output: Any, input_type: np.dtype) -> np.dtype:
    """`output` is a type or None. SciPy reads a string as NumPy does, so "u8" has 8 bytes."""
    if output is None:
        return numpy_type(type_name(input_type, "input"))
    try:
        dtype = np.dtype(output)
    except (TypeError, ValueError, SyntaxError):
        raise TypeError(f"output is {output!r}; expected a NumPy array, a type or None") from None
    type_name(dtype, "output")
    return dtype


def _axes(axes: Any, rank: int) -> list[int]:
    if axes is None:
        return list(range(rank))
    given = [integer(axis, "axes", _LOWEST) for axis in (axes if np.iterable(axes) else [axes])]
    found = [axis % rank for axis in given if -rank <= axis < rank]
    if len(set(found)) != len(given):
        raise ValueError(f"axes is {axes!r}; expected different axes of the {rank} of input")
    return found


def _origins(origin: Any, count: int) -> list[int]:
    given = list(origin) if np.iterable(origin) else [origin] * count
    if len(given) != count:
        raise ValueError(f"origin is {origin!r}; expected one integer or {count}, one per axis")
    return [integer(each, "origin", _LOWEST) for each in given]


def _cval(cval: Any) -> float:
    if as_array(cval, "cval").ndim:
        raise TypeError(f"cval is {cval!r}; expected a real number")
    return float(cval)


def parse_footprint(
    rank: int, shape: tuple[int, ...], flip: bool, mode: Any, cval: Any, origin: Any, axes: Any
) -> Footprint:
    """`rank` is that of input, and `shape` that of the weights."""
    one_of(mode, "mode", _MODES)
    filtered = _axes(axes, rank)
    if len(shape) != len(filtered) or 0 in shape:
        raise ValueError(
            f"weights has shape {shape}; expected {len(filtered)} axes that are not empty, one for "
            + (
                "each of input's. To filter only some, pass axes"
                if axes is None
                else "each in axes"
            )
        )
    if sum(size > 1 for size in shape) > MOST_AXES:
        raise ValueError(f"weights has shape {shape}; expected at most {MOST_AXES} sizes above 1")
    # As in SciPy, only origin follows the order of `axes`, and not even that if all are named.
    sizes = dict(zip(sorted(filtered), shape))
    shifts = dict(zip(filtered if len(filtered) < rank else sizes, _origins(origin, len(sizes))))
    kernel = tuple(sizes.get(axis, 1) for axis in range(rank))
    centres = [size // 2 + shifts.get(axis, 0) for axis, size in enumerate(kernel)]
    if not all(0 <= centre < size for centre, size in zip(centres, kernel)):
        raise ValueError(
            f"origin is {origin!r}; expected from -(size // 2) to (size - 1) // 2 "
            f"for each size of weights, whose shape is {shape}"
        )
    pad = tuple(size - 1 - centre if flip else centre for centre, size in zip(centres, kernel))
    return Footprint(kernel, pad, flip, _MODES[mode], _cval(cval))
