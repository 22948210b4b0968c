"""Backward-data, and so deconvolution, as forward convolutions found by a nested search.

    diff_src[n, g·IC + b, i] = Σ over a, and p(o, k) = i: diff_dst[n, g·OC + a, o] · wei[g, a, b, k]

The inputs at one remainder of the stride, a phase, are reached by evenly spaced taps only. So each
phase is a stride-1 convolution of diff_dst with those taps flipped and oc and ic exchanged, which
multiplies no inserted zeros. All of that is done to descriptors; no data moves but in packing.
On channels-first data with a stride along w no phase has contiguous rows, which costs a scatter.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import NamedTuple

from nbdnn.conv import constant
from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.forward import DST, WEIGHTS, check_elements, grouped_weights, resolve_data
from nbdnn.conv.problem import Problem
from nbdnn.dispatch.offer import Offer, Skip
from nbdnn.dispatch.primitive import PrimitiveDesc
from nbdnn.dispatch.registry import nested_search
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.moves import MOST_FIELDS
from nbdnn.layouts.reorder_plan import reorder_cycles, reorder_steps, zeroing_steps
from nbdnn.layouts.tags import Tag
from nbdnn.layouts.window import Axis, ceil_div
from nbdnn.runtime.memory import Layout
from nbdnn.runtime.program import SHARED, Engine, Ref, Schedule, Step

_MOST_PHASES = 4096  # Each takes a search and a plan.
_LEAST_ROW = 16


class Phase(NamedTuple):
    inputs: slice
    taps: slice
    forward: Axis


def phases(axis: Axis) -> list[Phase]:
    """One with no taps gets the first, at a padding that keeps it out of range."""
    first_taps = {
        (tap * axis.dilation - axis.pad) % axis.stride: tap
        for tap in range(min(axis.kernel, axis.dense_stride))
    }
    found = []
    for first in range(min(axis.stride, axis.src)):
        inputs, size = slice(first, None, axis.stride), ceil_div(axis.src - first, axis.stride)
        if (tap := first_taps.get(first)) is None:
            found.append(Phase(inputs, slice(1), Axis(axis.dst, size, pad=size)))
            continue
        taps = ceil_div(axis.kernel - tap, axis.dense_stride)
        shift = (first + axis.pad - tap * axis.dilation) // axis.stride
        dilation = axis.phases if taps > 1 else 1
        forward = Axis(axis.dst, size, taps, 1, dilation, (taps - 1) * dilation - shift)
        found.append(Phase(inputs, slice(tap, None, axis.dense_stride), forward))
    return found


class Packing(NamedTuple):
    taps: MemoryDesc
    packed: MemoryDesc
    offset_bytes: int


@dataclass(frozen=True)
class PackedPhases:
    """The appendix of prepared weights: each phase's taps, as its implementation wants them."""

    packings: tuple[Packing, ...]
    stop: int

    def __str__(self) -> str:
        return "phases"

    def steps(self, buffer: Ref, engine: Engine) -> Sequence[Step]:
        return [
            step
            for taps, packed, offset in self.packings
            for step in reorder_steps(taps, packed, buffer, buffer.moved(offset), engine)
        ]


def _forward_requests(desc: ConvDesc) -> list[ConvDesc]:
    problem, weights = desc.problem, grouped_weights(desc).with_appendix(None)
    exchanged = weights.permute((0, 2, 1, *range(3, len(weights.shape))))
    requests = []
    for combination in product(*map(phases, problem.axes)):
        taps, inputs, operands = exchanged, desc.src, desc.operands
        for axis, phase in enumerate(combination):
            taps, inputs = taps.sliced(3 + axis, phase.taps), inputs.sliced(2 + axis, phase.inputs)
            operands = tuple(
                (
                    name,
                    each.sliced(2 + axis, phase.inputs)
                    if len(each.shape) > 1 and each.shape[2 + axis] > 1
                    else each,
                )
                for name, each in operands
            )
        axes = tuple(phase.forward for phase in combination)
        forward = Problem(problem.mb, problem.groups, problem.oc, problem.ic, axes)
        requests.append(
            desc.replace(
                direction="forward",
                problem=forward,
                src=desc.dst,
                weights=taps,
                dst=inputs,
                flip=True,
                operands=operands,
            )
        )
    return requests


def _nested(request: ConvDesc, engine: Engine, prepared: bool) -> PrimitiveDesc:
    axes = request.problem.axes
    if any(axis.misses_src for axis in axes):
        return PrimitiveDesc(
            "constant", constant.offer(request.replace(algorithm="auto"), engine), engine
        )
    if prepared:
        request = request.replace(weights=request.weights.with_layout("any"))
    if all(axis.kernel == 1 for axis in axes):  # Winograd has nothing to save here.
        request = request.replace(algorithm="direct")
    return nested_search(request, engine, exclude=("reference",))


