"""`explain`, for any of the array functions."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from nbdnn.api import jobs
from nbdnn.api.adapters import gpu
from nbdnn.api.convolution import convolution
from nbdnn.api.elementwise import plan_elementwise
from nbdnn.api.explanation import Explanation
from nbdnn.api.extras import extras_of, quantisers
from nbdnn.api.options import Keywords
from nbdnn.api.sampling_call import Resizing, SamplingCall, Window, plan_sampling
from nbdnn.api.shapes import as_shape
from nbdnn.layouts.arrays import is_on_device

_MODULES = [f"nbdnn.api.{n}" for n in ("convolution", "deconvolution", "elementwise", "sampling")]


def _bound(
    function: Callable[..., Any], *arguments: Any, **keywords: Any
) -> inspect.BoundArguments:
    bound = inspect.signature(function).bind(*arguments, **keywords)
    bound.apply_defaults()
    return bound


def planned_sampling(function: Callable[..., Any], *arguments: Any, **spelled: Any) -> SamplingCall:
    """What a call of `pooling`, `upsample` or a gradient of them would run."""
    given = _bound(function, *arguments, **spelled).arguments
    kind: Any = Window if "kernel" in given else Resizing
    keywords = Keywords(
        **{n: given[n] for n in ("channels_last", "dtype", "post_ops") if n in given}
    )
    arrays: dict[str, Any] = {name: given[name] for name in ("diff_dst", "src") if name in given}
    shape = as_shape(given["src_shape"], "src_shape") if "src_shape" in given else None
    method, operands = kind(*map(given.get, kind._fields)), given.get("operands", ())
    return plan_sampling(method, keywords, arrays, operands, shape, given["out"])[0]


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
    if function.__module__ == "nbdnn.api.sampling":
        return Explanation.of(planned_sampling(function, *arguments, **keywords).search)
    bound = _bound(function, *arguments, **keywords)
    given, (first, second, *rest) = bound.arguments, bound.args
    scales, zero_points, out = given.get("scales"), given.get("zero_points"), given["out"]
    device = gpu() if is_on_device(given.get("src", first)) else None
    if "alpha" in given:
        inputs: dict[str, Any] = {
            name: given[name] for name in ("src", "diff_dst") if name in given
        }
        inputs |= quantisers(scales, zero_points, ("src", "dst"))
        parameters = given["algorithm"], given["alpha"], given["beta"]
        plan = device.plan_elementwise if device else plan_elementwise
        return Explanation.of(plan(parameters, given.get("dtype"), inputs, out)[0].search)
    planner = device or jobs
    spelled = Keywords(**{name: given[name] for name in Keywords._fields if name in given})
    if "weights_shape" in given:
        return Explanation.of(planner.plan_weights(first, second, rest[0], out, spelled)[0].search)
    src_shape = as_shape(rest[0], "src_shape") if "src_shape" in given else None
    extras = extras_of(given.get("bias"), scales, zero_points, given.get("operands", ()))
    return Explanation.of(
        planner.plan_data(first, second, extras, src_shape, out, spelled)[0].search
    )
