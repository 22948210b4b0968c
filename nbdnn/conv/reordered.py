"""Convolution on a layout that no kernel reads well: reorder, run a nested one, reorder back."""

from __future__ import annotations

from math import prod

from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.forward import resolve_data
from nbdnn.conv.nesting import CONVERTERS, inner_search, nested_steps
from nbdnn.dispatch.offer import Offer, Skip
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.reorder_plan import reorder_cycles, reorder_steps
from nbdnn.runtime.memory import Layout
from nbdnn.runtime.program import SHARED, Engine, Ref, Schedule, Step

# Planes this small fill too few vectors along width to repay a group's upkeep.
_MANY_GROUPS, _SMALL_PLANE = 16, 256
_FEW_OUTPUTS, _MANY_TAPS = 8, 16
_CYCLES_PER_ELEMENT = 1.1


def _is_awkward(tensor: MemoryDesc) -> bool:
    if tensor.blocks:
        return [block.axis for block in tensor.blocks] != [1]
    moving = [stride for stride, size in zip(tensor.strides[1:], tensor.shape[1:]) if size > 1]
    return bool(moving) and 1 not in moving


def _is_planar(tensor: MemoryDesc) -> bool:
    return not tensor.blocks and tensor.shape[1] > 1 and tensor.strides[1] != 1


def readable(tensor: MemoryDesc) -> MemoryDesc:
    """The tensor if kernels read its layout well, and otherwise one that is channels-last."""
    return tensor.with_layout("axb") if _is_awkward(tensor) else tensor


def _copy_cycles(tensor: MemoryDesc) -> float:
    """With no contiguous axis, elements move one by one."""
    if tensor.blocks or not _is_awkward(tensor):
        return reorder_cycles(tensor, tensor.with_layout("axb"))
    return _CYCLES_PER_ELEMENT * prod(tensor.shape)


def offer(request: ConvDesc, engine: Engine) -> Offer:
    desc = resolve_data(request)
    tensors, problem = {"src": desc.src, "dst": desc.dst}, desc.problem
    if desc.direction == "backward_data":  # Each phase would make copies of its own.
        wants_channels = any(axis.stride > 1 for axis in problem.axes)
    else:
        wants_channels = problem.groups >= _MANY_GROUPS and prod(desc.dst.shape[2:]) <= _SMALL_PLANE
    awkward = {
        role: t
        for role, t in tensors.items()
        if _is_awkward(t) or (wants_channels and _is_planar(t))
    }
    # With few output channels, the direct kernel fills its lanes only from channels-last src.
    folds = (
        problem.oc <= _FEW_OUTPUTS < problem.ic and prod(problem.weights_shape[2:]) >= _MANY_TAPS
    )
    if desc.direction == "forward" and folds and _is_planar(desc.src):
        awkward["src"] = desc.src
    if not awkward or 0 in (*desc.src.shape, *desc.dst.shape):
        raise Skip("has nothing to reorder")
    staged = desc.replace(**{role: tensor.with_layout("axb") for role, tensor in awkward.items()})
    nested = inner_search(staged, engine, "reordered", *CONVERTERS)

    def schedule() -> Schedule:
        shared, places = Layout(nested.schedule.shared_bytes), {}
        before: list[Step] = []
        after: list[Step] = []
        for role, ref in desc.refs.items():
            if (given := desc.arguments[role]) is not (copy := staged.arguments[role]):
                places[role] = place = Ref(SHARED, shared.reserve(copy.nbytes))
                if role not in desc.outputs or desc.attributes.reads_dst:
                    before += reorder_steps(given, copy, ref, place, engine)
                if role in desc.outputs:
                    after += reorder_steps(copy, given, place, ref, engine)
        return Schedule([*before, *nested_steps(desc, nested, places), *after], shared.nbytes)

    cycles = nested.cycles + sum(map(_copy_cycles, awkward.values()))
    return Offer(nested.desc.replace(**awkward), cycles, schedule=schedule, nested=(nested,))
