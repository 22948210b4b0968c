"""Runs a program on arrays like some that were checked before, with the comparison done natively.

Comparing shapes, strides and types, and testing for overlap, takes Python longer than a small layer
takes to run.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nbdnn.runtime.builtins import as_builtin
from nbdnn.runtime.kernels import kernel_address
from nbdnn.runtime.program import LauncherSpec, Program
from nbdnn.runtime.records import encode
from nbdnn.runtime.spec import Spec


class Expected(NamedTuple):
    """An array of the call. Its type and dtype are known by their addresses."""

    position: int
    type: int
    dtype: int
    nbytes: int
    shape: list[int]
    strides: list[int]


class ShortcutPlan(NamedTuple):
    launcher: int
    program: int
    scratch_bytes: int
    in_place: bool
    read: list[Expected]
    written: Expected


@dataclass(frozen=True)
class ShortcutSpec(Spec):
    factory = "nbdnn.runtime.shortcut_kernel:shortcut_kernel"
    scalar = True


def _expected(position: int, array: np.ndarray) -> Expected:
    low, high = np.lib.array_utils.byte_bounds(array)
    shape, strides = [*array.shape], [*array.strides]
    return Expected(position, id(np.ndarray), id(array.dtype), high - low, shape, strides)


class Shortcut:
    """`attempt(scratch, *arrays)` runs the program and is true, or does nothing and is false.

    It runs if the objects at `read` and `written` are plain arrays with the form of these examples,
    which have no negative strides, and if they are apart and the scratch is large enough.
    With `in_place`, an input may also be the very same memory as the result.
    """

    def __init__(
        self,
        program: Program,
        examples: Sequence[np.ndarray],
        read: Sequence[int],
        written: int,
        in_place: bool = False,
    ) -> None:
        self._referred_to = program, [examples[position].dtype for position in (*read, written)]
        plan = ShortcutPlan(
            launcher=kernel_address(LauncherSpec(), program.target),
            program=id(program.words),
            scratch_bytes=program.schedule.scratch_bytes,
            in_place=in_place,
            read=[_expected(position, examples[position]) for position in read],
            written=_expected(written, examples[written]),
        )
        self.attempt = as_builtin(
            kernel_address(ShortcutSpec(), program.target), encode(plan, program.target)[0]
        )
