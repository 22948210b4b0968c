"""What the array functions share: from their arguments to a remembered plan, and its run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from nbdnn.api.adapters import gpu
from nbdnn.api.call import DataCall
from nbdnn.api.extras import Extras
from nbdnn.api.operands import Operand, as_operand, as_out, form_of
from nbdnn.api.options import Keywords, Options, parse_options
from nbdnn.api.shapes import as_shape
from nbdnn.api.weights_call import WeightsCall
from nbdnn.dispatch.cache import forgettable
from nbdnn.layouts.arrays import is_on_device
from nbdnn.runtime.program import current_engine

_data_call = forgettable(lru_cache(maxsize=256)(DataCall))
_weights_call = forgettable(lru_cache(maxsize=256)(WeightsCall))


def plan_data(
    data: Any,
    weights: Any,
    extras: Extras,
    src_shape: tuple[int, ...] | None,
    out: Any,
    keywords: Keywords,
) -> tuple[DataCall, Operand, Operand, Operand | None]:
    """`data` is src or, given the `src_shape` of a gradient, diff_dst."""
    data = as_operand(data, "src" if src_shape is None else "diff_dst")
    weights = as_operand(weights, "weights")
    out = None if out is None else as_out(out)
    call = _data_call(
        parse_options(weights.shape, keywords),
        form_of(data),
        form_of(weights),
        tuple(zip(extras, map(form_of, extras.values()))),
        None if out is None else form_of(out),
        current_engine(),
        src_shape,
    )
    return call, data, weights, out


def run_data(
    data: Any,
    weights: Any,
    extras: Extras,
    src_shape: tuple[int, ...] | None,
    out: Any,
    keywords: Keywords,
) -> Any:
    if type(data) is not np.ndarray and is_on_device(data):
        return gpu().run_data(data, weights, extras, src_shape, out, keywords)
    call, data, weights, target = plan_data(data, weights, extras, src_shape, out, keywords)
    result = call.dst.prepare(target)
    if call.needs_checks:
        call.check_values(data, weights, extras, target)
    call.compute(data, call.weights.buffer(weights), extras, result, out is None)
    return result if out is None else out


def plan_weights(
    src: Any, diff_dst: Any, weights_shape: Sequence[int], out: Any, keywords: Keywords
) -> tuple[WeightsCall, Operand, Operand, Options]:
    src, diff_dst = as_operand(src, "src"), as_operand(diff_dst, "diff_dst")
    parsed = parse_options(as_shape(weights_shape, "weights_shape"), keywords)
    call = _weights_call(parsed, form_of(src), form_of(diff_dst), current_engine())
    if out is not None:
        call.check_out(out)
    return call, src, diff_dst, parsed


def run_weights(
    src: Any, diff_dst: Any, weights_shape: Sequence[int], out: Any, keywords: Keywords
) -> tuple[np.ndarray, np.ndarray]:
    if type(src) is not np.ndarray and is_on_device(src):
        return gpu().run_weights(src, diff_dst, weights_shape, out, keywords)
    call, src, diff_dst, parsed = plan_weights(src, diff_dst, weights_shape, out, keywords)
    results = call.compute(src, diff_dst)
    if call.exchanged:
        results.append(channel_sums(diff_dst, parsed, call.result_type, _zeros))
    if out is None:
        return results[0], results[1]
    for target, result in zip(out, results):
        target[...] = result
    return out[0], out[1]


def _zeros(like: Operand, sizes: list[int]) -> np.ndarray:
    return np.broadcast_to(np.zeros((), like.dtype), sizes)


def channel_sums(
    diff_dst: Any, options: Options, dtype: str, filler: Callable[[Any, list[int]], Any]
) -> Any:
    """As the bias's gradient of a pointwise convolution of whatever `filler` gives."""
    rank = len(options.weights_shape) - 2
    sizes, axis = list(diff_dst.shape), -1 if options.channels_last else -rank - 1
    channels, sizes[axis] = sizes[axis], 1
    nothing = filler(diff_dst, sizes)
    pointwise = Keywords(channels_last=options.channels_last, dtype=dtype)
    return run_weights(nothing, diff_dst, (channels, *[1] * (rank + 1)), None, pointwise)[1]
