"""The weights' gradient as partial sums, one for each split of the pixels, added in order."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

from nbdnn.conv.desc import ConvDesc
from nbdnn.gpu import formulas
from nbdnn.gpu.partials_kernel import reduction_kernel
from nbdnn.gpu.program import Launch, Schedule, Size
from nbdnn.gpu.tiles import power_of_two
from nbdnn.gpu.views import Geometry
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.window import ceil_div, round_up

_TILE_ELEMENTS, _SECTOR = 1024, 8
_BUSY_ELEMENTS = 1 << 18  # Loads of so many at once keep a GPU busy.


class Partials(NamedTuple):
    """Each split has sums by (group, oc, tap, ic), and from `bias_start` by (group, oc)."""

    slot: int
    pitch: int
    bias_start: int
    has_bias: int


class ReductionPlan(NamedTuple):
    """The sizes are those of diff_weights, which is dense, and `padded` ones the partials'."""

    partials: Partials
    splits: Size
    groups: int
    oc: int
    ic: int
    taps: int
    padded_oc: int
    padded_ic: int
    rows: int  # the splits that are read at once
    tile_taps: int
    columns: int
    bias_programs: int
    convert: Any


def reserve_partials(schedule: Schedule, desc: ConvDesc, sizes: Geometry, splits: int) -> Partials:
    channels = sizes.groups * sizes.oc
    bias_start = channels * sizes.taps * sizes.ic
    pitch = round_up(bias_start + channels, 32)
    slot = schedule.reserve(MemoryDesc((splits, pitch), desc.arithmetic.sums, "ab"))
    return Partials(slot, pitch, bias_start, int(desc.bias is not None))


def add_reduction(
    schedule: Schedule, desc: ConvDesc, partials: Partials, sizes: Geometry, splits: int
) -> None:
    problem = desc.problem
    pairs, tile_taps = prod(problem.weights_shape[:2]), power_of_two(sizes.taps, 1, 16)
    # Few weights have many splits, which threads must then share.
    rows = power_of_two(min(splits, _BUSY_ELEMENTS // (pairs * sizes.taps)), 1, 32)
    columns = max(_TILE_ELEMENTS // (rows * tile_taps), _SECTOR)
    bias_programs = ceil_div(problem.oc, columns) * partials.has_bias
    plan = ReductionPlan(
        partials,
        Size(splits),
        problem.groups,
        problem.oc // problem.groups,
        problem.ic // problem.groups,
        sizes.taps,
        sizes.oc,
        sizes.ic,
        rows,
        tile_taps,
        columns,
        bias_programs,
        formulas.converter("f64", desc.weights.dtype),
    )
    programs = ceil_div(pairs, columns) * ceil_div(sizes.taps, tile_taps) + bias_programs
    schedule.launches.append(Launch(reduction_kernel, plan, programs))
