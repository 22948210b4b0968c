"""How many threads a call may use, and the memory through which they meet.

The workers are native threads that `launcher.py` starts on first need. They never take the GIL and
share nothing with OpenMP, so they neither disturb a host program's threads nor die in a fork.
"""

from __future__ import annotations

import math
import operator
import os
from pathlib import Path

import numpy as np

from nbdnn.runtime.kernels import keep_forever
from nbdnn.runtime.memory import aligned_empty

MAX_THREADS = 1024
SEAT_WORDS = 16  # Two cache lines, because CPUs fetch them in pairs.
BUSY, WORKERS, LOAN = range(3)  # words of the header

# A header, then a seat for each thread. All zeros is an idle team with no workers yet.
team = aligned_empty((MAX_THREADS + 1) * SEAT_WORDS, np.int64)
team.fill(0)
keep_forever(team)
os.register_at_fork(after_in_child=lambda: team.fill(0))
TEAM_ADDRESS = team.ctypes.data

chosen_threads: int | None = None


def _usable_cpus() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
    except (OSError, ValueError):  # No container, or one without a quota.
        return cpus
    return min(cpus, math.ceil(quota / period))


def _checked(count: int, name: str) -> int:
    if not 1 <= count <= MAX_THREADS:
        raise ValueError(f"{name} is {count}; expected 1 to {MAX_THREADS}")
    return count


def get_num_threads() -> int:
    """The most threads that one call uses, the caller's included."""
    global chosen_threads
    if chosen_threads is None:
        text = os.environ.get("NBDNN_NUM_THREADS", "").strip()
        if text and not text.isdecimal():
            raise ValueError(f"NBDNN_NUM_THREADS is {text!r}; expected a positive integer")
        count = int(text) if text else min(_usable_cpus(), MAX_THREADS)
        chosen_threads = _checked(count, "NBDNN_NUM_THREADS")
    return chosen_threads


def set_num_threads(count: int) -> None:
    """Set the most threads that one call uses. Results do not depend on it."""
    global chosen_threads
    if not hasattr(count, "__index__"):
        raise TypeError(f"the thread count is {count!r}; expected an integer")
    chosen_threads = _checked(operator.index(count), "the thread count")
