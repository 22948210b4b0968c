"""The weights' gradient of bfloat16 data, by a dot product that takes two outputs at a step.

The batch, or else an unpadded axis, is cut in half, and the halves of src and diff_dst are copied
into the two halves of 32-bit words. Seen as words, that is `direct.py`'s problem at half the size.
"""

from __future__ import annotations

from dataclasses import replace

from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.forward import DST, SRC, resolve_data
from nbdnn.conv.gradients import direct
from nbdnn.conv.problem import Problem
from nbdnn.dispatch.offer import Offer, Skip
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.reorder_plan import reorder_cycles, reorder_steps
from nbdnn.runtime.memory import Layout
from nbdnn.runtime.program import SHARED, Engine, Ref, Schedule


def _halved(problem: Problem) -> tuple[Problem, int, tuple[int, int]]:
    """Half the problem, the axis of the cut, and where src's and diff_dst's second halves start."""
    if problem.mb % 2 == 0:
        return replace(problem, mb=problem.mb // 2), 0, (problem.mb // 2, problem.mb // 2)
    for index, axis in enumerate(problem.axes):
        if axis.dst % 2 == 0 and axis.pad == 0 and axis.pad_right <= 0:
            dst, axes = axis.dst // 2, list(problem.axes)
            axes[index] = axis._replace(src=(dst - 1) * axis.stride + axis.extent, dst=dst)
            return replace(problem, axes=tuple(axes)), 2 + index, (dst * axis.stride, dst)
    raise Skip("needs an even batch, or an even number of outputs along an axis without padding")


def _as_pair(half: MemoryDesc, apart: int, strides: tuple[int, ...]) -> MemoryDesc:
    return MemoryDesc((2, *half.shape), "bf16", (apart, *strides))


def offer(request: ConvDesc, engine: Engine) -> Offer:
    desc, dot = resolve_data(request), engine.target.dot("bf16")
    tensors = desc.src, desc.dst
    if not dot or {t.dtype for t in tensors} != {"bf16"} or desc.arithmetic.sums != "f32":
        raise Skip("needs src and diff_dst in bf16, f32 sums, and a dot product for them")
    if any(t.blocks or t.offset or 0 in t.shape for t in tensors) or desc.problem.oc == 1:
        raise Skip("needs several output channels, and data without blocks or negative strides")
    half, axis, starts = _halved(desc.problem)
    words = [MemoryDesc(shape, "f32", "axb") for shape in (half.src_shape, half.dst_shape)]
    inner = direct.offer(False, desc.replace(problem=half, src=words[0], dst=words[1]), engine, dot)
    copies = [
        (
            _as_pair(word, start * tensor.strides[axis], tensor.strides),
            _as_pair(word, 1, tuple(2 * stride for stride in word.strides)),
        )
        for tensor, word, start in zip(tensors, words, starts)
    ]

    def schedule() -> Schedule:
        assert inner.schedule
        on_words = inner.schedule()
        shared, steps, places = Layout(on_words.shared_bytes), [], {}
        for ref, (given, copy) in zip((SRC, DST), copies):
            places[ref.array] = place = Ref(SHARED, shared.reserve(copy.nbytes))
            steps += [*reorder_steps(given, copy, ref, place, engine)]
        return Schedule(steps + on_words.rebound(places), shared.nbytes)

    cycles = inner.cycles + sum(reorder_cycles(copy, given) for given, copy in copies)
    return Offer(desc.replace(weights=inner.desc.weights), cycles, schedule=schedule)
