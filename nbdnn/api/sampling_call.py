"""One call of pooling, upsampling or a gradient of them, planned from the forms of its arrays."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from nbdnn.api.call import DataAxes
from nbdnn.api.extras import post_op_operands
from nbdnn.api.operands import (
    Binding,
    Form,
    Operand,
    Result,
    as_operand,
    as_out,
    form_of,
    memory_order,
)
from nbdnn.api.options import Keywords, Options, parse_options, same_padding
from nbdnn.conv.geometry import per_axis
from nbdnn.dispatch.cache import forgettable
from nbdnn.dispatch.primitive import Primitive
from nbdnn.dispatch.registry import search
from nbdnn.eltwise.attributes import check_operand_count
from nbdnn.eltwise.post_ops import Prelu
from nbdnn.layouts.dtypes import is_float
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.pool.desc import RANKS, PoolDesc, SamplingDesc, UpsampleDesc
from nbdnn.runtime.lazy import lazy
from nbdnn.runtime.program import Engine, current_engine


class Window(NamedTuple):
    algorithm: Any
    kernel: Any
    stride: Any
    padding: Any
    dilation: Any
    ceil_mode: Any


class Resizing(NamedTuple):
    algorithm: Any
    size: Any
    scale_factor: Any
    align_corners: Any


def _spatial_rank(method: Window | Resizing, shape: tuple[int, ...]) -> int:
    """A sequence has an entry for each axis. With one number for all, src must be batched."""
    spelled = method[1] if method[1] is not None else method[2]
    counted = isinstance(spelled, tuple | list) or getattr(spelled, "ndim", None)
    named = RANKS.get(method.algorithm) if isinstance(method.algorithm, str) else None
    rank = named or (len(spelled) if counted else len(shape) - 2)
    if not 1 <= rank <= 3 or len(shape) - rank not in (1, 2):
        name = method._fields[1 if spelled is method[1] else 2]
        raise ValueError(
            f"src has shape {shape} and {name} is {spelled!r}; expected a batch axis, channels and "
            f"1 to 3 spatial axes. The batch axis may be absent if {name} is given for each axis"
        )
    return rank


def _window_keywords(method: Window, options: Options, sizes: tuple[int, ...]) -> dict[str, Any]:
    kernel, rank = method.kernel, len(sizes)
    if isinstance(kernel, str):
        if kernel != "global":
            raise ValueError(f"kernel is {kernel!r}; expected integers, or 'global'")
        if 0 in sizes:
            raise ValueError(f"src has spatial size {sizes}; expected something to pool")
        kernel = sizes
    kernel = per_axis(kernel, rank, "kernel", 1)
    stride = per_axis(kernel if method.stride is None else method.stride, rank, "stride", 1)
    padding = options.padding
    if isinstance(padding, str):
        padding = tuple(map(same_padding, sizes, kernel, stride, options.dilation))
    window = {"kernel": kernel, "stride": stride, "dilation": options.dilation}
    return window | dict(zip(("padding_l", "padding_r"), zip(*padding)))


def _describer(
    method: Window | Resizing, options: Options, sizes: tuple[int, ...]
) -> Callable[..., SamplingDesc]:
    """The descriptor's constructor, with only the direction and the tensors left to give."""
    kind: Any = UpsampleDesc
    fixed = dict(zip(method._fields[1:], method[1:]))
    if isinstance(method, Window):
        kind, fixed = PoolDesc, {"ceil_mode": method.ceil_mode}
        fixed |= _window_keywords(method, options, sizes)
    return lambda direction, *tensors, **more: kind(
        direction, method.algorithm, *tensors, **fixed, **more
    )


