"""The verbs that move and multiply register tiles.

Memory is addressed by rows: one pointer for a dense tile, or a pointer per row from `strided` or
`indexed`. Where a verb takes `count`, only that many elements of each row are touched, or only
those of a `lane_mask`; where it takes `live`, only that many rows. Loads and stores convert between
the tile's type and the pointers'.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

from llvmlite import ir

from nbdnn.simd.conversion import emit_conversion, emit_packed
from nbdnn.simd.index import least, most
from nbdnn.simd.lanewise import where
from nbdnn.simd.lowering import lowering
from nbdnn.simd.numba_types import ADDRESS, MASK, element_type
from nbdnn.simd.shape import Shape
from nbdnn.simd.target import GRANULE_BYTES, Dot
from nbdnn.simd.values import (
    I32,
    I64,
    Index,
    Operand,
    Pointer,
    Scalar,
    Tile,
    builder,
    compiling_for,
    constant_vector,
    emit_call,
    emit_less,
    emit_reduction,
    emit_shuffle,
    emit_splat,
    mangled,
    word,
)
from nbdnn.simd.verb import verb

Rows = Pointer | Sequence[Pointer]
Count = Index | Tile

_ROWS_LEAD_BYTES = 128


@verb
def width(shape: Shape) -> Scalar:
    return Scalar(I64(shape.width))


@verb
def vector_bytes() -> Scalar:
    """As the running thread has them, in a kernel for a scalable target `of_any_length`."""
    return Scalar(emit_call("llvm.vscale.i64", I64)) * GRANULE_BYTES


@verb
def zeros(shape: Shape) -> Tile:
    return Tile.full(shape, 0)


@verb
def full(shape: Shape, scalar: Scalar) -> Tile:
    return Tile.full(shape, scalar)


@verb
def ramp(shape: Shape, first: Scalar, step: Scalar) -> Tile:
    """One row of the words `first`, `first + step`, and so on."""
    register = _vector_type(shape)(None)
    for lane in range(shape.lanes):
        register = builder().insert_element(register, word(first + step * lane), I32(lane))
    start = Tile(replace(shape, vectors=1), [register])
    return Tile(
        shape, [(start + step * (v * shape.lanes)).registers[0] for v in range(shape.vectors)]
    )


@verb
def convert(tile: Tile, like: Shape) -> Tile:
    """The same values in the type of `like`, as `conversion.py` defines it."""
    return emit_conversion(tile, like.dtype)


def _clamped_rows(shape: Shape, live: Scalar | None) -> list[Index]:
    return [row if live is None else least(row, live - 1) for row in range(shape.rows)]


@verb
def strided(
    shape: Shape, first: Pointer, stride: Index, live: Scalar | None = None
) -> Sequence[Pointer]:
    """Rows `stride` elements apart. Those past `live` repeat the last, and are safe to read."""
    return [first + stride * row for row in _clamped_rows(shape, live)]


@verb
def indexed(
    shape: Shape, base: Pointer, offsets: Pointer, live: Scalar | None = None
) -> Sequence[Pointer]:
    """Rows at `base + offsets[row]`. Those past `live` repeat the last."""
    return [base + offsets[row] for row in _clamped_rows(shape, live)]


def each_row(shape: Shape, rows: Rows) -> Sequence[Pointer]:
    return strided(shape, rows, shape.width) if isinstance(rows, Pointer) else rows


def _vector_type(shape: Shape) -> ir.VectorType:
    return ir.VectorType(element_type(shape.dtype), shape.lanes)


def _emit_mask(shape: Shape, vector: int, count: Count) -> ir.Value:
    if isinstance(count, Tile):
        return count.registers[vector]
    # Indices as wide as the elements give a mask in the form that AVX2's masked moves take.
    index = ir.IntType(8 * shape.dtype.itemsize)
    live = most(0, least(count - vector * shape.lanes, shape.lanes))
    limit = emit_splat(builder().trunc(live.value, index), shape.lanes)
    return builder().icmp_signed("<", constant_vector(index, tuple(range(shape.lanes))), limit)


@verb
def lane_mask(shape: Shape, start: Scalar, stop: Scalar) -> Tile:
    """The elements of a row from `start` up to `stop`, for use in place of a count."""
    masks = [
        builder().and_(builder().not_(_emit_mask(shape, v, start)), _emit_mask(shape, v, stop))
        for v in range(shape.vectors)
    ]
    return Tile(Shape(MASK, 1, shape.vectors, shape.lanes), masks)


@verb
def spaced_mask(shape: Shape, stop: Scalar) -> Tile:
    """The first of every `shape.fold` elements of a row, up to `stop`."""
    firsts = [int(element % shape.fold == 0) for element in range(shape.width)]
    masks = [
        builder().and_(
            constant_vector(ir.IntType(1), tuple(firsts[v * shape.lanes :][: shape.lanes])),
            _emit_mask(shape, v, stop),
        )
        for v in range(shape.vectors)
    ]
    return Tile(Shape(MASK, 1, shape.vectors, shape.lanes), masks)


def _emit_addresses(shape: Shape, row: Pointer, vector: int, step: Scalar) -> ir.Value:
    lanes = ir.VectorType(I64, shape.lanes)
    positions = lanes([vector * shape.lanes + lane for lane in range(shape.lanes)])
    offsets = builder().mul(positions, emit_splat(word(step * shape.dtype.itemsize), shape.lanes))
    base = emit_splat(builder().ptrtoint(row.value, I64), shape.lanes)
    return builder().inttoptr(builder().add(base, offsets), ir.VectorType(ADDRESS, shape.lanes))


def _emit_masked(
    shape: Shape, mask: ir.Value, plain: Callable[[], ir.Value], masked: Callable[[], ir.Value]
) -> ir.Value:
    """A masked move may go lane by lane, or have to remake its mask; whole vectors avoid that."""
    if shape.lanes == 1:  # LLVM cannot mask a single lane on every target.
        masked = partial(_vector_type(shape), None)
    elif compiling_for.get().has_masks(shape.dtype.itemsize) and lowering().keeps_masks:
        return masked()
    outcomes = []
    with builder().if_else(emit_reduction("and", mask), likely=True) as branches:
        for branch, emit in zip(branches, (plain, masked)):
            with branch:
                outcomes.append((emit(), builder().block))
    if isinstance(outcomes[0][0].type, ir.VoidType):
        return None
    merged = builder().phi(outcomes[0][0].type)
    for outcome in outcomes:
        merged.add_incoming(*outcome)
    return merged


@verb
def load(shape: Shape, rows: Rows, count: Count | None = None, step: Scalar | None = None) -> Tile:
    """Lanes past `count` read as zero. With a `step`, a row's elements lie that far apart."""
    rows, wanted = each_row(shape, rows), shape
    shape = replace(shape, dtype=rows[0].dtype)
    register = _vector_type(shape)

    def emit_vector(row: Pointer, vector: int) -> ir.Value:
        address = (row + vector * shape.lanes).to(register)
        if count is None:
            return builder().load(address, align=1)
        name = f"llvm.masked.load.{mangled(register)}.p0"
        if step is not None:
            name = f"llvm.masked.gather.{mangled(register)}.v{shape.lanes}p0"
            address = _emit_addresses(shape, row, vector, step)
        mask = _emit_mask(shape, vector, count)
        masked = partial(emit_call, name, register, address, I32(1), mask, register(None))
        return (
            masked()
            if step
            else _emit_masked(shape, mask, partial(builder().load, address, align=1), masked)
        )

    vectors = range(shape.vectors)
    return convert(Tile(shape, [emit_vector(row, v) for row in rows for v in vectors]), wanted)


