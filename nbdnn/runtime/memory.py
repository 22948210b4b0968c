"""Aligned allocation, and the scratch memory that kernels work in."""

from __future__ import annotations

import ctypes
import threading
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

LINE_BYTES = 64
# A thread keeps its scratch between calls up to this size, since fresh pages are slow to touch.
KEPT_SCRATCH_BYTES = 64 << 20


def aligned_empty(size: int, dtype: DTypeLike) -> np.ndarray:
    """A flat array that starts on a cache line, so that no vector store straddles two."""
    nbytes = size * np.dtype(dtype).itemsize
    try:
        raw = np.empty(nbytes + LINE_BYTES, np.uint8)
    except ValueError:
        raise MemoryError(f"cannot allocate {nbytes} bytes") from None
    start = -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % LINE_BYTES
    return np.ndarray((size,), dtype, raw, start)


def odd_lines(size: int, itemsize: int) -> int:
    """`size` elements rounded up to an odd number of lines: a stride that uses every cache set."""
    line = LINE_BYTES // itemsize
    return (-(-size // line) | 1) * line


class Layout:
    """Hands out the offsets of the parts of a scratch area, each on its own cache lines."""

    def __init__(self) -> None:
        self.nbytes = 0

    def reserve(self, nbytes: int) -> int:
        start = self.nbytes
        self.nbytes += nbytes + -nbytes % LINE_BYTES
        return start

    def reserve_table(self, record: type[NamedTuple] | type[int], entries: int) -> int:
        return self.reserve(8 * entries * len(getattr(record, "_fields", "1")))


class _Scratch(threading.local):
    buffer = np.empty(0, np.uint8)


kept_scratch = _Scratch()


def grow_scratch(nbytes: int) -> np.ndarray:
    buffer = aligned_empty(nbytes, np.uint8)
    if nbytes <= KEPT_SCRATCH_BYTES:
        kept_scratch.buffer = buffer
    return buffer
