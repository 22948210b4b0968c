"""Runs kernels on a host program's OpenMP threads.

Those spin for milliseconds after each of the host's own loops, and would fight nbdnn's workers for
the cores. A loan is only a hint, shared by all threads: results are the same on either team.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nbdnn.runtime.kernels import keep_forever, kernel_address
from nbdnn.runtime.spec import Spec
from nbdnn.runtime.threads import LOAN, team
from nbdnn.simd.targets import current_target


class Loan(NamedTuple):
    threads: int  # the most to use
    parallel: int = 0  # GOMP_parallel; without it, nbdnn's own workers keep to `threads`
    thread_number: int = 0
    guest: int = 0


@dataclass(frozen=True)
class GuestSpec(Spec):
    factory = "nbdnn.runtime.launcher:guest_kernel"
    scalar = True


class HostThreads:
    """A context in which kernels use the OpenMP that `library` links, on `count()` threads."""

    def __init__(self, library: str, count: Callable[[], int]) -> None:
        self._count, self._loans = count, dict[int, int]()
        self._borrowers: list[None] = []  # A count that threads can change without a lock.
        names, linked = ("GOMP_parallel", "omp_get_thread_num"), ctypes.CDLL(library)
        found = (getattr(linked, name, None) for name in names)
        self._functions = [ctypes.cast(each, ctypes.c_void_p).value or 0 for each in found if each]
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        """OpenMP would wait for ever on threads that a forked child lacks."""
        self._functions, self._loans, self._borrowers = [], {}, []

    def _address(self, threads: int) -> int:
        loan = Loan(threads)
        if threads > 1 and len(self._functions) == 2:
            parallel, number = self._functions
            loan = Loan(threads, parallel, number, kernel_address(GuestSpec(), current_target()))
        keep_forever(words := np.array(loan, np.int64))
        return self._loans.setdefault(threads, words.ctypes.data)

    def __enter__(self) -> None:
        threads = self._count()
        team[LOAN] = self._loans.get(threads) or self._address(threads)
        self._borrowers.append(None)

    def __exit__(self, *_: object) -> None:
        del self._borrowers[-1:]
        if not self._borrowers:
            team[LOAN] = 0