def if_live(row: int, live: Scalar | None) -> AbstractContextManager[object]:
    return nullcontext() if live is None else builder().if_then(emit_less(row, live), True)


@verb
def store(
    tile: Tile,
    rows: Rows,
    count: Count | None = None,
    live: Scalar | None = None,
    step: Scalar | None = None,
) -> None:
    def emit_vector(shape: Shape, register: ir.Value, row: Pointer, vector: int) -> None:
        address = (row + vector * shape.lanes).to(register.type)
        wanted = tile.shape.width if count is None and shape.width > tile.shape.width else count
        if wanted is None:
            builder().store(register, address, align=1)
            return
        name = f"llvm.masked.store.{mangled(register.type)}.p0"
        if step is not None:
            name = f"llvm.masked.scatter.{mangled(register.type)}.v{shape.lanes}p0"
            address = _emit_addresses(shape, row, vector, step)
        mask = _emit_mask(shape, vector, wanted)
        masked = partial(emit_call, name, ir.VoidType(), register, address, I32(1), mask)
        if step:
            masked()
        else:
            _emit_masked(shape, mask, partial(builder().store, register, address, align=1), masked)

    for index, row in enumerate(each_row(tile.shape, rows)):
        with if_live(index, live):
            line = (emit_packed if count is None else emit_conversion)(
                tile.one_row(index), row.dtype
            )
            for vector, register in enumerate(line.registers):
                emit_vector(line.shape, register, row, vector)


