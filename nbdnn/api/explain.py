"""`explain`, for any of the array functions."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from nbdnn.api import elementwise, jobs
from nbdnn.api.adapters import gpu
from nbdnn.api.convolution import convolution
from nbdnn.api.explanation import Explanation
from nbdnn.api.options import Keywords
from nbdnn.api.sampling_call import plan_sampling
from nbdnn.layouts.arrays import is_on_device

_MODULES = [f"nbdnn.api.{n}" for n in ("convolution", "deconvolution", "elementwise", "sampling")]


def explain(*arguments: Any, **keywords: Any) -> Explanation:
    """What `convolution` would do with these arguments. Nothing is compiled or run.

    For another function, put it first: `explain(nbdnn.deconvolution, src, weights, stride=2)`.
    """
    function: Callable[..., Any] = convolution
    if arguments and callable(arguments[0]):
        function, arguments = arguments[0], arguments[1:]
    if getattr(function, "__module__", None) not in _MODULES:
        raise TypeError(
            f"the function is {getattr(function, '__name__', function)}; expected nbdnn's "
            "convolution, deconvolution, elementwise, pooling, upsample or a gradient of one. "
            "For a layer, call layer.explain(src)"
        )
    bound = inspect.signature(function).bind(*arguments, **keywords)
    bound.apply_defaults()
    return Explanation.of(_plan(function.__module__, bound.arguments)[0].search)


def _plan(module: str, given: dict[str, Any]) -> tuple[Any, ...]:
    if module == "nbdnn.api.sampling":
        return plan_sampling(given)
    device = gpu() if is_on_device(given.get("src", given.get("diff_dst"))) else None
    if module == "nbdnn.api.elementwise":
        return (device or elementwise).plan_elementwise(elementwise.EltwiseJob.of(given))
    if "weights_shape" in given:
        arguments = (given[name] for name in ("src", "diff_dst", "weights_shape", "out"))
        return (device or jobs).plan_weights(*arguments, Keywords.of(given))
    return (device or jobs).plan_data(jobs.DataJob.of(given))
