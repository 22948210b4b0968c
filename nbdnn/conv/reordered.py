"""Convolution on a layout that no kernel reads well: reorder, run a nested one, reorder back."""

from __future__ import annotations

from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.forward import DST, SRC, resolve_data
from nbdnn.dispatch.offer import Offer, Skip
from nbdnn.dispatch.registry import nested_search
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.reorder_plan import reorder_cycles, reorder_steps
from nbdnn.runtime.memory import Layout
from nbdnn.runtime.program import SHARED, Engine, Ref, Schedule, Step


def _is_awkward(tensor: MemoryDesc) -> bool:
    if tensor.blocks:
        return [block.axis for block in tensor.blocks] != [1]
    moving = [stride for stride, size in zip(tensor.strides[1:], tensor.shape[1:]) if size > 1]
    return bool(moving) and 1 not in moving


def offer(request: ConvDesc, engine: Engine) -> Offer:
    desc = resolve_data(request)
    awkward = {role: t for role, t in (("src", desc.src), ("dst", desc.dst)) if _is_awkward(t)}
    if not awkward or 0 in (*desc.src.shape, *desc.dst.shape):
        raise Skip("has nothing to reorder")
    staged = desc.replace(**{role: tensor.with_layout("axb") for role, tensor in awkward.items()})
    nested = nested_search(staged, engine, exclude=("reordered", "reference"))

    def schedule() -> Schedule:
        shared = Layout()
        shared.reserve(nested.schedule.shared_bytes)
        before: list[Step] = []
        after: list[Step] = []
        moves = {}
        if "src" in awkward:
            moves[SRC.array] = copy = Ref(SHARED, shared.reserve(staged.src.nbytes))
            before += reorder_steps(desc.src, staged.src, SRC, copy, engine)
        if "dst" in awkward:
            moves[DST.array] = copy = Ref(SHARED, shared.reserve(staged.dst.nbytes))
            is_written = desc.direction == "forward"
            if desc.attributes.reads_dst or not is_written:
                before += reorder_steps(desc.dst, staged.dst, DST, copy, engine)
            if is_written:
                after += reorder_steps(staged.dst, desc.dst, copy, DST, engine)
        return Schedule([*before, *nested.schedule.rebound(moves), *after], shared.nbytes)

    cycles = nested.cycles + sum(map(reorder_cycles, awkward.values()))
    return Offer(nested.desc.replace(**awkward), cycles, schedule=schedule, nested=(nested,))
