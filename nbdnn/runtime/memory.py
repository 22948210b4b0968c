"""Aligned allocation, and the scratch memory that kernels work in."""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections import deque
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

LINE_BYTES = 64
# A thread keeps its scratch between calls up to this size, since fresh pages are slow to touch.
KEPT_SCRATCH_BYTES = 64 << 20


# From this size the C library maps fresh pages, so the latest such arrays are kept for reuse.
_LEAST_RECYCLED_BYTES, _MOST_SPARE_BYTES = 4 << 20, 128 << 20
_MOST_GAP_BYTES = 1 << 20

_spare: deque[np.ndarray] = deque()  # Its appends and pops need no lock.


def _recycle(raw: np.ndarray) -> None:
    _spare.append(raw)
    with suppress(IndexError):
        while sum(map(len, _spare.copy())) > _MOST_SPARE_BYTES:
            _spare.popleft()


def _leased(nbytes: int) -> np.ndarray:
    """Bytes that go back to the spares once no view of them is left."""
    raw = None
    with suppress(IndexError):
        for _ in range(len(_spare)):
            spare = _spare.pop()
            if nbytes <= len(spare) <= 2 * nbytes:
                raw = spare
                break
            _spare.appendleft(spare)
        else:  # Or sizes that keep growing would fill the spares with ones that none can use.
            for _ in range(len(_spare)):
                if len(spare := _spare.pop()) > nbytes:
                    _spare.appendleft(spare)
    if raw is None:
        raw = np.empty(nbytes, np.uint8)
    # Through a memoryview, so that NumPy makes this, and not `raw`, the base of all views.
    lease = np.frombuffer(raw.data, np.uint8)
    weakref.finalize(lease, _recycle, raw).atexit = False
    return lease


def aligned_bytes(nbytes: int) -> tuple[np.ndarray, int]:
    """A buffer, and the offset in it of a cache line, so that no vector store straddles two."""
    try:
        if _LEAST_RECYCLED_BYTES <= nbytes < _MOST_SPARE_BYTES - LINE_BYTES:
            raw = _leased(nbytes + LINE_BYTES)
        else:
            raw = np.empty(nbytes + LINE_BYTES, np.uint8)
    except ValueError:
        raise MemoryError(f"cannot allocate {nbytes} bytes") from None
    return raw, -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % LINE_BYTES


def aligned_empty(size: int, dtype: DTypeLike) -> np.ndarray:
    return np.ndarray((size,), dtype, *aligned_bytes(size * np.dtype(dtype).itemsize))


def odd_lines(size: int, itemsize: int) -> int:
    """`size` elements rounded up to an odd number of lines: a stride that uses every cache set."""
    line = LINE_BYTES // itemsize
    return (-(-size // line) | 1) * line


def private_pitch(nbytes: int, areas: int) -> int:
    """The distance between areas that different threads write.

    The CPU's prefetcher carries a long stride on far past the end of an area. Without a gap it
    would keep taking the next one's lines from their owner, which can undo a second thread's gain.
    """
    nbytes += min(3 * nbytes, _MOST_GAP_BYTES) * (areas > 1)
    return nbytes + -nbytes % LINE_BYTES


class Layout:
    """Hands out the offsets of the parts of a scratch area, each on its own cache lines."""

    def __init__(self, taken_bytes: int = 0) -> None:
        self.nbytes = 0
        self.reserve(taken_bytes)

    def reserve(self, nbytes: int) -> int:
        start = self.nbytes
        self.nbytes += nbytes + -nbytes % LINE_BYTES
        return start

    def reserve_table(self, record: type[NamedTuple] | type[int], entries: int) -> int:
        return self.reserve(8 * entries * len(getattr(record, "_fields", "1")))


class _Scratch(threading.local):
    buffer = np.empty(0, np.uint8)


kept_scratch = _Scratch()


def grow_scratch(nbytes: int, threads: int) -> np.ndarray:
    buffer = aligned_empty(nbytes, np.uint8)
    if nbytes <= KEPT_SCRATCH_BYTES + 2 * _MOST_GAP_BYTES * (threads - 1):
        kept_scratch.buffer = buffer
    return buffer
