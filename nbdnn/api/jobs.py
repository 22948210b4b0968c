"""What the array functions share: from their arguments to a remembered plan, and its run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from nbdnn.api.adapters import gpu
from nbdnn.api.data_call import DataCall
from nbdnn.api.extras import extras_of, named_operands
from nbdnn.api.operands import Operand, as_operand, as_out, form_of, forms_of, setting
from nbdnn.api.options import Keywords, Options, parse_options
from nbdnn.api.repeats import Repeats
from nbdnn.api.shapes import as_shape
from nbdnn.api.weights_call import WeightsCall
from nbdnn.dispatch.cache import Memo, forgettable, spelling
from nbdnn.layouts.arrays import is_on_device
from nbdnn.runtime.program import current_engine

_MAIN_INPUTS = "src", "diff_dst", "weights"
_data_call = forgettable(lru_cache(maxsize=256)(DataCall))
_weights_calls = forgettable(Memo[WeightsCall](256))
_repeats = forgettable(Repeats())


class DataJob(NamedTuple):
    """The inputs are src or, given the `src_shape` of a gradient, diff_dst; and then the others."""

    inputs: dict[str, Any]
    keywords: Keywords
    src_shape: tuple[int, ...] | None = None
    out: Any = None

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> DataJob:
        """From a function's arguments by name."""
        inputs = {name: arguments[name] for name in _MAIN_INPUTS if name in arguments}
        get = arguments.get
        inputs |= extras_of(get("bias"), get("scales"), get("zero_points"), get("operands", ()))
        shape = as_shape(arguments["src_shape"], "src_shape") if "src_shape" in arguments else None
        return cls(inputs, Keywords.of(arguments), shape, arguments["out"])


def plan_data(job: DataJob) -> tuple[DataCall, dict[str, Operand], Operand | None]:
    inputs = job.inputs | {n: as_operand(job.inputs[n], n) for n in _MAIN_INPUTS if n in job.inputs}
    out, options = as_out(job.out), parse_options(inputs["weights"].shape, job.keywords)
    return _data_call(options, *forms_of(inputs, out), current_engine(), job.src_shape), inputs, out


def repeat_data(
    keywords: tuple[Any, ...], out: Any, data: Any, weights: Any, bias: Any = None, more: Any = ()
) -> tuple[Hashable, Any]:
    """A key for the quick path, and the result if that took the call. `more` has the operands.

    `keywords` must have the function's name, and all its other arguments.
    """
    if not (type(data) is type(weights) is np.ndarray and type(more) in (tuple, list)):
        return None, None
    key = spelling(*keywords), weights.shape, bias is None
    if bias is None:
        return key, _repeats.run(key, out, data, weights, *more)
    return key, _repeats.run(key, out, data, weights, bias, *more)


def run_data(arguments: Mapping[str, Any], key: Hashable) -> Any:
    """A convolution, a deconvolution or the gradient of either's src, from its arguments."""
    job = DataJob.of(arguments)
    if is_on_device(next(iter(job.inputs.values()))):
        return gpu().run_data(job)
    call, inputs, out = plan_data(job)
    result = call.run(inputs, out)
    if key:
        given = {name: arguments[name] for name in inputs if name in arguments}
        given |= named_operands(arguments.get("operands", ()))
        _repeats.learn(key, call, inputs, result, out is None, given)
    return result if out is None else job.out


def plan_weights(
    src: Any, diff_dst: Any, weights_shape: Sequence[int], out: Any, keywords: Keywords
) -> tuple[WeightsCall, Operand, Operand]:
    src, diff_dst = as_operand(src, "src"), as_operand(diff_dst, "diff_dst")
    forms = form_of(src), form_of(diff_dst)
    key = spelling(weights_shape, *keywords), forms, setting()
    if not (call := _weights_calls.get(key)):
        options = parse_options(as_shape(weights_shape, "weights_shape"), keywords)
        call = _weights_calls.keep(key, WeightsCall(options, *forms, current_engine()))
    if out is not None:
        call.check_out(out)
    return call, src, diff_dst


def run_weights(
    src: Any, diff_dst: Any, weights_shape: Sequence[int], out: Any, keywords: Keywords
) -> tuple[np.ndarray, np.ndarray]:
    if type(src) is not np.ndarray and is_on_device(src):
        return gpu().run_weights(src, diff_dst, weights_shape, out, keywords)
    call, src, diff_dst = plan_weights(src, diff_dst, weights_shape, out, keywords)
    results = call.compute(src, diff_dst)
    if call.exchanged:
        results.append(channel_sums(diff_dst, call.options, call.result_type, _zeros))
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
