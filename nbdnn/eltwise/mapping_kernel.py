"""The kernels of `mapping.py`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from nbdnn.eltwise.epilogue import apply_chain
from nbdnn.eltwise.mapping import CODES, MapPlan, MapSpec, TableSpec
from nbdnn.runtime.frontend import Entry, njit
from nbdnn.runtime.memory import LINE_BYTES
from nbdnn.runtime.record_types import BYTES, address_of, view
from nbdnn.simd import tile
from nbdnn.simd.index import divide, least
from nbdnn.simd.shuffle import look_up
from nbdnn.simd.values import WORD, Pointer, Scalar, Tile
from nbdnn.simd.verb import verb


@verb
def results(
    spec: MapSpec,
    tables: tuple[Tile, Pointer],
    src: Pointer,
    dst: Pointer,
    count: Scalar | None = None,
) -> Tile:
    values = tile.load(spec.line, src, count)
    if spec.epilogue is None:
        return look_up(tables[0], values)
    return apply_chain(spec.epilogue, tables[1], values, dst, count)


@verb
def load_codes(spec: MapSpec, codes: Pointer) -> Tile | None:
    return (
        None
        if spec.epilogue
        else tile.load(replace(spec.line, vectors=CODES // spec.line.lanes), codes)
    )


def map_kernel(spec: MapSpec) -> Entry:
    width, itemsize, streams = spec.line.width, spec.dst.itemsize, spec.streams
    rest = replace(spec, line=replace(spec.line, vectors=1))
    lanes, looks_up = spec.line.lanes, spec.epilogue is None

    @njit
    def apply_run(tables: Any, src: Pointer, dst: Pointer, i: int, stop: int, body: int) -> None:
        """Whole tiles from `body`, which starts a line of dst, and masked vectors around them."""
        streaming = (
            streams
            & (address_of(src) != address_of(dst))
            & (address_of(dst + body) % LINE_BYTES == 0)
        )
        while i < stop:
            if (i == body) & (i + width <= stop):
                while i + width <= stop:
                    line = results(spec, tables, src + i, dst + i)
                    if streams and streaming:
                        tile.stream(line, dst + i)
                    else:
                        tile.store(line, dst + i)
                    i += width
            else:
                count = least(lanes, (least(body, stop) if i < body else stop) - i)
                tile.store(results(rest, tables, src + i, dst + i, count), dst + i, count)
                i += count
        if streams and streaming:
            tile.fence()

    @njit
    def apply(
        plan: MapPlan,
        item: int,
        scratch: Any,
        src: Pointer,
        dst: Pointer,
        _: Any,
        table: Pointer,
    ) -> None:
        codes = view(BYTES, scratch, LINE_BYTES)
        if looks_up and not scratch[0]:
            plan.fill(codes, table)
            scratch[0] = 1
        first, tables = item * plan.patches_per_item, (load_codes(spec, codes), table)
        for patch in range(first, least(first + plan.patches_per_item, plan.patches)):
            number, part = divide(patch, plan.parts)
            source, target = src, dst
            for level in range(len(plan.outer)):
                number, index = divide(number, plan.outer[level].size)
                source += index * plan.outer[level].src
                target += index * plan.outer[level].dst
            head = divide(-address_of(target) & LINE_BYTES - 1, itemsize)[0] * (
                plan.run > 4 * width
            )
            body = head + part * plan.patch
            stop = plan.run if part == plan.parts - 1 else least(body + plan.patch, plan.run)
            apply_run(tables, source, target, body * (part > 0), stop, body)

    return Entry(apply, (MapPlan, int, WORD, spec.line.dtype, spec.dst, WORD, WORD))


@verb
def as_codes(numbers: Tile, spec: TableSpec) -> Tile:
    return numbers.cast("trunc", spec.vector.dtype)


def table_kernel(spec: TableSpec) -> Entry:
    words, epilogue, lanes = replace(spec.vector, dtype=WORD), spec.epilogue, spec.vector.lanes

    @njit
    def fill(plan: Any, codes: Pointer, table: Pointer) -> None:
        numbers = tile.ramp(words, 0, 1)
        for first in range(0, CODES, lanes):
            values = as_codes(numbers + tile.full(words, first), spec)
            tile.store(apply_chain(epilogue, table, values, codes), codes + first)

    return Entry(fill, (WORD, epilogue.dst, WORD))
