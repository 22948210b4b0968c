"""The kernels that move one patch of a reorder. Elements are bits; nothing is converted."""

from __future__ import annotations

from typing import Any

from nbdnn.layouts.reorder_plan import ReorderPlan, ReorderSpec
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.runtime.memory import LINE_BYTES
from nbdnn.runtime.record_types import address_of
from nbdnn.simd import tile
from nbdnn.simd.index import divide, least
from nbdnn.simd.shape import Shape
from nbdnn.simd.shuffle import deinterleave, interleave, transpose
from nbdnn.simd.values import Pointer


def reorder_kernel(spec: ReorderSpec) -> Entry:
    lanes, fields = spec.lanes, spec.fields
    vector = Shape(spec.dtype, 1, 1, lanes)
    square = Shape(spec.dtype, lanes, 1, lanes)
    planes = Shape(spec.dtype, fields, 1, lanes)
    records = Shape(spec.dtype, 1, fields, lanes)

    streams = spec.streams

    @njit
    def can_stream(dst: Pointer) -> bool:
        return streams & (address_of(dst) & (LINE_BYTES - 1) == 0)  # type: ignore[no-any-return]

    def copy_patch(plan: ReorderPlan, src: Pointer, dst: Pointer, run: int, across: int) -> None:
        whole = run & -lanes
        src_pitch, dst_pitch = plan.across_step.src, plan.across_step.dst
        for _ in range(across):
            for i in range(0, whole, lanes):
                tile.store(tile.load(vector, src + i), dst + i)
            if whole < run:
                tile.store(tile.load(vector, src + whole, run - whole), dst + whole, run - whole)
            src += src_pitch
            dst += dst_pitch

    def zero_patch(plan: ReorderPlan, src: Pointer, dst: Pointer, run: int, across: int) -> None:
        for row in range(across):
            for i in range(0, run, lanes):
                tile.store(tile.zeros(vector), dst + row * plan.across_step.dst + i, run - i)

    def gather_patch(plan: ReorderPlan, src: Pointer, dst: Pointer, run: int, across: int) -> None:
        src_step, dst_step = plan.run_step.src, plan.run_step.dst
        streaming = can_stream(dst)
        for _ in range(across):
            for i in range(run):
                cell = tile.load(vector, src + i * src_step)
                if streaming:
                    tile.stream(cell, dst + i * dst_step)
                else:
                    tile.store(cell, dst + i * dst_step)
            src += plan.across_step.src
            dst += plan.across_step.dst

    def transpose_patch(
        plan: ReorderPlan, src: Pointer, dst: Pointer, run: int, across: int
    ) -> None:
        src_rows: Any = plan.src_rows
        dst_rows: Any = plan.dst_rows
        for j in range(0, across, lanes):
            for i in range(0, run, lanes):
                if i + lanes <= run and j + lanes <= across:
                    block = transpose(
                        tile.load(square, tile.indexed(square, src + j, src_rows + i))
                    )
                    if can_stream(dst):
                        tile.stream(block, tile.indexed(square, dst + i, dst_rows + j))
                    else:
                        tile.store(block, tile.indexed(square, dst + i, dst_rows + j))
                else:
                    sources = tile.indexed(square, src + j, src_rows + i, run - i)
                    block = transpose(tile.load(square, sources, across - j))
                    targets = tile.indexed(square, dst + i, dst_rows + j, across - j)
                    tile.store(block, targets, run - i, across - j)

    def interleave_patch(
        plan: ReorderPlan, src: Pointer, dst: Pointer, run: int, across: int
    ) -> None:
        pitch = plan.run_step.src
        for j in range(0, across, lanes):
            sources = tile.strided(planes, src + j, pitch)
            if j + lanes <= across:
                tile.store(interleave(tile.load(planes, sources)), dst + j * fields)
            else:
                block = interleave(tile.load(planes, sources, across - j))
                tile.store(block, dst + j * fields, (across - j) * fields)

    def deinterleave_patch(
        plan: ReorderPlan, src: Pointer, dst: Pointer, run: int, across: int
    ) -> None:
        pitch = plan.across_step.dst
        for i in range(0, run, lanes):
            targets = tile.strided(planes, dst + i, pitch)
            if i + lanes <= run:
                tile.store(deinterleave(tile.load(records, src + i * fields)), targets)
            else:
                block = tile.load(records, src + i * fields, (run - i) * fields)
                tile.store(deinterleave(block), targets, run - i)

    move_patch = njit(
        {
            "copy": copy_patch,
            "zero": zero_patch,
            "gather": gather_patch,
            "transpose": transpose_patch,
            "interleave": interleave_patch,
            "deinterleave": deinterleave_patch,
        }[spec.move]
    )

    @njit
    def reorder(plan: ReorderPlan, item: int, scratch: Pointer, src: Pointer, dst: Pointer) -> None:
        first = item * plan.patches_per_item
        for patch in range(first, least(first + plan.patches_per_item, plan.patches)):
            rest, i = divide(patch, plan.run.patches)
            rest, j = divide(rest, plan.across.patches)
            src_offset = i * plan.run.src + j * plan.across.src
            dst_offset = i * plan.run.dst + j * plan.across.dst
            for level in range(len(plan.outer)):
                rest, index = divide(rest, plan.outer[level].size)
                src_offset += index * plan.outer[level].src
                dst_offset += index * plan.outer[level].dst
            run = least(plan.run.patch, plan.run.size - i * plan.run.patch)
            across = least(plan.across.patch, plan.across.size - j * plan.across.patch)
            move_patch(plan, src + src_offset, dst + dst_offset, run, across)
        if streams:
            tile.fence()

    return Entry(reorder, (ReorderPlan, int, spec.dtype, spec.dtype, spec.dtype))
