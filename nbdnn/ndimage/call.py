"""From SciPy's arguments to a remembered plan, and its run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbdnn.api.adapters import dask_adapter
from nbdnn.api.operands import Binding, Form, allocator, described, form_of, setting
from nbdnn.dispatch.cache import Memo, spelling
from nbdnn.layouts.arrays import as_array, ascending, is_addressable
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.tags import Tag
from nbdnn.layouts.tensor import check_distinct_bytes, check_writable
from nbdnn.ndimage.arguments import parse_footprint, result_type
from nbdnn.ndimage.plan import schedule
from nbdnn.runtime.program import Program, current_engine
from nbdnn.simd.shape import F64


class _Planned(NamedTuple):
    program: Program
    src: Binding
    allocate: Callable[[], Any]


def _plan(form: Form, dtype: Any, given: Form | None, *window: Any) -> _Planned:
    """It writes an array of the `given` form, or else a new one of type `dtype`."""
    src, engine = Binding(form), current_engine()
    shape = src.desc.shape
    parsed = parse_footprint(len(shape), *window)
    dtype = result_type(dtype, src.desc.numpy_dtype)
    made = MemoryDesc(shape, dtype, Tag(tuple(range(len(shape)))))
    steps = schedule(src.desc, described(given)[0] if given else made, parsed, engine)
    return _Planned(Program(steps, engine.target), src, allocator(made, False))


_plans = Memo[_Planned](256)


def _can_fill(output: np.ndarray, src: np.ndarray, weights: np.ndarray) -> bool:
    """Whether the kernel may write it where it lies. Raises if it cannot be written at all."""
    as_array(output, "output")
    if output.shape != src.shape:
        raise ValueError(f"output has shape {output.shape}; expected input's, {src.shape}")
    check_writable(output, "output")
    if not output.flags.forc:
        check_distinct_bytes(output.shape, output.strides, output.itemsize, "output")
    overlaps = np.may_share_memory(output, src) or np.may_share_memory(output, weights)
    return is_addressable(output.strides, output.dtype) and not overlaps


def run_filter(src: Any, weights: Any, output: Any, *window: Any) -> Any:
    """`window` has flip, mode, cval, origin and axes. Small images leave time for little else."""
    if type(src) is not np.ndarray and (adapter := dask_adapter(src)):
        return adapter.filtered(src, weights, output, *window)
    src = as_array(src, "input")
    weights = np.asarray(as_array(weights, "weights"), F64, "C")
    is_given = isinstance(output, np.ndarray)
    in_place = is_given and _can_fill(output, src, weights)
    form, given = form_of(src), form_of(output) if in_place else None
    dtype = output.dtype if is_given else output
    # Types are slow to spell, and need no care.
    kind = dtype if isinstance(dtype, np.dtype | type) else spelling(dtype)
    key = setting(), form, kind, given, spelling(weights.shape, *window)
    planned = _plans.get(key) or _plans.keep(key, _plan(form, dtype, given, weights.shape, *window))
    program, binding, allocate = planned
    if in_place:
        program.run(binding.buffer(src), weights, ascending(output))
        return output
    result = allocate()
    program.run(binding.buffer(src), weights, result)
    if not is_given:
        return result if output is None else result.astype(output, copy=False)
    output[...] = result
    return output
