"""`explain`, for any of the array functions."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from nbdnn.api import jobs
from nbdnn.api.convolution import convolution
from nbdnn.api.explanation import Explanation
from nbdnn.api.options import Options
from nbdnn.api.shapes import as_shape

_MODULES = "nbdnn.api.convolution", "nbdnn.api.deconvolution"
_KEYWORDS = [{"attributes": "post_ops"}.get(name, name) for name in Options._fields[1:]]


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
            "convolution, deconvolution or a gradient of one. For a layer, call layer.explain(src)"
        )
    bound = inspect.signature(function).bind(*arguments, **keywords)
    bound.apply_defaults()
    given = {"post_ops": (), "output_padding": None} | bound.arguments
    options, (first, second, third) = [given[name] for name in _KEYWORDS], bound.args
    if "weights_shape" in given:
        return Explanation.of(
            jobs.plan_weights(first, second, third, given["out"], options)[0].search
        )
    src_shape = as_shape(third, "src_shape") if "src_shape" in given else None
    call = jobs.plan_data(first, second, given.get("bias"), src_shape, given["out"], options)[0]
    return Explanation.of(call.search)
