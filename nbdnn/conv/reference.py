"""The definition of convolution, one output at a time, on any layout. Slow, and listed last."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.forward import (
    BIAS,
    DST,
    SRC,
    WEIGHTS,
    ZERO_POINTS,
    check_no_attributes,
    epilogue_of,
    forward_schedule,
    grouped_weights,
)
from nbdnn.conv.problem import PADDING_MODES, Direction
from nbdnn.dispatch.offer import Offer, Skip
from nbdnn.eltwise.chain import EpilogueSpec
from nbdnn.layouts.dtypes import is_float, numpy_type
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
    zero_step: int  # from channel to channel of src's zero point
    padding_mode: int


@dataclass(frozen=True)
class ReferenceSpec(Spec):
    factory = "nbdnn.conv.reference_kernel:reference_kernel"
    scalar = True
    direction: Direction
    types: tuple[np.dtype, ...]  # of the kernel's pointers
    sums: np.dtype
    epilogue: EpilogueSpec | None
    zero_points: tuple[int, ...]  # their slots in the table, or 0


def _digits(tensor: MemoryDesc | None, rank: int) -> list[Digits]:
    axes = [tensor.digits(axis) for axis in range(len(tensor.shape))] if tensor else []
    axes += [[]] * (rank - len(axes))
    return [Digits([Digit(*digit) for digit in reversed(axis)]) for axis in axes]


def offer(request: ConvDesc, engine: Engine) -> Offer:
    if request.algorithm == "winograd" and 0 not in (*request.src.shape, *request.dst.shape):
        raise Skip("is a direct algorithm, and winograd was asked for")
    if request.direction == "backward_weights":
        check_no_attributes(request)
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
    bias, zero = _digits(desc.bias, 1), desc.arguments.get("src_zero_point")
    return ReferencePlan(
        ic,
        oc,
        problem.groups * oc,
        terms,
        d,
        h,
        w,
        src,
        kernel,
        dst,
        bias,
        bool(zero and zero.shape != (1,)),
        PADDING_MODES.index(problem.padding_mode),
    )


def _schedule(desc: ConvDesc, weights: MemoryDesc, engine: Engine) -> Schedule:
    plan, tensors = _plan(desc, weights), list(desc.arguments.values())
    tensors[WEIGHTS.array], for_weights = weights, desc.direction == "backward_weights"
    if not for_weights and 0 in tensors[DST.array].shape:
        return Schedule()
    types = tuple(tensor.numpy_dtype for tensor in tensors[: 3 + for_weights])
    sums = numpy_type("f64" if is_float(desc.arithmetic.sums) else "s64")
    threads = engine.threads_for(desc.problem.operations())
    refs = [tensor.first_element(ref) for tensor, ref in zip(tensors, (SRC, WEIGHTS, DST, BIAS))]
    if for_weights:
        call = Call(ReferenceSpec(desc.direction, types, sums, None, (0, 0)), plan)
        step = Step(call, plan.channels * plan.ic, threads, 0, refs)
        return Schedule([step, *zero_padding_steps(weights, WEIGHTS, engine)])
    epilogue = epilogue_of(desc).spec
    slots = tuple((epilogue.slots + i) * (name in desc.refs) for i, name in enumerate(ZERO_POINTS))
    call = Call(ReferenceSpec(desc.direction, types, sums, epilogue, slots), plan)
    step = Step(
        call,
        plan.channels * desc.problem.mb,
        threads,
        0,
        [desc.refs.get(name, SRC) for name in ZERO_POINTS],
    )
    return forward_schedule(desc, engine, step, refs[WEIGHTS.array], Schedule())
