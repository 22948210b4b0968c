"""Compile-time constants of kernels. Plans use these without importing Numba."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

MOST_BITS = 63  # in a word that holds a flag for each row or column


F32, F64 = np.dtype(np.float32), np.dtype(np.float64)


def dtype_name(dtype: np.dtype) -> str:
    """A type that NumPy and ml_dtypes both lack is a record, with one field of that name."""
    return dtype.names[0] if dtype.names and dtype.itemsize == 1 else dtype.name


class Static:
    """Base of frozen dataclasses that a kernel closes over and hands to verbs at compile time."""


@dataclass(frozen=True)
class Shape(Static):
    """A register tile: `rows` × `vectors` registers of `lanes` elements.

    In an accumulator, each `fold` neighbouring lanes hold parts of one sum. Folding fills whole
    vectors when there are few sums, and lets one broadcast feed more multiplies.
    """

    dtype: np.dtype
    rows: int
    vectors: int
    lanes: int
    fold: int = 1

    @property
    def width(self) -> int:
        """Elements in a row."""
        return self.vectors * self.lanes

    @property
    def columns(self) -> int:
        """Sums in a row."""
        return self.width // self.fold

    @property
    def unfolded(self) -> Shape:
        """The tile that has one lane for each sum."""
        return Shape(self.dtype, self.rows, -(-self.vectors // self.fold), self.lanes)
