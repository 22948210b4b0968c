"""Activations and their gradients, as functions of arrays."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nbdnn.api.adapters import gpu
from nbdnn.api.extras import Values, quantisers
from nbdnn.api.operands import (
    Binding,
    Form,
    Operand,
    Result,
    as_operand,
    as_out,
    described,
    form_of,
    setting,
)
from nbdnn.dispatch.cache import forgettable
from nbdnn.dispatch.primitive import Primitive
from nbdnn.dispatch.registry import search
from nbdnn.eltwise.algorithms import parse_activation
from nbdnn.eltwise.attributes import Attributes
from nbdnn.eltwise.desc import EltwiseDesc
from nbdnn.eltwise.quantisers import (
    QUANTISERS,
    by_keyword,
    check_quantisers,
)
from nbdnn.layouts.arrays import is_on_device
from nbdnn.layouts.dtypes import is_float, product_type, type_name
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.runtime.lazy import lazy
from nbdnn.runtime.memory import kept_scratch
from nbdnn.runtime.program import Engine, current_engine
from nbdnn.runtime.shortcut import Shortcut

_MOST_SHORTCUTS = 256


class EltwiseCall:
    """All checks and choices for one combination of forms. With a `diff_dst`, of the gradient."""

    def __init__(
        self,
        parameters: tuple[Any, ...],
        dtype: str | None,
        inputs: tuple[tuple[str, Form], ...],
        out: Form | None,
        engine: Engine,
    ) -> None:
        forms = dict(inputs)
        given, (algorithm, alpha, beta) = described(forms["src"])[0], parameters
        self.inputs = {name: Binding(form) for name, form in inputs}
        masks = {
            name: QUANTISERS[name].mask(each.desc.shape, given.shape)
            for name, each in self.inputs.items()
            if name in QUANTISERS
        }
        if gradient := self.inputs.get("diff_dst"):
            dtype = product_type(given.dtype, gradient.desc.dtype)
            dtype = dtype if is_float(dtype) else "f64"
        made = MemoryDesc(given.shape, dtype or given.dtype, given.tag)
        self.result = Result(made, out, isinstance(forms["src"], MemoryDesc))
        request = EltwiseDesc(
            "backward" if gradient else "forward",
            algorithm,
            self.inputs["src"].desc,
            self.result.desc,
            diff_dst=gradient.desc if gradient else None,
            alpha=alpha,
            beta=beta,
            attributes=Attributes(**by_keyword(masks)),
        )
        self.types = {"src": given.dtype, "dst": made.dtype}
        self.search = search(request, engine)
        self.shortcut: Shortcut | None = None

    @lazy
    def primitive(self) -> Primitive:
        return self.search.best.create()

    def run(self, inputs: dict[str, Operand], out: Operand | None) -> Operand:
        check_quantisers(inputs, self.types, scales=False)
        result = self.result.prepare(out)
        buffers = [binding.buffer(inputs[name]) for name, binding in self.inputs.items()]
        self.result.compute(self.primitive, buffers, result, out is None)
        return result

    def learn_shortcut(self, arrays: tuple[Any, ...]) -> bool:
        """Given the input, the result and any diff_dst of a call that has run."""
        bindings, program = (*self.inputs.values(), self.result), self.primitive.program
        if (
            program
            and all(type(a) is np.ndarray for a in arrays)
            and all(b.is_plain for b in bindings)
        ):
            alike = all(
                a.strides == arrays[1].strides and a.itemsize == arrays[1].itemsize for a in arrays
            )
            self.shortcut = self.shortcut or Shortcut(
                program, arrays, (0, 2)[: len(arrays) - 1], 1, alike
            )
        return self.shortcut is not None


_call = forgettable(lru_cache(maxsize=256)(EltwiseCall))
_latest: dict[tuple[Any, ...], EltwiseCall] = {}


def plan_elementwise(
    parameters: tuple[Any, ...], dtype: Any, given: dict[str, Any], out: Any
) -> tuple[EltwiseCall, dict[str, Operand], Operand | None]:
    inputs = {name: as_operand(value, name) for name, value in given.items()}
    activation, out = parse_activation(*parameters), None if out is None else as_out(out)
    forms = tuple((name, form_of(each)) for name, each in inputs.items())
    dtype, out_form = (
        None if dtype is None else type_name(dtype),
        None if out is None else form_of(out),
    )
    return (
        _call((parameters[0], *activation[1:3]), dtype, forms, out_form, current_engine()),
        inputs,
        out,
    )


def _checked_run(parameters: tuple[Any, ...], dtype: Any, given: dict[str, Any], out: Any) -> Any:
    if type(given["src"]) is not np.ndarray and is_on_device(given["src"]):
        return gpu().run_elementwise(parameters, dtype, given, out)
    call, inputs, target = plan_elementwise(parameters, dtype, given, out)
    result, (src, *others) = call.run(inputs, target), given.values()
    if (
        dtype is None
        and given.keys() <= {"src", "diff_dst"}
        and call.learn_shortcut((src, result, *others))
    ):
        if len(_latest) >= _MOST_SHORTCUTS:
            _latest.clear()
        with suppress(TypeError):  # A parameter that is no key, such as an array.
            _latest[*parameters, src.shape, src.dtype, out is None, len(others), setting()] = call
    return result if out is None else out


def _quick_run(algorithm: Any, alpha: Any, beta: Any, src: Any, out: Any, *others: Any) -> Any:
    """The result, if a call like this one has been checked before, or else None."""
    try:
        call = _latest[
            algorithm, alpha, beta, src.shape, src.dtype, out is None, len(others), setting()
        ]
    except (KeyError, AttributeError, TypeError):
        return None
    result = call.result.allocate() if out is None else out
    ran = call.shortcut and call.shortcut.attempt(kept_scratch.buffer, src, result, *others)
    return result if ran else None


def elementwise(
    src: Any,
    algorithm: str,
    *,
    alpha: float | None = None,
    beta: float | None = None,
    scales: Values = None,
    zero_points: Values = None,
    dtype: DTypeLike | None = None,
    out: Operand | None = None,
) -> Any:
    """Apply an activation to each element of an array of any shape, or of a `Tensor`.

    Args:
        algorithm: a name such as "relu", "gelu" or "silu".
        alpha, beta: its parameters. The defaults are PyTorch's.
        scales, zero_points: of "src" and "dst", which makes the result
            f((src − zero) · scale) / scale + zero. Each is a number, or has src's rank.
        dtype: the result's type, by default src's. To an integer it rounds and saturates.
        out: where to write the result. It may be src.
    """
    if (
        dtype is scales is zero_points is None
        and (result := _quick_run(algorithm, alpha, beta, src, out)) is not None
    ):
        return result
    given = {"src": src, **quantisers(scales, zero_points, ("src", "dst"))}
    return _checked_run((algorithm, alpha, beta), dtype, given, out)


def elementwise_backward(
    diff_dst: Any,
    src: Any,
    algorithm: str,
    *,
    alpha: float | None = None,
    beta: float | None = None,
    out: Operand | None = None,
) -> Any:
    """The gradient of `elementwise`'s src, in the memory order of `src`.

    If the algorithm's name ends in "_use_dst_for_bwd", pass the forward result in place of `src`.
    """
    if (result := _quick_run(algorithm, alpha, beta, src, out, diff_dst)) is not None:
        return result
    return _checked_run((algorithm, alpha, beta), None, {"src": src, "diff_dst": diff_dst}, out)