def _check(desc: ConvDesc) -> None:
    axes = desc.problem.axes
    check_elements(desc)
    if any(
        block.axis - len(t.shape) >= -len(axes)
        for t in (
            desc.src,
            desc.weights,
            *(each for _, each in desc.operands if len(each.shape) > 1),
        )
        for block in t.blocks
    ):
        raise Skip("needs spatial axes that are not blocked")
    if (count := prod(min(axis.stride, axis.src) for axis in axes)) > _MOST_PHASES:
        raise Skip(f"needs at most {_MOST_PHASES} phases of the stride, got {count}")
    if desc.algorithm == "winograd" and all(axis.kernel <= axis.dense_stride for axis in axes):
        raise Skip("has one tap in each phase, and winograd was asked for")


def _has_scattered_taps(desc: ConvDesc) -> bool:
    """Whether each phase would have to pick its weights one by one from among the others'."""
    weights, axes = grouped_weights(desc), desc.problem.axes
    # One tap of a few is quick to pick out by a shuffle.
    is_far = weights.strides[2] > MOST_FIELDS
    skips_taps = any(1 < axis.dense_stride < axis.kernel + is_far for axis in axes)
    return (
        skips_taps
        and not weights.blocks
        and weights.strides[2] != 1
        and weights.shape[2] >= _LEAST_ROW
    )


def _with_taps_outermost(desc: ConvDesc, engine: Engine) -> Offer:
    """One transposing pass over all the weights leaves each phase only whole rows to copy."""
    rank, taps = len(desc.weights.shape), len(desc.problem.axes)
    copy = desc.weights.with_layout(Tag((*range(rank - taps, rank), *range(rank - taps))))
    inner = offer(desc.replace(weights=copy), engine)

    def schedule() -> Schedule:
        assert inner.schedule
        phases = inner.schedule()
        shared = Layout(phases.shared_bytes)
        place = Ref(SHARED, shared.reserve(copy.nbytes))
        steps = reorder_steps(desc.weights, copy, WEIGHTS, place, engine)
        return Schedule([*steps, *phases.rebound({WEIGHTS.array: place})], shared.nbytes)

    return Offer(desc, inner.cycles + reorder_cycles(copy), schedule=schedule, nested=inner.nested)


def _starts_from_zeros(desc: ConvDesc, nested: Sequence[PrimitiveDesc]) -> bool:
    """Whether one pass over all of diff_src is quicker than the phases that no tap reaches."""
    empty = sum(pd.name == "constant" for pd in nested)
    scattered = desc.src.strides[1] != 1 or desc.src.shape[1] < _LEAST_ROW
    is_plain = len(desc.arguments) == 3 and not desc.attributes.post_ops
    return is_plain and empty > 0 and (scattered or 2 * empty >= len(nested))


def offer(request: ConvDesc, engine: Engine) -> Offer:
    desc = resolve_data(request).resolve()
    _check(desc)
    prepared = request.weights.is_any or isinstance(request.weights.appendix, PackedPhases)
    if not prepared and _has_scattered_taps(desc):
        return _with_taps_outermost(desc, engine)
    forwards = _forward_requests(desc)
    nested = [_nested(forward, engine, prepared) for forward in forwards]
    offsets = [0] * len(nested)
    if prepared:
        plain, buffer, packings = desc.weights.with_appendix(None), Layout(), []
        buffer.reserve(plain.nbytes)
        for index, (forward, pd) in enumerate(zip(forwards, nested)):
            if not any(axis.misses_src for axis in forward.problem.axes):
                offsets[index] = buffer.reserve(pd.weights.nbytes)
                packings.append(Packing(forward.weights, pd.weights, offsets[index]))
        appendix = PackedPhases(tuple(packings), buffer.nbytes // plain.numpy_dtype.itemsize)
        if request.weights.is_any:
            desc = desc.replace(weights=plain.with_appendix(appendix))
        elif request.weights.appendix != appendix:  # Packed for another problem.
            nested, offsets = [_nested(each, engine, False) for each in forwards], [0] * len(nested)

    parts, zeroes = [*zip(nested, offsets)], _starts_from_zeros(desc, nested)
    if zeroes:
        parts = [(pd, offset) for pd, offset in parts if pd.name != "constant"]

    def schedule() -> Schedule:
        steps = zeroing_steps(desc.src, DST, engine) if zeroes else []
        for pd, offset in parts:
            steps += pd.schedule.rebound({WEIGHTS.array: WEIGHTS.moved(offset)})
        return Schedule(steps, max((pd.schedule.shared_bytes for pd, _ in parts), default=0))

    cycles = sum(pd.cycles for pd, _ in parts) + zeroes * reorder_cycles(desc.src) / 2
    return Offer(desc, cycles, schedule=schedule, nested=tuple(nested))