class SamplingCall:
    """With a "diff_dst" among the `inputs`, of the gradient; `src_shape` may then stand for src."""

    def __init__(
        self,
        method: Window | Resizing,
        keywords: Keywords,
        inputs: tuple[tuple[str, Form], ...],
        src_shape: tuple[int, ...] | None,
        out: Form | None,
        engine: Engine,
    ) -> None:
        bindings = {name: Binding(form) for name, form in inputs}
        gradient, given = bindings.get("diff_dst"), bindings.get("src")
        src = given.desc if given else MemoryDesc(src_shape or (), "f32", "any")
        if isinstance(method, Window):
            keywords = keywords._replace(padding=method.padding, dilation=method.dilation)
        options = parse_options((1,) * (2 + _spatial_rank(method, src.shape)), keywords)
        axes = DataAxes(src.shape, options, "src")
        src = axes.logical(src)
        describe = _describer(method, options, src.shape[2:])
        dst = describe("forward", MemoryDesc(src.shape, "f32", "abx")).arguments["dst"]
        as_tensor = isinstance(inputs[0][1], MemoryDesc)
        if gradient:
            if gradient.desc.shape != (expected := axes.users(dst).shape):
                raise ValueError(
                    f"diff_dst has shape {gradient.desc.shape}; expected {expected}, which is what "
                    f"a src of shape {axes.users(src).shape} gives"
                )
            diff_dst = axes.logical(gradient.desc)
            dtype = diff_dst.dtype if is_float(diff_dst.dtype) else "f64"
            made = MemoryDesc(src.shape, dtype, memory_order(src if given else diff_dst))
            self.result = Result(axes.users(made), out, as_tensor)
            data = {"data": src} if given else {}
            request = describe("backward", axes.logical(self.result.desc), diff_dst, **data)
        else:
            made = MemoryDesc(dst.shape, options.dtype or src.dtype, memory_order(src))
            self.result = Result(axes.users(made), out, as_tensor)
            attributes, dst = options.attributes, axes.logical(self.result.desc)
            check_operand_count(attributes, len(bindings) - 1)
            users = enumerate(zip([*bindings.values()][1:], attributes.operand_users))
            operands = [
                axes.operand(f"operands[{index}]", each.desc, made, isinstance(user, Prelu))
                for index, (each, user) in users
            ]
            request = describe("forward", src, dst, attributes=attributes, operands=operands)
        self.inputs = {name: each for name, each in bindings.items() if name in request.arguments}
        self.search = search(request, engine)

    @lazy
    def primitive(self) -> Primitive:
        return self.search.best.create()

    def run(self, inputs: dict[str, Operand], out: Any) -> Any:
        result = self.result.prepare(None if out is None else as_out(out))
        buffers = [binding.buffer(inputs[name]) for name, binding in self.inputs.items()]
        self.result.compute(self.primitive, buffers, result, out is None)
        return result if out is None else out


@forgettable
@lru_cache(maxsize=256)
def _remembered(spelling: str, *arguments: Any) -> SamplingCall:
    """As keys, 2 and 2.0 are the same, though only one is a size; their `spelling` differs."""
    return SamplingCall(*arguments)


def plan_sampling(
    method: Window | Resizing,
    keywords: Keywords,
    given: dict[str, Any],
    operands: Any = (),
    src_shape: tuple[int, ...] | None = None,
    out: Any = None,
) -> tuple[SamplingCall, dict[str, Operand]]:
    inputs = {name: as_operand(value, name) for name, value in given.items()}
    inputs |= post_op_operands(operands)
    forms = tuple(zip(inputs, map(form_of, inputs.values())))
    rest = forms, src_shape, None if out is None else form_of(as_out(out)), current_engine()
    method = type(method)(*(tuple(each) if type(each) is list else each for each in method))
    if not isinstance(keywords.post_ops, tuple | str) and hasattr(keywords.post_ops, "__iter__"):
        keywords = keywords._replace(post_ops=tuple(keywords.post_ops))
    try:
        hash((method, keywords))
    except TypeError:
        return SamplingCall(method, keywords, *rest), inputs
    return _remembered(repr(method[1:]), method, keywords, *rest), inputs
