"""The targets that this CPU can run, and the choice among them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cache

import llvmlite.binding as llvm

from nbdnn.simd import host
from nbdnn.simd.rows import ROWS
from nbdnn.simd.target import Target

_LARGEST_OWN_L2 = 2 << 20  # A larger one is shared by many cores.


@cache
def _runnable() -> dict[str, Target]:
    family, triple = host.microarchitecture().family.name, llvm.get_process_triple()
    reported = host.reported_features()
    portable = Target(
        "portable", family, triple, vector_bytes=16, registers=16, fused_multiply_add=False
    )
    l1_bytes, l2_bytes = host.data_cache_bytes(1), host.data_cache_bytes(2)
    return {
        row.name: replace(
            row,
            triple=triple,
            features=row.features + tuple(f for f in row.optional_features if f in reported),
            attributes=row.attributes + host.tuning(),
            l1_bytes=l1_bytes or row.l1_bytes,
            l2_bytes=min(l2_bytes or row.l2_bytes, _LARGEST_OWN_L2),
        )
        for row in (*ROWS, portable)
        if row.family == family
        and reported.issuperset(row.features)
        and (not row.scalable or row.vector_bytes == host.scalable_vector_bytes())
    }


def available_targets() -> tuple[str, ...]:
    """The names of the targets that this CPU can run, best first."""
    return tuple(_runnable())


def find_target(name: str, argument: str = "target") -> Target:
    if not isinstance(name, str) or name not in _runnable():
        row = next((row for row in ROWS if isinstance(name, str) and row.name == name), None)
        fault = "which this CPU cannot run" if row else "which is unknown"
        lengths = (each.vector_bytes for each in _runnable().values() if each.scalable)
        if row and row.scalable and (nbytes := next(lengths, 0) or host.scalable_vector_bytes()):
            fault += f", since its vectors have {8 * nbytes} bits"
        raise ValueError(f"{argument} is {name!r}, {fault}; expected one of {available_targets()}")
    return _runnable()[name]


@cache
def _default_target() -> Target:
    return find_target(os.environ.get("NBDNN_TARGET") or available_targets()[0], "NBDNN_TARGET")


chosen_target: ContextVar[Target | None] = ContextVar("nbdnn_target", default=None)


def current_target() -> Target:
    """The target that calls from this thread compile for."""
    return chosen_target.get() or _default_target()


@contextmanager
def use_target(name: str) -> Iterator[Target]:
    """Run this thread's calls within the block on another target."""
    token = chosen_target.set(find_target(name))
    try:
        yield current_target()
    finally:
        chosen_target.reset(token)
