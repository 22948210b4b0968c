"""Activations and their gradients, as functions of arrays."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from numpy.typing import DTypeLike

from nbdnn.api.adapters import gpu
from nbdnn.api.call import Call, Inputs
from nbdnn.api.extras import Values, quantisers
from nbdnn.api.operands import (
    Binding,
    Form,
    Forms,
    Operand,
    Result,
    as_operand,
    as_out,
    forms_of,
)
from nbdnn.api.repeats import Repeats
from nbdnn.dispatch.cache import forgettable, spelling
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
from nbdnn.runtime.program import Engine, current_engine


class EltwiseCall(Call):
    """With a "diff_dst" among the inputs, of the gradient."""

    def __init__(
        self,
        parameters: tuple[Any, ...],
        dtype: str | None,
        forms: Forms,
        out: Form | None,
        engine: Engine,
    ) -> None:
        inputs, (algorithm, alpha, beta) = {name: Binding(form) for name, form in forms}, parameters
        given = inputs["src"].given
        masks = {
            name: QUANTISERS[name].mask(each.desc.shape, given.shape)
            for name, each in inputs.items()
            if name in QUANTISERS
        }
        if gradient := inputs.get("diff_dst"):
            dtype = product_type(given.dtype, gradient.desc.dtype)
            dtype = dtype if is_float(dtype) else "f64"
        made = MemoryDesc(given.shape, dtype or given.dtype, given.tag)
        result = Result(made, out, isinstance(forms[0][1], MemoryDesc))
        request = EltwiseDesc(
            "backward" if gradient else "forward",
            algorithm,
            inputs["src"].desc,
            result.desc,
            diff_dst=gradient.desc if gradient else None,
            alpha=alpha,
            beta=beta,
            attributes=Attributes(**by_keyword(masks)),
        )
        self._types = {"src": given.dtype, "dst": made.dtype}
        super().__init__(request, engine, inputs, result)

    def check_values(self, inputs: Inputs, out: Operand | None) -> None:
        check_quantisers(inputs, self._types, scales=False)


class EltwiseJob(NamedTuple):
    inputs: dict[str, Any]
    parameters: tuple[Any, ...]  # the algorithm, alpha and beta
    dtype: Any
    out: Any

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> EltwiseJob:
        """From a function's arguments by name."""
        get = arguments.get
        inputs = {name: arguments[name] for name in ("src", "diff_dst") if name in arguments}
        inputs |= quantisers(get("scales"), get("zero_points"), ("src", "dst"))
        activation = parse_activation(arguments["algorithm"], get("alpha"), get("beta"))
        return cls(inputs, (get("algorithm"), *activation[1:3]), get("dtype"), get("out"))


_call = forgettable(lru_cache(maxsize=256)(EltwiseCall))
_repeats = forgettable(Repeats())
_CONSTANT = float, type(None)


def plan_elementwise(job: EltwiseJob) -> tuple[EltwiseCall, dict[str, Operand], Operand | None]:
    inputs = {name: as_operand(value, name) for name, value in job.inputs.items()}
    dtype, out = None if job.dtype is None else type_name(job.dtype), as_out(job.out)
    return _call(job.parameters, dtype, *forms_of(inputs, out), current_engine()), inputs, out


def _key(algorithm: str, alpha: Any, beta: Any) -> Hashable:
    """Anything but a float goes by its spelling, since it may be a tensor that is being learnt."""
    if type(alpha) in _CONSTANT and type(beta) in _CONSTANT:
        return algorithm, alpha, beta
    return spelling(algorithm, alpha, beta)


def _checked_run(job: EltwiseJob, key: Hashable) -> Any:
    if is_on_device(job.inputs["src"]):
        return gpu().run_elementwise(job)
    call, inputs, out = plan_elementwise(job)
    result = call.run(inputs, out)
    if key:
        _repeats.learn(key, call, inputs, result, out is None, job.inputs)
    return result if out is None else job.out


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
    key = _key(algorithm, alpha, beta) if dtype is scales is zero_points is None else None
    result = _repeats.run(key, out, src)
    return _checked_run(EltwiseJob.of(locals()), key) if result is None else result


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
    result = _repeats.run(key := _key(algorithm, alpha, beta), out, src, diff_dst)
    return _checked_run(EltwiseJob.of(locals()), key) if result is None else result