@verb
def stream(tile: Tile, rows: Rows) -> None:
    """Store to aligned vectors without reading them into the cache. Finish with `fence`."""
    hint = builder().module.add_metadata([I32(1)])
    rows = each_row(tile.shape, rows)
    tile = emit_conversion(tile, rows[0].dtype)
    for index, row in enumerate(rows):
        for vector, register in enumerate(tile.row(index)):
            address = (row + vector * tile.shape.lanes).to(register.type)
            size = tile.shape.lanes * tile.shape.dtype.itemsize
            builder().store(register, address, align=size).set_metadata("nontemporal", hint)


@verb
def fence() -> None:
    builder().fence("seq_cst")


@verb
def broadcast(shape: Shape, rows: Rows) -> Tile:
    """Each row filled with repeats of the `shape.fold` elements that it points at."""
    part = replace(shape, rows=1, vectors=1, lanes=shape.fold)
    parts = [load(part, row).registers[0] for row in each_row(shape, rows)]
    repeats = [lane % shape.fold for lane in range(shape.lanes)]
    return Tile.of_rows(shape, [[emit_shuffle(p, p, repeats)] * shape.vectors for p in parts])


@verb
def multiply_add(left: Tile, right: Operand, addend: Operand) -> Tile:
    """`left · right + addend`, rounded once where the target has the instruction."""
    return left.intrinsic("fmuladd", right, addend) if left.is_float else left * right + addend


def dot_add(dot: Dot | None, left: Tile, right: Tile, addend: Tile) -> Tile:
    """`multiply_add` of lanes that, given a `dot`, each hold a word of narrow elements."""
    return (
        left.map(partial(lowering().dot, dot), right, addend)
        if dot
        else multiply_add(left, right, addend)
    )


@verb
def outer_add(
    acc: Tile, rows: Rows, offset: Scalar, weights: Pointer, dot: Dot | None = None
) -> Tile:
    """One step of a matrix product: acc[r, :] += rows[r][offset] · weights[:].

    With a `dot`, each element of both operands is a word of several narrow ones.
    """
    line = replace(acc.shape, rows=1)
    right, sums = load(line, weights), []
    for index, row in enumerate(each_row(acc.shape, rows)):
        place, total = row + offset, acc.one_row(index)
        if line.fold == 1 and (multiplier := lowering().multiplier(dot, place, line.lanes)):
            sums.append(right.map(multiplier, total))
        else:
            sums.append(dot_add(dot, broadcast(line, place), right, total))
    return Tile.of_rows(acc.shape, [total.registers for total in sums])


@verb
def where_less(left: Tile, right: Operand, chosen: Operand, otherwise: Operand) -> Tile:
    """`chosen` where left < right, and `otherwise` elsewhere and at NaN."""
    return where(left < right, chosen, otherwise)


@verb
def prefetch(pointer: Pointer) -> None:
    """Ask for a cache line that is needed soon, though not at once. Any address is harmless."""
    emit_call("llvm.prefetch.p0", ir.VoidType(), pointer.to(I64), I32(0), I32(2), I32(1))


@verb
def prefetch_rows(rows: Sequence[Pointer]) -> None:
    """Ask for what soon follows in each row. A transpose has more rows than the CPU follows."""
    for row in rows:
        prefetch(row + _ROWS_LEAD_BYTES // row.dtype.itemsize)


@verb
def prefetch_to_write(pointer: Pointer) -> None:
    """Also take the line away from other cores."""
    emit_call("llvm.prefetch.p0", ir.VoidType(), pointer.to(I64), I32(1), I32(3), I32(1))


def update_if(
    condition: ir.Value, old: Tile, emit_new: Callable[[], Tile], likely: bool = True
) -> Tile:
    """`emit_new()` where `condition` holds at run time, and otherwise `old`, with a branch."""
    before = builder().block
    with builder().if_then(condition, likely):
        new, taken = emit_new(), builder().block

    def emit_merge(kept: ir.Value, changed: ir.Value) -> ir.Value:
        if kept is changed:
            return kept
        merged = builder().phi(kept.type)
        merged.add_incoming(kept, before)
        merged.add_incoming(changed, taken)
        return merged

    return old.map(emit_merge, new)
