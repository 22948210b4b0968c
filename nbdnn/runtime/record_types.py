"""How kernels read the words that `records.py` writes, and keep tables of their own in scratch.

A record is an address. `record.field` reads a field, `table[i]` and `table + i` move to another
record, `table[i] = (a, b)` writes one, and `record.call(...)` runs a kernel that a field names.
"""

from __future__ import annotations

import operator
import typing
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.imputils import lower_getattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import lower_builtin

from nbdnn.runtime.spec import Call
from nbdnn.simd.numba_types import ADDRESS, DescribedType, PointerType
from nbdnn.simd.shape import Static
from nbdnn.simd.values import I64, WORD, Opaque, Pointer, Scalar, active_builder, builder
from nbdnn.simd.verb import arithmetic, method, verb


class RecordType(DescribedType):
    description: type


class CallType(DescribedType, types.Callable):
    """Arguments are machine words, and so is the result. Nothing checks them against the callee."""

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        return types.int64(*map(types.unliteral, arguments)).replace(recvr=self)

    def get_call_signatures(self) -> tuple[tuple[()], bool]:
        return (), True

    def get_impl_key(self, signature: Any) -> type:
        return CallType


def numba_type(annotation: Any) -> Any:
    """The type of an `int`, a `float`, a record, or a table of them or of a NumPy dtype.

    A tuple of such annotations stands for a tuple of such values, passed by value.
    """
    if isinstance(annotation, tuple):
        return types.BaseTuple.from_types([*map(numba_type, annotation)], type(annotation))
    if typing.get_origin(annotation) is list:
        (entry,) = typing.get_args(annotation)
        return numba_type({int: WORD, float: np.dtype(np.float64)}.get(entry, entry))
    if isinstance(annotation, np.dtype):
        return PointerType(annotation)
    simple = {int: types.int64, bool: types.int64, float: types.float64, Call: CallType(Call)}
    return simple.get(annotation) or RecordType(annotation)


@cache
def _layout(record: type) -> tuple[dict[str, tuple[int, Any]], int]:
    """Each field's offset and annotation, and the size of the whole, in words."""
    fields, size = {}, 0
    for name, annotation in typing.get_type_hints(record).items():
        fields[name] = size, annotation
        if typing.get_origin(annotation) is None and issubclass(annotation, tuple):
            size += _layout(annotation)[1]
        else:
            size += 2 if annotation is Call else 1
    return fields, size


@infer_getattr
class _Fields(AttributeTemplate):
    key = RecordType

    def generic_resolve(self, record: RecordType, name: str) -> Any:
        field = _layout(record.description)[0].get(name)
        return field and numba_type(field[1])


@lower_getattr_generic(RecordType)
def _emit_field(context: Any, ir_builder: Any, record: RecordType, address: Any, name: str) -> Any:
    active_builder.set(ir_builder)
    offset, annotation = _layout(record.description)[0][name]
    field = Pointer(address, WORD) + offset
    if annotation is float:
        return Pointer(field.value, np.dtype(np.float64))[0].value
    if annotation in (int, bool):
        return field[0].value
    if typing.get_origin(annotation) is list:
        return ir_builder.bitcast((field + field[0]).value, numba_type(annotation).llvm)
    return field.value


@lower_builtin(CallType, CallType, types.VarArg(types.Any))
def _emit_call(context: Any, ir_builder: Any, signature: Any, values: Any) -> ir.Value:
    active_builder.set(ir_builder)
    call = Pointer(values[0], WORD)
    arguments = [(call + 1 + call[1]).value, *values[1:]]
    function_type = ir.FunctionType(I64, [argument.type for argument in arguments])
    return ir_builder.call(
        ir_builder.inttoptr(call[0].value, function_type.as_pointer()), arguments
    )


def _move(table: Opaque, index: Scalar) -> Opaque:
    size = _layout(table.numba_type.description)[1]
    return Opaque((Pointer(table.value, WORD) + index * size).value, table.numba_type)


def _write(table: Opaque, index: Scalar, fields: tuple[Scalar, ...]) -> None:
    assert len(fields) == _layout(table.numba_type.description)[1]
    record = Pointer(_move(table, index).value, WORD)
    for offset, field in enumerate(fields):
        record[offset] = field


def _length(table: Opaque | Pointer) -> Scalar:
    return Pointer(table.value, WORD)[-1]


arithmetic(RecordType, "add", _move)
method(operator.getitem, RecordType, _move)
method(operator.setitem, RecordType, _write)
method(len, RecordType, _length)
method(len, PointerType, _length)


@dataclass(frozen=True)
class Table(Static):
    """Names the entries of a table: a record class or a NumPy dtype."""

    entry: Any


BYTES, WORDS = Table(np.dtype(np.uint8)), Table(WORD)


@verb
def view(table: Table, base: Pointer | Opaque | Scalar, offset_bytes: Scalar) -> Opaque:
    """The memory that lies `offset_bytes` past a pointer or a bare address, as a table."""
    start = builder().inttoptr(base.value, ADDRESS) if isinstance(base, Scalar) else base.value
    return Opaque(
        (Pointer(start, np.dtype(np.uint8)) + offset_bytes).value, numba_type(table.entry)
    )


@verb
def address_of(pointer: Pointer | Opaque) -> Scalar:
    return Scalar(builder().ptrtoint(pointer.value, I64))
