"""Convolution on a converted copy of src, for a kernel that cannot read it as it is.

`widened` converts to the type that plain kernels multiply in, and `in_words` to one that the
target has a dot product for. Both take zero points off on the way, so that padding is 0 again.
Under a padding mode the same copy has the padding written out, and `padded` does only that.
"""

from __future__ import annotations

from dataclasses import replace

from nbdnn.conv import borders
from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.forward import ZERO_POINTS, resolve_data
from nbdnn.conv.nesting import CONVERTERS, inner_search, nested_steps
from nbdnn.conv.problem import Problem
from nbdnn.conv.reordered import readable
from nbdnn.conv.words import dot_for, layout_for_words
from nbdnn.dispatch.offer import Offer, Skip
from nbdnn.eltwise.chain import Link
from nbdnn.eltwise.mapping import Map
from nbdnn.layouts.dtypes import is_float
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.reorder_plan import reorder_cycles
from nbdnn.layouts.window import Axis
from nbdnn.runtime.memory import Layout
from nbdnn.runtime.program import SHARED, Engine, Ref, Schedule


def padded(request: ConvDesc, engine: Engine) -> Offer:
    desc = resolve_data(request)
    if "src_zero_point" in desc.arguments:
        raise Skip("keeps src's type, which has no room to take a zero point off")
    return _offer(desc, engine, {"src": desc.src})


def widened(request: ConvDesc, engine: Engine) -> Offer:
    desc = resolve_data(request)
    inputs = ("src", "diff_dst") if desc.direction == "backward_weights" else [*desc.arguments][:1]
    tensors, lanes = {role: desc.arguments[role] for role in inputs}, desc.arithmetic.lanes
    copies = {
        role: MemoryDesc(t.shape, lanes, t.tag) for role, t in tensors.items() if t.dtype != lanes
    }
    return _offer(desc, engine, copies)


def in_words(request: ConvDesc, engine: Engine) -> Offer:
    desc = resolve_data(request)
    role, src = next(iter(desc.arguments.items()))
    keeps_bytes = src.dtype in ("s8", "u8") and not any(
        name in desc.arguments for name in ZERO_POINTS
    )
    types = ["bf16"] if is_float(desc.arithmetic.sums) else [src.dtype] * keeps_bytes + ["s16"]
    dot = next(filter(None, (dot_for(desc, dtype, engine.target) for dtype in types)), None)
    if dot is None or desc.algorithm == "winograd":
        raise Skip("needs types that the target has a dot product for, and a direct algorithm")
    copy = MemoryDesc(src.shape, dot.src, layout_for_words(src.shape[1], desc.problem.groups, dot))
    return _offer(desc, engine, {} if copy == src else {role: copy}, "width", "filter", "depthwise")


def _without_skipped_inputs(problem: Problem, src: MemoryDesc) -> tuple[Problem, MemoryDesc]:
    """A single tap reads only one input in each stride, so the others need no converting."""
    axes = list(problem.axes)
    for index, axis in enumerate(axes):
        if axis.kernel == 1 < axis.stride and axis.pad == 0 and src.block_size(2 + index) == 1:
            src = src.sliced(2 + index, slice(None, None, axis.stride))
            axes[index] = Axis(src.shape[2 + index], axis.dst)
    return replace(problem, axes=tuple(axes)), src


def _offer(desc: ConvDesc, engine: Engine, copies: dict[str, MemoryDesc], *exclude: str) -> Offer:
    if "weights_zero_point" in desc.arguments:
        desc = desc.resolve()
        copies["weights"] = MemoryDesc(desc.weights.shape, "s16", desc.weights.tag)
    if not copies or 0 in (*desc.src.shape, *desc.dst.shape):
        raise Skip("has nothing to convert")
    operands = tuple(entry for entry in desc.operands if entry[0] not in ZERO_POINTS)
    problem, pads = desc.problem, desc.problem.padding_mode != "zeros"
    inner, given = desc.replace(operands=operands), dict(desc.arguments)
    if "src" in copies and not pads:
        read, given["src"] = _without_skipped_inputs(problem, desc.src)
        if read != problem:
            inner, copy = inner.replace(problem=read), copies["src"]
            copies["src"] = MemoryDesc(read.src_shape, copy.dtype, copy.tag)
    if pads:
        copies["src"] = borders.padded_copy(problem, readable(copies.get("src", desc.src)))
        inner = inner.replace(problem=borders.padded_problem(problem))
    nested = inner_search(inner.with_arguments(copies), engine, *CONVERTERS, *exclude)

    def schedule() -> Schedule:
        shared, steps, places = Layout(nested.schedule.shared_bytes), [], {}
        for role, copy in copies.items():
            places[role] = Ref(SHARED, shared.reserve(copy.nbytes))
            name = "weights_zero_point" if role == "weights" else "src_zero_point"
            zero = (
                {name: desc.arguments[name].along(1, len(copy.shape))}
                if name in desc.arguments
                else {}
            )
            image = borders.image_and_borders(problem, copy)[0] if pads and role == "src" else copy
            conversion = Map(given[role], image, (Link("sub", (name,)),) * len(zero), "f32", zero)
            steps += conversion.steps(desc.refs[role], places[role], desc.refs, shared, engine)
        if pads:
            steps += borders.extending_steps(problem, copies["src"], places["src"], engine)
        return Schedule(steps + nested_steps(desc, nested, places), shared.nbytes)

    cycles = nested.cycles + sum(
        reorder_cycles(c.with_padding(), given[r]) for r, c in copies.items()
    )
    resolved = desc.replace(weights=nested.desc.weights) if desc.weights.is_any else desc
    return Offer(resolved, cycles, schedule=schedule, nested=(nested,))
