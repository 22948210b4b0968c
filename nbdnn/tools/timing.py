"""Timing in alternating turns, so that a machine whose speed drifts treats every runner alike."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from time import perf_counter

Runner = Callable[[], object]

_LEAST_ROUNDS = 3  # The fewest whose median discards a disturbed turn.
_TURN_SECONDS = 0.004
# Not counted: the previous runner has the caches, and its idle threads spin for about 1 ms.
_SETTLING_SECONDS = 0.002
_LONG_CALL_SECONDS = 0.05  # Beside a call this long, cold caches and sleeping threads vanish.


def race(runners: Sequence[Runner], seconds: float = 0.25) -> list[float]:
    """Each runner's median seconds per call, over rounds that last about `seconds` in all."""
    deadline = perf_counter() + seconds
    rounds: list[list[float]] = []
    while len(rounds) < _LEAST_ROUNDS or perf_counter() < deadline:
        rounds.append([_time_turn(run, has_run=bool(rounds)) for run in runners])
    return [statistics.median(turns) for turns in zip(*rounds)]


def format_seconds(seconds: float) -> str:
    """Three significant digits, in ASCII so that any terminal can show them."""
    for unit, scale in (("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:#.3g}".rstrip(".") + f" {unit}"
    return f"{seconds:.2f} s"


def _time_turn(run: Runner, has_run: bool) -> float:
    settling = _time_calls(run, _SETTLING_SECONDS)
    if has_run and settling > _LONG_CALL_SECONDS:
        return settling
    return _time_calls(run, _TURN_SECONDS)


def _time_calls(run: Runner, least_seconds: float) -> float:
    calls, elapsed, start = 0, 0.0, perf_counter()
    while elapsed < least_seconds:
        run()
        calls += 1
        elapsed = perf_counter() - start
    return elapsed / calls
