"""Memory that borders on pages which cannot be touched, so that a stray access is a crash."""

import ctypes
import mmap
from contextlib import contextmanager

import numpy as np

from nbdnn.runtime.memory import LINE_BYTES, kept_scratch
from nbdnn.runtime.program import JOB_BYTES

SIDES = ("start", "end")
_PAGE = mmap.PAGESIZE
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def guarded(array, side, writable=True):
    """A C-ordered copy whose `side` touches a guard page."""
    room = array.nbytes + -array.nbytes % _PAGE
    raw = np.frombuffer(mmap.mmap(-1, room + 2 * _PAGE), np.uint8)
    start = _PAGE + (room - array.nbytes if side == "end" else 0)
    copy = raw[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    copy.flags.writeable = writable
    access = mmap.PROT_READ | mmap.PROT_WRITE * writable
    assert _mprotect(raw.ctypes.data, raw.size, 0) == 0
    assert _mprotect(raw.ctypes.data + _PAGE, room, access) == 0
    return copy


@contextmanager
def guarded_scratch(schedule, side):
    """Give this thread only the scratch that `schedule` asks for, full of NaN."""
    nbytes = schedule.scratch_bytes + -schedule.scratch_bytes % LINE_BYTES
    scratch = guarded(np.full(nbytes, 255, np.uint8), side)
    before, kept_scratch.buffer = kept_scratch.buffer, scratch
    try:
        yield
    finally:
        kept_scratch.buffer = before
    used = max([8, *(step.scratch_bytes for step in schedule.steps)])  # The launcher zeroes a word.
    shares = scratch[JOB_BYTES:][: schedule.threads * schedule.scratch_pitch]
    assert (shares.reshape(schedule.threads, -1)[:, used:] == 255).all(), "wrote past its scratch"
