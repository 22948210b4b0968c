"""The native side of a program: the only code that handles bare addresses and threads.

Each thread starts on its own stretch of a step's items, which keeps its data in its cache from call
to call, and then takes what the others have left. The caller never waits for a worker to wake: one
that is late finds its invitation withdrawn. A caller that finds the team busy works alone.
Where a host program lends its OpenMP threads, they take the workers' seats.
"""

from __future__ import annotations

from typing import Any

from nbdnn.runtime import objects, system
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.runtime.loan import GuestSpec, Loan
from nbdnn.runtime.program import (
    JOB_BYTES,
    LITERAL,
    REST,
    SHARED,
    STEP_POINTERS,
    LauncherSpec,
    LaunchPlan,
    MeasureSpec,
    Step,
    WorkerSpec,
)
from nbdnn.runtime.record_types import WORDS, Table, address_of, view
from nbdnn.runtime.threads import BUSY, LOAN, SEAT_WORDS, WORKERS
from nbdnn.simd import tile
from nbdnn.simd.index import divide, least
from nbdnn.simd.values import WORD, Pointer

# Words of a seat, and of a job.
STATE, JOB, NEXT_ITEM, STOP_ITEM, NUMBER, LOCK, THREAD, SAVED_ENVIRONMENT = range(8)
STEP, THREADS, PLAN, FALLS_BACK, HOST, FLOAT_ENVIRONMENT = range(6)
POINTERS = FLOAT_ENVIRONMENT + 8
# A worker's states.
IDLE, ASLEEP, INVITED, WORKING = range(4)

# A worker spins for about 0.2 ms, which bridges the gap between two layers, and then sleeps.
SPINS = 8192
SPINS_PER_YIELD = 256

STEPS, PLANS, LOANS = Table(Step), Table(LaunchPlan), Table(Loan)


@njit
def wait_a_moment(spins: int) -> None:
    system.pause()
    if spins & (SPINS_PER_YIELD - 1) == 0:
        system.sched_yield()


@njit
def suits_this_thread(plan: LaunchPlan) -> bool:
    """Each thread has a vector length of its own, where that can change at all."""
    return (
        plan.measure_vectors == 0 or system.call_address(plan.measure_vectors) == plan.vector_bytes
    )


@njit
def run_item(job: Any, step: Step, item: int, scratch: Any) -> None:
    pointers = job + POINTERS
    if step.call(item, scratch, pointers[0], pointers[1], pointers[2], pointers[3]):
        system.exchange(job + FALLS_BACK, 1)


@njit
def work(job: Any, seats: Any, number: int) -> None:
    step = view(STEPS, job[STEP], 0)
    scratch = view(WORDS, job, JOB_BYTES + number * view(PLANS, job[PLAN], 0).scratch_pitch)
    scratch[0] = 0
    for turn in range(job[THREADS]):
        seat = seats + divide(number + turn, job[THREADS])[1] * SEAT_WORDS
        while system.acquire(seat + NEXT_ITEM) < seat[STOP_ITEM]:
            item = system.increment(seat + NEXT_ITEM)
            if item < seat[STOP_ITEM]:
                run_item(job, step, item, scratch)


@njit
def serve(seat: Any) -> None:
    spins = 0
    while spins >= 0:
        spins += 1
        if system.acquire(seat + STATE) == INVITED:
            if system.replace_if(seat + STATE, INVITED, WORKING):
                job = view(WORDS, seat[JOB], 0)
                # The caller's flush-to-zero and rounding modes, or bits would vary by thread.
                system.fesetenv(job + FLOAT_ENVIRONMENT)
                if suits_this_thread(view(PLANS, job[PLAN], 0)):  # Or the others take its share.
                    work(job, seat - seat[NUMBER] * SEAT_WORDS, seat[NUMBER])
                system.exchange(seat + STATE, IDLE)
            spins = 0
        elif spins < SPINS:
            wait_a_moment(spins)
        elif system.replace_if(seat + STATE, IDLE, ASLEEP):
            system.acquire_lock(seat[LOCK], 1)
            spins = 0


@njit
def visit(job: Any) -> None:
    """What each of a host's threads does. It keeps its own floating-point mode for afterwards."""
    number = system.call_address(view(LOANS, job[HOST], 0).thread_number) & objects.INT_BITS
    plan = view(PLANS, job[PLAN], 0)
    if number < job[THREADS] and suits_this_thread(plan):
        seats = view(WORDS, plan.team, 0) + SEAT_WORDS
        own_mode = seats + number * SEAT_WORDS + SAVED_ENVIRONMENT
        system.fegetenv(own_mode)
        system.fesetenv(job + FLOAT_ENVIRONMENT)
        work(job, seats, number)
        system.fesetenv(own_mode)


