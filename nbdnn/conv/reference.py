"""The definition of convolution, one output at a time, on any layout. Slow, and listed last."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.forward import DST, WEIGHTS, check_types, data_ref, grouped_weights, pointers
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
    epilogue: EpilogueSpec


def _digits(tensor: MemoryDesc | None, rank: int) -> list[Digits]:
    axes = [tensor.digits(axis) for axis in range(len(tensor.shape))] if tensor else []
    axes += [[]] * (rank - len(axes))
    return [Digits([Digit(*digit) for digit in reversed(axis)]) for axis in axes]


def offer(request: ConvDesc, engine: Engine) -> Offer:
    if request.algorithm == "winograd" and 0 not in (*request.src.shape, *request.dst.shape):
        raise Skip("is a direct algorithm, and winograd was asked for")
    check_types(request)
    desc = request.resolve()
    weights = grouped_weights(desc)
    return Offer(desc, math.inf, schedule=lambda: _schedule(desc, weights, engine))


def _schedule(desc: ConvDesc, weights: MemoryDesc, engine: Engine) -> Schedule:
    problem = desc.problem
    if 0 in problem.dst_shape:
        return Schedule()
    d, h, w = (*problem.axes, TRIVIAL_AXIS, TRIVIAL_AXIS)[:3]
    plan = ReferencePlan(
        ic=problem.ic // problem.groups,
        oc=problem.oc // problem.groups,
        channels=problem.oc,
        d=d,
        h=h,
        w=w,
        src=_digits(desc.src, 5),
        weights=_digits(weights, 6),
        dst=_digits(desc.dst, 5),
        bias=_digits(desc.bias, 1),
        values=desc.attributes.values,
    )
    spec = ReferenceSpec(desc.attributes.epilogue(desc.dst.numpy_dtype, desc.bias is not None))
    threads = engine.threads_for(problem.operations())
    refs = pointers(desc, data_ref(WEIGHTS, weights))
    step = Step(Call(spec, plan), problem.mb * problem.oc, threads, 0, refs)
    return Schedule([step, *zero_padding_steps(desc.dst, DST, engine)])
