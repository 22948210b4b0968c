"""A program is a sequence of parallel loops that runs in one native call, without the GIL.

The kernel of a step is called as `kernel(plan, item, scratch, *pointers)` for each item, in any
order and on any thread. `scratch` is that thread's own; `pointers` are those that the step names.
The first word of `scratch` is zero before a thread's first item, so that a kernel can note there
what it has left in scratch for later items.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nbdnn.runtime.builtins import as_builtin
from nbdnn.runtime.kernels import kernel_address
from nbdnn.runtime.memory import LINE_BYTES, grow_scratch, kept_scratch, private_pitch
from nbdnn.runtime.records import encode
from nbdnn.runtime.spec import Call, Spec
from nbdnn.runtime.threads import TEAM_ADDRESS, get_num_threads
from nbdnn.simd.target import Target, of_any_length
from nbdnn.simd.targets import current_target

STEP_POINTERS = 4
# What a `Ref` may name in place of an array. `REST` is the table of a step's further pointers.
SHARED, REST, LITERAL = -1, -2, -3
JOB_BYTES = 2048  # The launcher's own notes, at the start of scratch, with room for 230 pointers.

# Handing work to a thread that is awake costs about a microsecond.
_LEAST_CYCLES_PER_THREAD = 8_000


class Engine(NamedTuple):
    """Where a primitive runs."""

    target: Target
    threads: int

    def list_for(self, kind: str) -> str:
        """The list of the implementations that run such a primitive here."""
        return kind

    def threads_for(self, cycles: float) -> int:
        """How many threads are worth their cost on this much work."""
        return max(1, min(self.threads, int(cycles // _LEAST_CYCLES_PER_THREAD)))


def current_engine() -> Engine:
    return Engine(current_target(), get_num_threads())


class Ref(NamedTuple):
    """A place in one of the arrays of a call, or in the scratch that is `SHARED` by threads."""

    array: int
    offset_bytes: int = 0

    def moved(self, offset_bytes: int) -> Ref:
        return Ref(self.array, self.offset_bytes + offset_bytes)


def with_table(pointers: Sequence[Ref], table: Sequence[Ref]) -> list[Ref]:
    """A step's pointers, of which the fourth leads to a table of any number more."""
    return [*pointers, *[Ref(SHARED)] * (STEP_POINTERS - 1 - len(pointers)), Ref(REST), *table]


class Step(NamedTuple):
    call: Call
    items: int
    threads: int
    scratch_bytes: int
    pointers: list[Ref]
    is_fallback: bool = False  # runs only if an earlier kernel has asked, by returning 1


class LaunchPlan(NamedTuple):
    team: int
    int_type: int
    worker: int
    measure_vectors: int  # a kernel, if their length could change under the program
    vector_bytes: int
    shared_offset: int
    scratch_pitch: int
    steps: list[Step]


@dataclass(frozen=True)
class LauncherSpec(Spec):
    factory = "nbdnn.runtime.launcher:launcher_kernel"
    scalar = True


@dataclass(frozen=True)
class WorkerSpec(Spec):
    factory = "nbdnn.runtime.launcher:worker_kernel"
    scalar = True


@dataclass(frozen=True)
class MeasureSpec(Spec):
    factory = "nbdnn.runtime.launcher:measure_kernel"


@dataclass(frozen=True)
class Schedule:
    """A program before anything is compiled."""

    steps: Sequence[Step] = ()
    shared_bytes: int = 0

    def rebound(self, moves: Mapping[int, Ref]) -> list[Step]:
        """The steps with some of their arrays replaced, to serve in another schedule."""

        def moved(ref: Ref) -> Ref:
            return moves[ref.array].moved(ref.offset_bytes) if ref.array in moves else ref

        return [step._replace(pointers=list(map(moved, step.pointers))) for step in self.steps]

    @property
    def threads(self) -> int:
        return max((min(step.threads, step.items) for step in self.steps), default=1)

    @property
    def scratch_pitch(self) -> int:
        nbytes = max((step.scratch_bytes for step in self.steps), default=0)
        return private_pitch(nbytes + LINE_BYTES, self.threads)

    @property
    def scratch_bytes(self) -> int:
        return JOB_BYTES + self.threads * self.scratch_pitch + self.shared_bytes


class Program:
    """A compiled schedule. Any number of threads may run it at once."""

    def __init__(self, schedule: Schedule, target: Target) -> None:
        self.schedule, self.target = schedule, target
        self._scratch_bytes = schedule.scratch_bytes
        plan = LaunchPlan(
            team=TEAM_ADDRESS,
            int_type=id(int),
            worker=kernel_address(WorkerSpec(), target) if schedule.threads > 1 else 0,
            measure_vectors=kernel_address(MeasureSpec(), of_any_length(target))
            if target.scalable
            else 0,
            vector_bytes=target.vector_bytes,
            shared_offset=self._scratch_bytes - schedule.shared_bytes,
            scratch_pitch=schedule.scratch_pitch,
            steps=[
                step._replace(
                    threads=min(step.threads, step.items),
                    pointers=step.pointers + [Ref(SHARED)] * (STEP_POINTERS - len(step.pointers)),
                )
                for step in schedule.steps
            ],
        )
        self.words, self.kernels = encode(plan, target)
        self._launch = as_builtin(kernel_address(LauncherSpec(), target), self.words)

    def run(self, *arrays: np.ndarray | int) -> None:
        """Run on arrays, or their addresses, that the caller has checked against the plan."""
        scratch = kept_scratch.buffer
        if len(scratch) < self._scratch_bytes:
            scratch = grow_scratch(self._scratch_bytes, self.schedule.threads)
        if not self._launch(scratch, *arrays):
            raise ValueError(
                f"target is {self.target.name!r}, but this thread's vectors no longer have "
                f"{8 * self.target.vector_bytes} bits; expected that length, or another target"
            )
