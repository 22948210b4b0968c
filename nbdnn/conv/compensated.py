"""Integer convolution with a zero point, or of a sign that the target's dot product lacks.

    Σ (src − zero) · wei  =  Σ src · wei  −  Σ zero · wei

That holds at the borders too once the padding is written out as `zero`, or as its mode says. The
last sum is itself a convolution, of one window of zeros, and the epilogue takes it off. To change
src's sign, it and its zero point are both moved by 128 first.
"""

from __future__ import annotations

from dataclasses import replace

from nbdnn.conv import borders
from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.forward import resolve_data
from nbdnn.conv.nesting import CONVERTERS, inner_search, nested_steps
from nbdnn.conv.words import dot_for, layout_for_words
from nbdnn.dispatch.offer import Offer, Skip
from nbdnn.eltwise.attributes import Attributes
from nbdnn.eltwise.chain import Link
from nbdnn.eltwise.mapping import Map
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.reorder_plan import reorder_cycles, reorder_steps
from nbdnn.layouts.window import Axis
from nbdnn.runtime.memory import Layout
from nbdnn.runtime.program import SHARED, Engine, Ref, Schedule

_ZERO_POINT = "src_zero_point"


def _check(desc: ConvDesc) -> None:
    if desc.arithmetic.sums != "s32" or desc.src.dtype not in ("s8", "u8"):
        raise Skip("needs 8-bit integers")
    if "weights_zero_point" in desc.arguments:
        raise Skip("takes no zero point of the weights")
    if 0 in (*desc.src.shape, *desc.dst.shape) or any(block.axis != 1 for block in desc.src.blocks):
        raise Skip("needs elements, and a src that is blocked by channel at most")


def _window_of_zeros(main: ConvDesc, zero: MemoryDesc, sums: MemoryDesc) -> ConvDesc:
    axes = tuple(Axis(axis.kernel, 1, axis.kernel) for axis in main.problem.axes)
    problem = replace(main.problem, mb=1, axes=axes)
    return main.replace(
        problem=problem,
        src=zero.broadcast_to(problem.src_shape),
        dst=sums.along(1, len(zero.shape)),
        bias=None,
        attributes=Attributes(),
        operands=(),
        arithmetic=main.arithmetic._replace(epilogue="s64"),
    )


def offer(request: ConvDesc, engine: Engine) -> Offer:
    desc = resolve_data(request)
    _check(desc)
    problem, src, rank = desc.problem, desc.src, len(desc.src.shape)
    dot = next(
        filter(None, (dot_for(desc, each, engine.target) for each in (src.dtype, "u8", "s8"))), None
    )
    stored = dot.src if dot else src.dtype
    shift = 128.0 * ((stored == "u8") - (src.dtype == "u8"))
    if not shift and _ZERO_POINT not in desc.arguments:
        raise Skip("has nothing to make up for")
    in_words = dot and (problem.groups == 1 or problem.ic // problem.groups % dot.width == 0)
    tag = layout_for_words(problem.ic, problem.groups, dot) if dot and in_words else "axb"
    padded = borders.padded_copy(problem, MemoryDesc(src.shape, stored, tag))
    zero = MemoryDesc((1, problem.ic, *[1] * len(problem.axes)), stored, tag)
    sums = MemoryDesc((problem.oc,), "s32", "a")
    operands = (
        *(entry for entry in desc.operands if entry[0] != _ZERO_POINT),
        ("compensation", sums),
    )
    main = inner_search(
        desc.replace(problem=borders.padded_problem(problem), src=padded, operands=operands),
        engine,
        *CONVERTERS,
    )
    window = inner_search(_window_of_zeros(main.desc, zero, sums), engine, *CONVERTERS)

    def schedule() -> Schedule:
        shared, refs = Layout(max(pd.schedule.shared_bytes for pd in (main, window))), desc.refs
        zero_ref, sums_ref = (Ref(SHARED, shared.reserve(tensor.nbytes)) for tensor in (zero, sums))
        if _ZERO_POINT in refs:
            given, ref, slope = desc.arguments[_ZERO_POINT].along(1, rank), refs[_ZERO_POINT], 1
        else:  # The shift alone, as 0 times any byte of src.
            given, ref, slope = MemoryDesc((1,) * rank, src.dtype, "abx"), refs["src"], 0
        moving = Map(
            given.broadcast_to(zero.shape), zero, (Link("linear", (), (slope, shift)),), "f32", {}
        )
        steps = moving.steps(ref, zero_ref, refs, shared, engine)
        steps += nested_steps(desc, window, {"src": zero_ref, "dst": sums_ref})
        places = {"compensation": sums_ref}
        if padded != src:
            places["src"] = copy = Ref(SHARED, shared.reserve(padded.nbytes))
            image, margins = borders.image_and_borders(problem, padded)
            moving = Map(src, image, (Link("linear", (), (1, shift)),) * bool(shift), "f32", {})
            steps += moving.steps(refs["src"], copy, refs, shared, engine)
            if problem.padding_mode == "zeros":
                for margin in margins:
                    zeros = zero.broadcast_to(margin.shape)
                    steps += reorder_steps(zeros, margin, zero_ref, copy, engine)
            else:
                steps += borders.extending_steps(problem, padded, copy, engine)
        return Schedule(steps + nested_steps(desc, main, places), shared.nbytes)

    cycles = main.cycles + window.cycles + (padded != src) * reorder_cycles(padded)
    return Offer(desc.replace(weights=main.desc.weights), cycles, schedule=schedule, nested=(main,))
