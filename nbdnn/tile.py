"""Register tiles for your own `numba.njit` functions, on NumPy arrays.

A tile is a small matrix that lives in vector registers. `shape` describes one, from Python. The
other functions are *verbs*: they work only in compiled code, where each unrolls into instructions.
"""

from __future__ import annotations

import operator

from numpy.typing import DTypeLike

from nbdnn.layouts.dtypes import numpy_type, type_name
from nbdnn.simd.array_verbs import (
    full,
    load,
    maximum,
    minimum,
    multiply_add,
    outer_add,
    store,
    total,
    zeros,
)
from nbdnn.simd.shape import Shape
from nbdnn.simd.targets import current_target

__all__ = [
    "full",
    "load",
    "maximum",
    "minimum",
    "multiply_add",
    "outer_add",
    "shape",
    "store",
    "total",
    "zeros",
]

# Twice what any CPU has. Beyond it a slip, such as elements for vectors, would compile for minutes.
_MOST_REGISTERS = 64


def shape(rows: int, vectors: int, dtype: DTypeLike = "f32") -> Shape:
    """`rows` × `vectors` registers of float32 or float64, as wide as the current target's.

    Its `rows`, `vectors`, `lanes` and `width`, the elements in a row, can be read in compiled code.
    """
    for argument, count in (("rows", rows), ("vectors", vectors)):
        if not hasattr(count, "__index__"):
            raise TypeError(f"{argument} is {count!r}; expected an integer")
        if count < 1:
            raise ValueError(f"{argument} is {count}; expected 1 or more")
    rows, vectors = operator.index(rows), operator.index(vectors)
    if rows * vectors > _MOST_REGISTERS:
        raise ValueError(
            f"rows is {rows} and vectors is {vectors}, which makes {rows * vectors} registers; "
            f"expected at most {_MOST_REGISTERS}"
        )
    if (name := type_name(dtype)) not in ("f32", "f64"):
        raise ValueError(f"dtype is {dtype!r}; expected float32 or float64")
    element = numpy_type(name)
    return Shape(element, rows, vectors, current_target().lanes(element.itemsize))
