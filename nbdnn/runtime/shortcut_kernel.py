"""The kernel of `shortcut.py`."""

from __future__ import annotations

from typing import Any

from nbdnn.runtime import objects, system
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.runtime.record_types import WORDS, Table, view
from nbdnn.runtime.shortcut import Expected, ShortcutPlan, ShortcutSpec
from nbdnn.simd.values import WORD

PLANS = Table(ShortcutPlan)


@njit
def matches(array: Any, expected: Expected) -> bool:
    if array[objects.TYPE] != expected.type or array[objects.DTYPE] != expected.dtype:
        return False
    same = array[objects.RANK] & objects.INT_BITS == len(expected.shape)
    shape, strides = view(WORDS, array[objects.SHAPE], 0), view(WORDS, array[objects.STRIDES], 0)
    for axis in range(len(expected.shape) * same):
        same &= (shape[axis] == expected.shape[axis]) & (strides[axis] == expected.strides[axis])
    return same


@njit
def attempt(words: Any, arrays: Any) -> int:
    scratch = view(WORDS, arrays[objects.TUPLE_ITEMS], 0)
    plan = view(PLANS, words[objects.DATA], 0)
    written = view(WORDS, arrays[objects.ARRAYS + plan.written.position], 0)
    roomy = view(WORDS, scratch[objects.SHAPE], 0)[0] >= plan.scratch_bytes
    if not (
        roomy and matches(written, plan.written) and written[objects.FLAGS] & objects.WRITEABLE
    ):
        return system.python_bool(0)
    for index in range(len(plan.read)):
        expected = plan.read[index]
        read = view(WORDS, arrays[objects.ARRAYS + expected.position], 0)
        if not matches(read, expected):
            return system.python_bool(0)
        gap = written[objects.DATA] - read[objects.DATA]
        apart = (gap >= expected.nbytes) | (-gap >= plan.written.nbytes)
        if not (apart | ((gap == 0) & (plan.in_place > 0))):
            return system.python_bool(0)
    return system.call_address(plan.launcher, plan.program, arrays)


def shortcut_kernel(spec: ShortcutSpec) -> Entry:
    return Entry(attempt, (WORD, WORD))
