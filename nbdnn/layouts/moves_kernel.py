"""The kernels of `moves.py`."""

from __future__ import annotations

from typing import Any

from nbdnn.layouts.moves import MovePlan, MoveSpec
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.runtime.memory import LINE_BYTES
from nbdnn.runtime.record_types import address_of
from nbdnn.simd import tile
from nbdnn.simd.shape import Shape
from nbdnn.simd.shuffle import deinterleave, interleave, picked, transpose
from nbdnn.simd.values import Pointer, Scalar, Tile
from nbdnn.simd.verb import verb

_LEAD_BYTES = 2048


@verb
def prefetch_ahead(line: Shape, place: Pointer) -> None:
    """Ask for a line's worth, well ahead. The CPU follows short rows and masked loads badly."""
    size = place.dtype.itemsize
    for first in range(0, line.width * size, LINE_BYTES):
        tile.prefetch(place + (first + _LEAD_BYTES) // size)


@verb
def square_rows(square: Shape, base: Pointer, rows: Any, first: Scalar, live: Any = None) -> Any:
    offsets, stride, moves_on = rows
    return tile.indexed(square, base + first * stride, offsets + first * moves_on, live)


@verb
def padded(spec: MoveSpec, planes: Tile) -> Tile:
    zeros = tile.zeros(planes.shape).registers[:1]
    return Tile.of_rows(
        planes.shape, [*([each] for each in planes.registers), *[zeros] * spec.spare]
    )


@verb
def spread(spec: MoveSpec, records: Tile) -> Tile:
    record, zero = spec.fields + spec.spare, records.shape.width
    places = (divmod(index, record) for index in range(record * spec.lanes))
    return picked(
        records, [n * spec.fields + field if field < spec.fields else zero for n, field in places]
    )


@verb
def repeated(spec: MoveSpec, vector: Tile) -> Tile:
    return picked(vector, [index // spec.fields for index in range(spec.fields * spec.lanes)])


def move_kernel(spec: MoveSpec) -> Entry:
    lanes, fields, streams = spec.lanes, spec.fields, spec.streams
    spare, record = spec.spare, fields + spec.spare
    vector = Shape(spec.types.held, 1, 1, lanes)
    square = Shape(spec.types.held, lanes, 1, lanes)
    planes = Shape(spec.types.held, fields, 1, lanes)
    records = Shape(spec.types.held, 1, fields, lanes)
    spaced = Shape(spec.types.held, 1, fields, lanes, fields)

    def copy(plan: MovePlan, src: Pointer, dst: Pointer, run: int, across: int) -> None:
        whole = run & -lanes
        src_pitch, dst_pitch = plan.across.src, plan.across.dst
        for _ in range(across):
            for i in range(0, whole, lanes):
                tile.prefetch(src + i + 2 * src_pitch)  # Rows are too short for the CPU to follow.
                prefetch_ahead(vector, src + i)
                tile.store(tile.load(vector, src + i), dst + i)
            if whole < run:
                tile.store(
                    tile.load(vector, src + whole, run - whole), dst + whole, run - whole + spare
                )
            src += src_pitch
            dst += dst_pitch

    def zero(plan: MovePlan, src: Pointer, dst: Pointer, run: int, across: int) -> None:
        for row in range(across):
            for i in range(0, run, lanes):
                tile.store(tile.zeros(vector), dst + row * plan.across.dst + i, run - i)

    def gather(plan: MovePlan, src: Pointer, dst: Pointer, run: int, across: int) -> None:
        src_step, dst_step = plan.run.src, plan.run.dst
        streaming = streams & (address_of(dst) % LINE_BYTES == 0)
        for _ in range(across):
            for i in range(run):
                cell = tile.load(vector, src + i * src_step)
                if streams and streaming:
                    tile.stream(cell, dst + i * dst_step)
                else:
                    tile.store(cell, dst + i * dst_step)
            src += plan.across.src
            dst += plan.across.dst
        if streaming:
            tile.fence()

    def transposing(plan: MovePlan, src: Pointer, dst: Pointer, run: int, across: int) -> None:
        src_rows = plan.src_rows.offsets, plan.src_rows.stride, plan.src_rows.moves_on
        dst_rows = plan.dst_rows.offsets, plan.dst_rows.stride, plan.dst_rows.moves_on
        streaming = streams & (address_of(dst) % LINE_BYTES == 0)
        for j in range(0, across, lanes):
            for i in range(0, run, lanes):
                if i + lanes <= run and j + lanes <= across:
                    sources = square_rows(square, src + j, src_rows, i)
                    block = transpose(tile.load(square, sources))
                    tile.prefetch_rows(sources)
                    targets = square_rows(square, dst + i, dst_rows, j)
                    if streams and streaming:
                        tile.stream(block, targets)
                    else:
                        tile.store(block, targets)
                else:
                    sources = square_rows(square, src + j, src_rows, i, run - i)
                    block = transpose(tile.load(square, sources, across - j))
                    tile.prefetch_rows(sources)
                    targets = square_rows(square, dst + i, dst_rows, j, across - j)
                    tile.store(block, targets, run - i, across - j)
        if streaming:
            tile.fence()

    def interleaving(plan: MovePlan, src: Pointer, dst: Pointer, run: int, across: int) -> None:
        pitch = plan.run.src
        for j in range(0, across, lanes):
            sources = tile.strided(planes, src + j, pitch)
            if j + lanes <= across:
                tile.store(interleave(padded(spec, tile.load(planes, sources))), dst + j * record)
            else:
                block = interleave(padded(spec, tile.load(planes, sources, across - j)))
                tile.store(block, dst + j * record, (across - j) * record)

    def spreading(plan: MovePlan, src: Pointer, dst: Pointer, run: int, across: int) -> None:
        for j in range(0, across, lanes):
            if j + lanes <= across:
                tile.store(spread(spec, tile.load(records, src + j * fields)), dst + j * record)
            else:
                block = spread(spec, tile.load(records, src + j * fields, (across - j) * fields))
                tile.store(block, dst + j * record, (across - j) * record)

    def deinterleaving(plan: MovePlan, src: Pointer, dst: Pointer, run: int, across: int) -> None:
        # Wanted fields that lie side by side come out together, and any others one at a time.
        together = across if plan.across.src == 1 else 1
        pitch = plan.across.dst
        for first in range(0, across, together):
            rows = src + first * plan.across.src
            for i in range(0, run, lanes):
                targets = tile.strided(planes, dst + first * pitch + i, pitch)
                prefetch_ahead(records, rows + i * fields)
                if i + lanes < run:
                    block = deinterleave(tile.load(records, rows + i * fields))
                    tile.store(block, targets, None, together)
                else:
                    count = (run - i - 1) * fields + together
                    block = deinterleave(tile.load(records, rows + i * fields, count))
                    tile.store(block, targets, run - i, together)

    def scattering(plan: MovePlan, src: Pointer, dst: Pointer, run: int, across: int) -> None:
        whole, every = run & -lanes, tile.spaced_mask(spaced, lanes * fields)
        last = tile.spaced_mask(spaced, (run - whole) * fields)
        for _ in range(across):
            for i in range(0, whole, lanes):
                tile.store(repeated(spec, tile.load(vector, src + i)), dst + i * fields, every)
            if whole < run:
                rest = tile.load(vector, src + whole, run - whole)
                tile.store(repeated(spec, rest), dst + whole * fields, last)
            src += plan.across.src
            dst += plan.across.dst

    moves = {
        "scatter": scattering,
        "copy": copy,
        "zero": zero,
        "gather": gather,
        "transpose": transposing,
        "interleave": interleaving,
        "deinterleave": deinterleaving,
        "spread": spreading,
    }
    return Entry(njit(moves[spec.kind]), (MovePlan, *spec.types, int, int))
