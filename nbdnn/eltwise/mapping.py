"""Takes every element of one tensor through a chain to another: eltwise, and scaled reorders.

The kernel walks runs that are contiguous on both sides. A src that lies otherwise than dst is
reordered first. With a byte on both sides, the chain can fill a table of all 256 results instead.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from nbdnn.eltwise.chain import OLD, Epilogue, EpilogueSpec, Link
from nbdnn.layouts.boxes import Loop, copied_boxes
from nbdnn.layouts.dtypes import is_float, itemsize
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.reorder_plan import LEAST_STREAMED_BYTES, reorder_steps, zero_padding_steps
from nbdnn.layouts.window import ceil_div, round_up
from nbdnn.runtime.lazy import lazy
from nbdnn.runtime.memory import LINE_BYTES, Layout
from nbdnn.runtime.program import SHARED, Engine, Ref, Step, with_table
from nbdnn.runtime.spec import NO_CALL, Call, Spec
from nbdnn.simd.shape import Shape
from nbdnn.simd.target import Target

CODES = 256
_ITEM_BYTES = 128 << 10
_BYTES_PER_CYCLE, _CYCLES_PER_VECTOR = 64, 2
_PATCH_GRANULE = 256  # elements: whole tiles, and whole cache lines
_LEAST_RUN = 8  # Shorter runs are quicker through a dense copy.


class MapPlan(NamedTuple):
    run: int
    patch: int  # A whole number of cache lines of dst.
    parts: int  # of a run
    outer: list[Loop]
    patches: int
    patches_per_item: int
    fill: Call  # `(codes, table)`


@dataclass(frozen=True)
class MapSpec(Spec):
    """With no `epilogue`, it looks bytes up among results that each thread first fills in."""

    factory = "nbdnn.eltwise.mapping_kernel:map_kernel"
    line: Shape  # of src
    dst: np.dtype
    epilogue: EpilogueSpec | None
    streams: bool


@dataclass(frozen=True)
class TableSpec(Spec):
    factory = "nbdnn.eltwise.mapping_kernel:table_kernel"
    vector: Shape  # of src
    epilogue: EpilogueSpec


def working_type(*types: str) -> str:
    """f32 if it can hold every value of them all."""
    return (
        "f64" if any(t == "f64" or (itemsize(t) > 1 and not is_float(t)) for t in types) else "f32"
    )


def _runs_together(src: MemoryDesc, dst: MemoryDesc) -> bool:
    if src.blocks != dst.blocks:
        return False
    (box,) = copied_boxes(src.with_padding(), dst.with_padding())
    run, *outer = box.loops or (Loop(1, 1, 1),)
    return run[1:] == (1, 1) and (run.size >= _LEAST_RUN or not outer)


@dataclass(frozen=True)
class Map:
    """`tensors` has each operand of the links, with dst's rank."""

    src: MemoryDesc
    dst: MemoryDesc
    links: tuple[Link, ...]
    working: str
    tensors: Mapping[str, MemoryDesc]

    @lazy
    def _written(self) -> MemoryDesc:
        """dst, or the dense tensor that stands in for it."""
        dst = self.dst
        return dst if 0 in dst.shape or _runs_together(dst, dst) else dst.with_layout(dst.tag)

    @lazy
    def _epilogue(self) -> Epilogue:
        return Epilogue(
            self.links, self.working, self._written, {**self.tensors, OLD: self.dst}, False
        )

    def obstacle_to_table(self, target: Target) -> str | None:
        if self.src.numpy_dtype.itemsize > 1 or self.dst.numpy_dtype.itemsize > 1:
            return f"needs 8-bit types, got {self.src.dtype} and {self.dst.dtype}"
        if self._epilogue.spec.elementwise_operands:
            return "needs one function for all elements"
        return None if target.looks_up_bytes else "needs an instruction that looks bytes up"

    def cycles(self, target: Target, by_table: bool) -> float:
        size, lanes = (
            prod(self.dst.padded_shape),
            target.lanes(self._epilogue.spec.working.itemsize),
        )
        nbytes = size * (self.src.numpy_dtype.itemsize + self.dst.numpy_dtype.itemsize)
        vectors = CODES / lanes + size / target.vector_bytes if by_table else size / lanes
        return nbytes / _BYTES_PER_CYCLE + vectors * _CYCLES_PER_VECTOR

    def steps(
        self,
        src_ref: Ref,
        dst_ref: Ref,
        refs: Mapping[str, Ref],
        shared: Layout,
        engine: Engine,
        by_table: bool | None = None,
    ) -> list[Step]:
        """Each `Ref` is the start of a buffer. By default this takes a table where it can."""
        src, dst, target = self.src, self._written, engine.target
        if not self.links or 0 in dst.shape:
            return [*reorder_steps(src, self.dst, src_ref, dst_ref, engine)]
        place = dst_ref if dst is self.dst else Ref(SHARED, shared.reserve(dst.nbytes))
        table, steps = self._epilogue.table(place, {**refs, OLD: dst_ref}, shared, engine)
        if not _runs_together(src, dst):
            src = dst.with_type(src.dtype)
            copy = Ref(SHARED, shared.reserve(src.nbytes))
            steps += reorder_steps(self.src, src, src_ref, copy, engine)
            src_ref = copy
        (box,) = copied_boxes(src.with_padding(), dst.with_padding())
        pointers = [
            src_ref.moved(box.src * src.numpy_dtype.itemsize),
            place.moved(box.dst * dst.numpy_dtype.itemsize),
        ]
        epilogue = self._epilogue.spec
        line = Shape(src.numpy_dtype, 1, 4, target.lanes(epilogue.working.itemsize))
        spec = MapSpec(line, epilogue.dst, epilogue, _should_stream(dst, line))
        by_table = not self.obstacle_to_table(target) if by_table is None else by_table
        fill, threads = NO_CALL, engine.threads_for(self.cycles(target, by_table))
        if by_table:
            fill = Call(TableSpec(Shape(line.dtype, 1, 1, line.lanes), epilogue), ())
            line = Shape(np.dtype(np.uint8), 1, 2, target.vector_bytes)
            spec = MapSpec(line, line.dtype, None, _should_stream(dst, line))
        plan = _plan(box.loops, epilogue.dst.itemsize, threads, fill)
        items = ceil_div(plan.patches, plan.patches_per_item)
        steps.append(
            Step(Call(spec, plan), items, threads, LINE_BYTES + CODES, with_table(pointers, table))
        )
        if dst is self.dst:
            return steps + zero_padding_steps(dst, dst_ref, engine)
        return [*steps, *reorder_steps(dst, self.dst, place, dst_ref, engine)]


def _should_stream(dst: MemoryDesc, line: Shape) -> bool:
    return (
        dst.nbytes >= LEAST_STREAMED_BYTES
        and line.width * dst.numpy_dtype.itemsize % LINE_BYTES == 0
    )


def _plan(loops: tuple[Loop, ...], itemsize: int, threads: int, fill: Call) -> MapPlan:
    run, *outer = loops or (Loop(1, 1, 1),)
    size = prod(loop.size for loop in loops)
    items = round_up(ceil_div(size * itemsize, _ITEM_BYTES), threads)
    patch = round_up(ceil_div(size, items), _PATCH_GRANULE)
    parts = ceil_div(run.size, patch)
    return MapPlan(
        run.size,
        patch,
        parts,
        outer,
        parts * prod(loop.size for loop in outer),
        ceil_div(patch, run.size),
        fill,
    )
