"""The definition of convolution, one output at a time, on any layout. Slow, and listed last."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.forward import (
    BIAS,
    DST,
    SRC,
    WEIGHTS,
    check_types,
    data_ref,
    grouped_weights,
)
from nbdnn.conv.problem import Direction
from nbdnn.dispatch.offer import Offer, Skip
from nbdnn.eltwise.attributes import EpilogueSpec
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.reorder_plan import zero_padding_steps
from nbdnn.layouts.window import TRIVIAL_AXIS, Axis
from nbdnn.runtime.program import Engine, Schedule, Step
from nbdnn.runtime.spec import Call, Spec


class Digit(NamedTuple):
    place: int
    stride: int


class Digits(NamedTuple):
    """One axis of a layout, most significant digit first."""

    digits: list[Digit]


class ReferencePlan(NamedTuple):
    ic: int
    oc: int
    channels: int
    terms: int  # for each tap
    d: Axis
    h: Axis
    w: Axis
    src: list[Digits]
    weights: list[Digits]
    dst: list[Digits]
    bias: list[Digits]
    values: list[float]


@dataclass(frozen=True)
class ReferenceSpec(Spec):
    factory = "nbdnn.conv.reference_kernel:reference_kernel"
    scalar = True
    direction: Direction
    epilogue: EpilogueSpec


def _digits(tensor: MemoryDesc | None, rank: int) -> list[Digits]:
    axes = [tensor.digits(axis) for axis in range(len(tensor.shape))] if tensor else []
    axes += [[]] * (rank - len(axes))
    return [Digits([Digit(*digit) for digit in reversed(axis)]) for axis in axes]


def offer(request: ConvDesc, engine: Engine) -> Offer:
    if request.algorithm == "winograd" and 0 not in (*request.src.shape, *request.dst.shape):
        raise Skip("is a direct algorithm, and winograd was asked for")
    if request.direction == "backward_weights" and request.attributes.post_ops:
        raise Skip(f"takes no post-ops, got {request.attributes}")
    check_types(request)
    desc = request.resolve()
    weights = grouped_weights(desc)
    return Offer(desc, math.inf, schedule=lambda: _schedule(desc, weights, engine))


def _plan(desc: ConvDesc, weights: MemoryDesc) -> ReferencePlan:
    """Every direction, with its tensors' roles exchanged so that it reads as forward."""
    problem, axes = desc.problem, desc.problem.axes
    ic, oc = problem.ic // problem.groups, problem.oc // problem.groups
    src, kernel, dst = _digits(desc.src, 5), _digits(weights, 6), _digits(desc.dst, 5)
    terms = ic
    if desc.direction == "backward_data":
        axes = tuple(axis._replace(src=axis.dst, dst=axis.src) for axis in axes)
        ic, oc, terms, src, dst = oc, ic, oc, dst, src
        kernel[1:3] = kernel[2], kernel[1]
    elif desc.direction == "backward_weights":
        # The batch is summed over, and diff_dst slides over src as a kernel would.
        axes = tuple(Axis(a.src, a.kernel, a.dst, a.dilation, a.stride, a.pad) for a in axes)
        src[:2] = src[1], src[0]
        terms, kernel, dst = problem.mb, [Digits([]), dst[1], dst[0], *dst[2:]], kernel
    d, h, w = (*axes, TRIVIAL_AXIS, TRIVIAL_AXIS)[:3]
    bias, values = _digits(desc.bias, 1), desc.attributes.values
    return ReferencePlan(
        ic, oc, problem.groups * oc, terms, d, h, w, src, kernel, dst, bias, values
    )


def _schedule(desc: ConvDesc, weights: MemoryDesc, engine: Engine) -> Schedule:
    plan, tensors = _plan(desc, weights), list(desc.arguments.values())
    for_weights = desc.direction == "backward_weights"
    written, place = (weights, WEIGHTS) if for_weights else (tensors[DST.array], DST)
    if 0 in written.shape:
        return Schedule()
    tensors[WEIGHTS.array] = weights
    refs = list(map(data_ref, (SRC, WEIGHTS, DST, BIAS), tensors))
    spec = ReferenceSpec(
        desc.direction, desc.attributes.epilogue(written.numpy_dtype, bool(desc.bias))
    )
    items = plan.channels * (plan.ic if for_weights else desc.problem.mb)
    step = Step(Call(spec, plan), items, engine.threads_for(desc.problem.operations()), 0, refs)
    return Schedule([step, *zero_padding_steps(written, place, engine)])
