"""Counts the work of a Winograd design for the cost model."""

from __future__ import annotations

from math import prod

from nbdnn.conv.costs import awaited_lines, far_lines, price
from nbdnn.conv.parts import product
from nbdnn.conv.parts.packing import packing_counts
from nbdnn.conv.parts.staging import row_move_cycles, staging_types
from nbdnn.conv.parts.store import store_counts
from nbdnn.conv.winograd.design import Design
from nbdnn.layouts.boxes import Loop
from nbdnn.layouts.window import ceil_div
from nbdnn.runtime.memory import LINE_BYTES


def staging_cycles(design: Design) -> float:
    view, (d, h, _), pitch = design.view, design.schemes, design.padded_ic
    inside = prod(
        max(0, 1 - ((a.pad > 0) + (a.kernel > 1)) / lattice.tiles)
        for a, lattice in zip(view.axes, design.lattices)
    )
    row_tiles = view.w.phases if design.across_phases else design.lattices[2].tiles
    strips = design.tiles / row_tiles * ceil_div(row_tiles, design.strip_tiles)
    span = min(design.strip_span, view.w.src)
    channels = min(view.ic, view.src.block)
    loops = Loop(channels, view.src.c, 1), Loop(span, design.staging_steps.w * view.src.w, pitch)
    row = row_move_cycles(staging_types(view), design.target, *loops) * view.ic / channels
    row += design.strip_span * pitch / design.lanes * (1 - inside)
    return strips * (1 - inside * design.reads_in_place) * d.span * h.span * row


def estimate(design: Design) -> float:
    view, acc, target, panels = design.view, design.acc, design.target, design.panels
    units, tiles, rows = (
        view.groups * panels.per_group,
        view.groups * design.tiles,
        design.tiles / design.blocks,
    )
    products = units * design.blocks * design.points
    ideal = products * ceil_div(view.ic, acc.fold) * product.rows_cycles(acc, rows)
    row_tiles = units * design.points * ceil_div(design.tiles, acc.rows)
    inputs = tiles * design.points * design.padded_ic / design.lanes
    outputs = units * design.tiles * design.points * acc.unfolded.vectors
    block_bytes = (
        min(design.tiles, design.block_tiles)
        * design.points
        * (design.padded_ic + acc.columns)
        * acc.dtype.itemsize
    )
    u_bytes, transforms = view.groups * design.u_bytes, 0
    if view.needs_packing(design.layout):
        transforms = design.blocks if design.on_the_fly else 1
    kept_bytes = panels.layout.nbytes if design.on_the_fly else u_bytes
    return price(
        winograd_call=1,
        cold_line=far_lines(kept_bytes, target),
        product=ideal,
        product_tile=row_tiles,
        product_run=row_tiles * panels.chunks,
        product_unfold=outputs * panels.chunks * (acc.fold - 1),
        winograd_tile=tiles + units * design.tiles,
        winograd_input=inputs,
        winograd_output=outputs,
        winograd_crowded=(inputs + outputs) * design.crowding,
        winograd_slow_step=ideal
        * min(1, (block_bytes + design.u_bytes / panels.per_group) / 4 / target.l2_bytes),
        winograd_spilled=(inputs + outputs)
        * min(2, (block_bytes + min(design.u_bytes, block_bytes)) / target.l2_bytes),
        winograd_weight=transforms * u_bytes / target.vector_bytes,
        winograd_shared_line=(transforms and not design.on_the_fly) * u_bytes / LINE_BYTES,
        winograd_block=ideal / (units * ceil_div(design.tiles, acc.rows)),  # The least item.
        winograd_far_line=far_lines(view.data_bytes, target),
        winograd_move=view.groups * staging_cycles(design),
        winograd_packing=bool(transforms),
        winograd_large_block=(inputs + outputs) * min(1, block_bytes / 8 / target.l2_bytes),
        **(packing_counts(view, panels.layout) if transforms else {}),
        awaited_line=awaited_lines(kept_bytes, ideal, target),
        winograd_far_weight=far_lines(kept_bytes / 8, target) * transforms * 8,
        **store_counts(view, target),
    )
