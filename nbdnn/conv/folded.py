"""Backward-data under a padding mode: the gradient of a padded copy, with its borders folded in."""

from __future__ import annotations

from nbdnn.conv import borders
from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.forward import check_elements, check_no_attributes, resolve_data
from nbdnn.conv.nesting import inner_search, nested_steps
from nbdnn.conv.reordered import readable
from nbdnn.dispatch.offer import Offer, Skip
from nbdnn.layouts.dtypes import is_float
from nbdnn.layouts.reorder_plan import reorder_cycles, reorder_steps
from nbdnn.runtime.memory import Layout
from nbdnn.runtime.program import SHARED, Engine, Ref, Schedule


def offer(request: ConvDesc, engine: Engine) -> Offer:
    desc = resolve_data(request)
    check_no_attributes(desc)
    check_elements(desc)
    if desc.bias:
        raise Skip("takes no bias")
    problem, sums = desc.problem, desc.arithmetic.sums
    # Wide, so that results are narrowed only once, and integer folds cannot overflow.
    copy = borders.padded_copy(
        problem, readable(desc.src).with_type(sums if is_float(sums) else "s64")
    )
    nested = inner_search(desc.replace(problem=borders.padded_problem(problem), src=copy), engine)

    def schedule() -> Schedule:
        shared = Layout(nested.schedule.shared_bytes)
        place = Ref(SHARED, shared.reserve(copy.nbytes))
        image, _ = borders.image_and_borders(problem, copy)
        steps = nested_steps(desc, nested, {"diff_src": place})
        steps += borders.folding_steps(problem, copy, place, engine)
        steps += reorder_steps(image, desc.src, place, desc.refs["diff_src"], engine)
        return Schedule(steps, shared.nbytes)

    cycles = nested.cycles + reorder_cycles(copy)
    resolved = desc.replace(weights=nested.desc.weights)
    return Offer(resolved, cycles, schedule=schedule, nested=(nested,))
