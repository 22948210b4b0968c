"""Convolution past PyTorch's dispatcher, where nothing that watches ops could notice.

A custom op costs 40 µs a call, which is several times a small layer. Here each set of shapes and
strides is planned once, and a call is little more than a launch.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from nbdnn.api import jobs
from nbdnn.api.operands import setting
from nbdnn.api.options import Keywords
from nbdnn.dispatch.cache import Memo, forgettable
from nbdnn.dispatch.primitive import Primitive
from nbdnn.torch import convolution_ops
from nbdnn.torch.tensors import (
    FLOATS,
    array_maker,
    as_array,
    as_tensor,
    is_channels_last,
    is_transformed,
    pytorchs_threads,
)
from nbdnn.torch.window import Window

_PLAIN = Tensor, nn.Parameter
plans = forgettable(Memo[Any](2048))


def forms(first: Any, second: Any, third: Any = None) -> tuple[Any, ...] | None:
    """All that a plan depends on beside its settings, if these tensors can skip the dispatcher."""
    if (
        torch.compiler.is_compiling()
        or not (type(first) in _PLAIN and first.is_cpu and torch._C._has_storage(first))
        or not (type(second) in _PLAIN and second.is_cpu)
        or not (third is None or (type(third) in _PLAIN and third.is_cpu))
        or first.is_neg()  # A pending sign is resolved in a copy, which has other strides.
        or second.is_neg()
        or (third is not None and third.is_neg())
        or is_transformed()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch.autograd.profiler._is_profiler_enabled
    ):
        return None
    last = third is not None and (third.shape, third.stride(), third.dtype)
    shapes = first.shape, first.stride(), second.shape, second.stride()
    return shapes, first.dtype, second.dtype, last, setting()


def _address(tensor: Tensor) -> Any:
    """Much quicker to get than a NumPy view. Without memory, it would be a mere offset."""
    address = tensor.data_ptr()
    return address if address > 8 * tensor.storage_offset() else as_array(tensor)


def _launcher(primitive: Primitive) -> tuple[Callable[..., None], Callable[[Tensor], Any]]:
    """How to run the primitive, and how to give it a tensor."""
    program = primitive.program

    def run_on_pytorchs_threads(*buffers: Any) -> None:
        with pytorchs_threads:
            primitive.run(*buffers)

    alone = program and program.schedule.threads == 1
    return primitive.run if alone else run_on_pytorchs_threads, _address if program else as_array


class DataPlan:
    """Of the convolution or, given `src_shape`, of its gradient."""

    def __init__(
        self,
        window: Window,
        channels_last: bool,
        data: Tensor,
        weights: Tensor,
        bias: Tensor | None,
        src_shape: tuple[int, ...] | None = None,
    ) -> None:
        self.window, shape = window, src_shape or window.result_shape(data.shape, weights.shape)
        self._allocate = array_maker(shape, FLOATS[data.dtype], channels_last)
        inputs = {"src" if src_shape is None else "diff_dst": data, "weights": weights}
        inputs |= {} if bias is None else {"bias": bias}
        arrays = {name: as_array(tensor) for name, tensor in inputs.items()}
        job = jobs.DataJob(arrays, Keywords(**window.keywords), src_shape, self._allocate())
        self._run, self._buffer = _launcher(jobs.plan_data(job)[0].primitive)

    def run(self, data: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
        buffer, out = self._buffer, self._allocate()
        if bias is None:
            self._run(buffer(data), buffer(weights), out)
        else:
            self._run(buffer(data), buffer(weights), out, buffer(bias))
        return as_tensor(out)

    def __call__(self, src: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        if torch.is_grad_enabled() and (
            src.requires_grad or weights.requires_grad or (bias is not None and bias.requires_grad)
        ):
            return NbdnnConvolution.apply(src, weights, bias, self)
        return self.run(src, weights, bias)


def _weights_gradient(ctx: Any, src: Tensor, diff_dst: Tensor, weights: Tensor, found: Any) -> Any:
    if ctx.plan.window.output_padding:  # Its bias takes a call of its own.
        return convolution_ops.weights_gradient(src, diff_dst, weights.shape, *ctx.plan.window)
    if not (planned := plans.get(key := (ctx.plan, found, "weights"))):
        arrays, keywords = (as_array(src), as_array(diff_dst)), Keywords(**ctx.plan.window.keywords)
        call = jobs.plan_weights(*arrays, weights.shape, None, keywords)[0]
        planned = plans.keep(key, (*_launcher(call.primitive), *call.allocators))
    run, buffer, new_weights, new_bias = planned
    run(buffer(src), diff_weights := new_weights(), buffer(diff_dst), diff_bias := new_bias())
    return as_tensor(diff_weights), as_tensor(diff_bias)


class NbdnnConvolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, src: Tensor, weights: Tensor, bias: Any, plan: DataPlan) -> Tensor:
        ctx.save_for_backward(src, weights)
        ctx.plan = plan
        return plan.run(src, weights, bias)

    @staticmethod
    def backward(ctx: Any, diff_dst: Tensor) -> tuple[Tensor | None, ...]:
        (src, weights), needs = ctx.saved_tensors, ctx.needs_input_grad
        if torch.is_grad_enabled() or not (found := forms(diff_dst, weights, src)):
            return convolution_ops.gradients(src, weights, diff_dst, needs, ctx.plan.window)
        diff_src = diff_weights = diff_bias = None
        if needs[0]:
            if not (plan := plans.get(key := (ctx.plan, found))):
                arguments = is_channels_last(src), diff_dst, weights, None, tuple(src.shape)
                plan = plans.keep(key, DataPlan(ctx.plan.window, *arguments))
            diff_src = plan.run(diff_dst, weights)
        if needs[1] or needs[2]:
            diff_weights, diff_bias = _weights_gradient(ctx, src, diff_dst, weights, found)
        return diff_src, diff_weights, diff_bias if needs[2] else None, None
