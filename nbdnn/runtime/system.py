"""The verbs that threads coordinate with: atomic words, and calls into the C library."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from nbdnn.simd.lowering import lowering
from nbdnn.simd.numba_types import ADDRESS
from nbdnn.simd.values import I32, I64, Pointer, Scalar, builder, emit_call
from nbdnn.simd.verb import verb


@verb
def acquire(word: Pointer) -> Scalar:
    return Scalar(builder().load_atomic(word.to(I64), "acquire", 8))


@verb
def exchange(word: Pointer, value: Scalar) -> Scalar:
    return Scalar(builder().atomic_rmw("xchg", word.to(I64), value.value, "acq_rel"))


@verb
def increment(word: Pointer) -> Scalar:
    """Add one, and return the value before."""
    return Scalar(builder().atomic_rmw("add", word.to(I64), I64(1), "monotonic"))


@verb
def replace_if(word: Pointer, expected: Scalar, value: Scalar) -> Scalar:
    outcome = builder().cmpxchg(word.to(I64), expected.value, value.value, "acq_rel", "acquire")
    return Scalar(builder().extract_value(outcome, 1), np.dtype(bool))


@verb
def pause() -> None:
    lowering().pause()


@verb
def call_address(function: Scalar, *arguments: Any) -> Scalar:
    values = [argument.value for argument in arguments]
    signature = ir.FunctionType(I64, [value.type for value in values])
    return Scalar(
        builder().call(builder().inttoptr(function.value, signature.as_pointer()), values)
    )


def _c_function(name: str, result: ir.Type = I32) -> Callable[..., Any]:
    @verb
    def call(*arguments: Any) -> Scalar:
        value = emit_call(name, result, *(argument.value for argument in arguments))
        widen = builder().ptrtoint if result is ADDRESS else builder().sext
        return Scalar(widen(value, I64))

    return call


pthread_create = _c_function("pthread_create")
sched_yield = _c_function("sched_yield")
fegetenv = _c_function("fegetenv")
fesetenv = _c_function("fesetenv")
# Python's low-level locks work without the GIL, and unlike POSIX semaphores exist on macOS.
allocate_lock = _c_function("PyThread_allocate_lock", ADDRESS)
acquire_lock = _c_function("PyThread_acquire_lock")
release_lock = _c_function("PyThread_release_lock")
release_gil = _c_function("PyEval_SaveThread", ADDRESS)
take_gil = _c_function("PyEval_RestoreThread")
held_address = _c_function("PyLong_AsVoidPtr", ADDRESS)
python_bool = _c_function("PyBool_FromLong", ADDRESS)
