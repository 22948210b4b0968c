"""One call of pooling, upsampling or a gradient of them, planned from the forms of its arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from nbdnn.api.axes import DataAxes
from nbdnn.api.call import Call
from nbdnn.api.extras import named_operands, post_op_operands
from nbdnn.api.operands import (
    Binding,
    Form,
    Forms,
    Operand,
    Result,
    as_operand,
    as_out,
    forms_of,
    memory_order,
)
from nbdnn.api.options import Keywords, Options, parse_options, same_padding
from nbdnn.api.repeats import Repeats
from nbdnn.api.shapes import as_shape
from nbdnn.dispatch.cache import Memo, forgettable, spelling
from nbdnn.layouts.checks import per_axis
from nbdnn.layouts.dtypes import is_float
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.pool.desc import RANKS, PoolDesc, SamplingDesc, UpsampleDesc
from nbdnn.runtime.program import Engine, current_engine

Arguments = Mapping[str, Any]  # of one of the four functions, by name
_ARRAYS = "diff_dst", "src", "operands", "out"


def _spatial_rank(method: Arguments, shape: tuple[int, ...]) -> int:
    """A sequence has an entry for each axis. With one number for all, src must be batched."""
    names = [name for name in ("kernel", "size", "scale_factor") if name in method]
    name = next((each for each in names if method[each] is not None), names[0])
    spelled, algorithm = method[name], method["algorithm"]
    counted = isinstance(spelled, tuple | list) or getattr(spelled, "ndim", None)
    named = RANKS.get(algorithm) if isinstance(algorithm, str) else None
    rank = named or (len(spelled) if counted else len(shape) - 2)
    if not 1 <= rank <= 3 or len(shape) - rank not in (1, 2):
        raise ValueError(
            f"src has shape {shape} and {name} is {spelled!r}; expected a batch axis, channels and "
            f"1 to 3 spatial axes. The batch axis may be absent if {name} is given for each axis"
        )
    return rank


def _window_keywords(method: Arguments, options: Options, sizes: tuple[int, ...]) -> dict[str, Any]:
    kernel, stride, rank = method["kernel"], method["stride"], len(sizes)
    if isinstance(kernel, str):
        if kernel != "global":
            raise ValueError(f"kernel is {kernel!r}; expected integers, or 'global'")
        if 0 in sizes:
            raise ValueError(f"src has spatial size {sizes}; expected something to pool")
        kernel = sizes
    kernel = per_axis(kernel, rank, "kernel", 1)
    stride = per_axis(kernel if stride is None else stride, rank, "stride", 1)
    padding = options.padding
    if isinstance(padding, str):
        padding = tuple(map(same_padding, sizes, kernel, stride, options.dilation))
    window = {"kernel": kernel, "stride": stride, "dilation": options.dilation}
    window["ceil_mode"] = method["ceil_mode"]
    return window | dict(zip(("padding_l", "padding_r"), zip(*padding)))


def _describer(
    method: Arguments, options: Options, sizes: tuple[int, ...]
) -> Callable[..., SamplingDesc]:
    """The descriptor's constructor, with only the direction and the tensors left to give."""
    kind: Any = PoolDesc if "kernel" in method else UpsampleDesc
    if kind is PoolDesc:
        fixed = _window_keywords(method, options, sizes)
    else:
        fixed = {name: method[name] for name in ("size", "scale_factor", "align_corners")}
    return lambda direction, *tensors, **more: kind(
        direction, method["algorithm"], *tensors, **fixed, **more
    )


class SamplingCall(Call):
    """With a "diff_dst" among the inputs, of the gradient; "src_shape" may then stand for src."""

    def __init__(self, method: Arguments, forms: Forms, out: Form | None, engine: Engine) -> None:
        bindings = {name: Binding(form) for name, form in forms}
        gradient, given = bindings.get("diff_dst"), bindings.get("src")
        if given:
            src = given.desc
        else:
            src = MemoryDesc(as_shape(method["src_shape"], "src_shape"), "f32", "any")
        # The kernel and the stride have defaults of their own, and are read later.
        keywords = Keywords.of(method)._replace(stride=1, algorithm="auto")
        options = parse_options((1,) * (2 + _spatial_rank(method, src.shape)), keywords)
        axes = DataAxes(src.shape, options, "src")
        src = axes.logical(src)
        describe = _describer(method, options, src.shape[2:])
        dst = describe("forward", MemoryDesc(src.shape, "f32", "abx")).arguments["dst"]
        as_tensor = isinstance(forms[0][1], MemoryDesc)
        if gradient:
            if gradient.desc.shape != (expected := axes.users(dst).shape):
                raise ValueError(
                    f"diff_dst has shape {gradient.desc.shape}; expected {expected}, which is what "
                    f"a src of shape {axes.users(src).shape} gives"
                )
            diff_dst = axes.logical(gradient.desc)
            dtype = diff_dst.dtype if is_float(diff_dst.dtype) else "f64"
            made = MemoryDesc(src.shape, dtype, memory_order(src if given else diff_dst))
            result = Result(axes.users(made), out, as_tensor)
            data = {"data": src} if given else {}
            request = describe("backward", axes.logical(result.desc), diff_dst, **data)
        else:
            made = MemoryDesc(dst.shape, options.dtype or src.dtype, memory_order(src))
            result = Result(axes.users(made), out, as_tensor)
            attributes, dst = options.attributes, axes.logical(result.desc)
            descs = {name: each.desc for name, each in bindings.items()}
            operands = [*axes.operands(descs, attributes, made).values()]
            request = describe("forward", src, dst, attributes=attributes, operands=operands)
        inputs = {name: each for name, each in bindings.items() if name in request.arguments}
        super().__init__(request, engine, inputs, result)


_calls, _repeats = forgettable(Memo[SamplingCall]()), forgettable(Repeats())


def _method(arguments: Arguments) -> Arguments:
    return {name: value for name, value in arguments.items() if name not in _ARRAYS}


def _data(arguments: Arguments) -> dict[str, Any]:
    return {name: arguments[name] for name in ("diff_dst", "src") if name in arguments}


def plan_sampling(arguments: Arguments) -> tuple[SamplingCall, dict[str, Operand], Operand | None]:
    inputs = {name: as_operand(value, name) for name, value in _data(arguments).items()}
    inputs |= post_op_operands(arguments.get("operands", ()))
    method, out = _method(arguments), as_out(arguments["out"])
    forms, engine = forms_of(inputs, out), current_engine()
    key = spelling(method), forms, engine
    return _calls.get(key) or _calls.keep(key, SamplingCall(method, *forms, engine)), inputs, out


def call_sampling(arguments: Arguments) -> Any:
    key, out = spelling(_method(arguments)), arguments["out"]
    data, operands = _data(arguments), arguments.get("operands", ())
    is_listed = type(operands) in (tuple, list)
    if is_listed and (result := _repeats.run(key, out, *data.values(), *operands)) is not None:
        return result
    call, inputs, target = plan_sampling(arguments)
    result = call.run(inputs, target)
    _repeats.learn(key, call, inputs, result, out is None, data | named_operands(operands))
    return result if out is None else out