@njit
def hire(team: Any, worker: int, threads: int) -> int:
    """Start workers until there are enough, or the system refuses; return the threads to use."""
    while team[WORKERS] + 1 < threads:
        seat = team + (team[WORKERS] + 2) * SEAT_WORDS
        seat[NUMBER] = team[WORKERS] + 1
        if seat[LOCK] == 0:
            seat[LOCK] = system.allocate_lock()
            if seat[LOCK] == 0:
                break
            system.acquire_lock(seat[LOCK], 1)
        if system.pthread_create(seat + THREAD, 0, worker, seat) != 0:
            break
        team[WORKERS] += 1
    return least(threads, team[WORKERS] + 1)


@njit
def share(job: Any, seats: Any, items: int) -> None:
    threads = job[THREADS]
    system.fegetenv(job + FLOAT_ENVIRONMENT)
    for number in range(threads):
        seat = seats + number * SEAT_WORDS
        seat[JOB] = address_of(job)
        seat[NEXT_ITEM] = divide(items * number, threads)[0]
        seat[STOP_ITEM] = divide(items * (number + 1), threads)[0]
    loan = view(LOANS, job[HOST], 0)
    if job[HOST] and loan.parallel:
        # The whole team, since OpenMP would end the threads that a smaller one leaves out.
        system.call_address(loan.parallel, loan.guest, job, 0, 0)
        return
    for number in range(1, threads):
        seat = seats + number * SEAT_WORDS
        if system.exchange(seat + STATE, INVITED) == ASLEEP:
            system.release_lock(seat[LOCK])
    work(job, seats, 0)
    for number in range(1, threads):
        state = seats + number * SEAT_WORDS + STATE
        system.replace_if(state, INVITED, IDLE)
        spins = 0
        while system.acquire(state) == WORKING:
            spins += 1
            wait_a_moment(spins)


@njit
def first_byte(plan: LaunchPlan, argument: Any) -> int:
    """Of an array, or the address that an int holds. Reading either needs no GIL."""
    if argument[objects.TYPE] == plan.int_type:
        return system.held_address(argument)
    return argument[objects.DATA]


@njit
def launch(plan_array: Pointer, arguments: Any) -> int:
    """The arguments are the scratch, and then the arrays. Returns whether it ran."""
    plan = view(PLANS, plan_array[objects.DATA], 0)
    if not suits_this_thread(plan):
        return system.python_bool(0)
    python = system.release_gil()
    job = view(WORDS, view(WORDS, arguments[objects.TUPLE_ITEMS], 0)[objects.DATA], 0)
    team = view(WORDS, plan.team, 0)
    pointers = job + POINTERS
    job[FALLS_BACK], job[HOST] = 0, system.acquire(team + LOAN)
    loan = view(LOANS, job[HOST], 0)
    for index in range(len(plan.steps)):
        step = plan.steps[index]
        if step.is_fallback > job[FALLS_BACK]:
            continue
        for position in range(len(step.pointers)):
            ref = step.pointers[position]
            if ref.array == SHARED:
                start = address_of(job) + plan.shared_offset
            elif ref.array == REST:
                start = address_of(pointers + STEP_POINTERS)
            elif ref.array == LITERAL:
                start = 0
            else:
                start = first_byte(plan, view(WORDS, arguments[objects.ARRAYS + ref.array], 0))
            pointers[position] = start + ref.offset_bytes
        threads = least(step.threads, loan.threads) if job[HOST] else step.threads
        if threads > 1 and system.replace_if(team + BUSY, 0, 1):
            job[STEP] = address_of(step)
            lent = job[HOST] and loan.parallel
            job[THREADS] = threads if lent else hire(team, plan.worker, threads)
            job[PLAN] = address_of(plan)
            share(job, team + SEAT_WORDS, step.items)
            system.exchange(team + BUSY, 0)
        else:
            scratch = view(WORDS, job, JOB_BYTES)
            scratch[0] = 0
            for item in range(step.items):
                run_item(job, step, item, scratch)
    system.take_gil(python)
    return system.python_bool(1)


def launcher_kernel(spec: LauncherSpec) -> Entry:
    return Entry(launch, (WORD, WORD))


def worker_kernel(spec: WorkerSpec) -> Entry:
    return Entry(serve, (WORD,))


def guest_kernel(spec: GuestSpec) -> Entry:
    return Entry(visit, (WORD,))


def measure_kernel(spec: MeasureSpec) -> Entry:
    return Entry(njit(lambda: tile.vector_bytes()), ())
