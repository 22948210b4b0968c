"""A job as a primitive: its descriptor, its implementation, random tensors, and a checked run."""

from __future__ import annotations

import functools
import time

import numpy as np

import nbdnn
from nbdnn import ConvDesc, MemoryDesc, PrimitiveDesc, UnimplementedError
from nbdnn.cli.attributes import Quantity
from nbdnn.cli.check import check_outputs
from nbdnn.cli.operands import padding_pair
from nbdnn.cli.settings import Job
from nbdnn.cli.trial import Trial
from nbdnn.dispatch.registry import search
from nbdnn.eltwise.quantisers import QUANTISERS
from nbdnn.layouts.dtypes import is_float
from nbdnn.runtime.program import current_engine
from nbdnn.tools.samples import random_array

_INTEGER_SPREAD = 2  # Small, so that sums without scales seldom saturate a byte.


def choose(job: Job) -> PrimitiveDesc:
    """The best implementation that the job allows, or an UnimplementedError that says why not."""
    try:
        found = search(describe(job), current_engine())
        accepted = dict.fromkeys((found.best, *found.accepted))
    except (ValueError, TypeError) as error:  # Lists combine into requests that make no sense.
        raise UnimplementedError(str(error)) from None
    wanted, unwanted = job.value("impl") or [""], job.value("skip-impl")
    for pd in accepted:
        named = pd.full_name.__contains__
        if any(map(named, wanted)) and not any(map(named, unwanted)):
            return pd
    names = ", ".join(pd.full_name for pd in accepted)
    raise UnimplementedError(f"--impl and --skip-impl leave none of {names}")


def describe(job: Job) -> ConvDesc:
    values = {name: job.value(name) for name in job.settings}  # Each may name what nbdnn lacks.
    problem, (direction, implies_bias) = job.layer.problem, job.value("dir")
    src_type, weights_type, dst_type = job.value("dt")
    post_ops, operands = job.value("attr-post-ops")
    scales, zero_points = values.get("attr-scales", {}), values.get("attr-zero-points", {})
    if direction != "forward" and (post_ops or scales or zero_points):
        raise UnimplementedError("gradients take no post-ops, scales or zero points")
    weights_shape, grouped = problem.weights_shape, job.layer.has_groups or problem.groups > 1
    if grouped:
        weights_shape = (problem.groups, problem.oc // problem.groups, *weights_shape[1:])
    bias_type = job.value("bia-dt") or implies_bias * ("f64" if src_type == "f64" else "f32")
    has_bias = bias_type and direction != "backward_data"

    def masks(quantities: dict[str, Quantity]) -> dict[str, int]:
        per_channel = {"src": 2, "weights": 3 if grouped else 1, "dst": 2}
        return {role: per_channel[role] * each.per_channel for role, each in quantities.items()}

    def masked(mask: int) -> list[int]:
        return [size if mask >> axis & 1 else 1 for axis, size in enumerate(problem.dst_shape)]

    left, right = zip(*map(padding_pair, problem.axes))
    return ConvDesc(
        direction,
        MemoryDesc(problem.src_shape, src_type, job.value("stag")),
        MemoryDesc(weights_shape, weights_type, job.value("wtag")),
        MemoryDesc(problem.dst_shape, dst_type, job.value("dtag")),
        MemoryDesc((problem.oc,), bias_type, "a") if has_bias else None,
        stride=[axis.stride for axis in problem.axes],
        dilation=[axis.dilation for axis in problem.axes],
        padding_l=left,
        padding_r=right,
        attributes=nbdnn.Attributes(
            post_ops,
            scales=masks(scales),
            zero_points=masks(zero_points),
            fpmath=job.value("attr-fpmath"),
        ),
        operands=[MemoryDesc(masked(mask), dtype, tag) for dtype, mask, tag in operands],
        algorithm=job.value("alg"),
    )


def primitive_trial(job: Job, pd: PrimitiveDesc) -> Trial:
    """The first call compiles, and reorders the tensors into the layouts that `pd` chose."""
    desc = describe(job)  # Open weights may have another type in `pd`.
    given = {role: _values(job, desc, role) for role in desc.arguments}
    try:
        desc.check_values(given)
    except ValueError as error:
        raise UnimplementedError(str(error)) from None
    start = time.perf_counter()
    tensors = {role: nbdnn.reorder(given[role], each) for role, each in pd.desc.arguments.items()}
    run = functools.partial(pd.create().run, *(tensor.buffer for tensor in tensors.values()))
    run()
    elapsed = time.perf_counter() - start
    outputs = {role: np.asarray(tensors[role]) for role in desc.outputs}
    check_outputs(job.layer.problem, given, outputs, desc.attributes.post_ops)
    return Trial(run, pd.full_name, elapsed)


def _values(job: Job, desc: ConvDesc, role: str) -> np.ndarray:
    """A plain array. Floats keep the result about as large as 1."""
    shape, dtype = desc.arguments[role].shape, desc.arguments[role].dtype
    wide = "f64" if dtype == "f64" else "f32"
    values = random_array(shape, wide, seed=[*desc.arguments].index(role))
    if quantiser := QUANTISERS.get(role):
        option = "attr-scales" if quantiser.is_scale else "attr-zero-points"
        per_channel, value = job.value(option)[quantiser.role]
        steps = per_channel * (np.arange(values.size) % 3)
        values[...] = value * 2.0**-steps if quantiser.is_scale else value + steps
    elif role in desc.outputs and not desc.attributes.reads_dst:
        values[...] = np.nan  # So that what is left unwritten shows.
    elif not is_float(dtype):
        values *= _INTEGER_SPREAD
    else:
        if role == desc.problem.gemm(desc.direction).b and not dtype.startswith("f4"):
            values *= max(1, desc.problem.gemm(desc.direction).k) ** -0.5
        if desc.attributes.fpmath != "strict":  # Then narrowing loses nothing, and the check holds.
            values = np.asarray(nbdnn.reorder(values, dtype="bf16"))
    return np.asarray(nbdnn.reorder(values, dtype=dtype))
