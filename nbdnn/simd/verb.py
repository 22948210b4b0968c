"""`@verb` makes a Python function that emits IR callable from `@njit` code.

The function receives the values of `values.py` for run-time arguments and the object itself for a
`Static` one, so its Python loops unroll and its branches vanish. One verb may call another. Numba
learns the result's type from a rehearsal on a throw-away function.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.callconv import excinfo_ptr_t
from numba.core.datamodel import default_manager
from numba.core.imputils import lower_builtin
from numba.core.typing.templates import AbstractTemplate, infer_global

from nbdnn.simd.numba_types import ADDRESS, DescribedType, PointerType, StaticType, TileType
from nbdnn.simd.values import Opaque, Pointer, Scalar, Tile, active_builder, builder


def verb(emit: Callable[..., Any]) -> Callable[..., Any]:
    register(emit, emit)
    return emit


def method(operation: Callable[..., Any], owner: type, emit: Callable[..., Any]) -> None:
    """Make `operation`, such as `operator.add`, a verb where its first argument is an `owner`."""
    register(operation, emit, owner)


def register(function: Callable[..., Any], emit: Callable[..., Any], *leading: type) -> None:
    """Compile calls of `function` by `emit`, where the first arguments have these Numba types."""

    class Template(AbstractTemplate):
        key = staticmethod(function)

        def generic(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
            if keywords or not all(map(isinstance, arguments, leading)):
                return None
            plain = tuple(types.unliteral(argument) for argument in arguments)
            return _rehearse(emit, plain)(*plain)

    infer_global(function, types.Function(Template))

    @lower_builtin(function, *leading, types.VarArg(types.Any))
    def lower(context: Any, ir_builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        numba_type, value = _emit(emit, ir_builder, signature.args, values)
        return context.get_dummy_value() if numba_type is types.none else value


def _llvm(numba_type: Any) -> ir.Type:
    return default_manager[numba_type].get_value_type()


@cache
def _rehearse(emit: Callable[..., Any], argument_types: tuple[Any, ...]) -> Any:
    # As Numba's functions do, it first takes places for a result and for an exception.
    places = [ADDRESS, excinfo_ptr_t.as_pointer()]
    signature = ir.FunctionType(ir.VoidType(), [*places, *map(_llvm, argument_types)])
    function = ir.Function(ir.Module(), signature, "rehearsal")
    ir_builder = ir.IRBuilder(function.append_basic_block())
    return _emit(emit, ir_builder, argument_types, function.args[len(places) :])[0]


def _emit(
    emit: Callable[..., Any], ir_builder: ir.IRBuilder, argument_types: Any, values: Any
) -> tuple[Any, ir.Value]:
    token = active_builder.set(ir_builder)
    try:
        return _to_numba(emit(*map(_from_numba, argument_types, values)))
    finally:
        active_builder.reset(token)


def unpacked(aggregate: ir.Value) -> list[ir.Value]:
    return [builder().extract_value(aggregate, i) for i in range(len(aggregate.type))]


def packed(numba_type: Any, members: Sequence[ir.Value]) -> tuple[Any, ir.Value]:
    aggregate = _llvm(numba_type)(ir.Undefined)
    for index, member in enumerate(members):
        aggregate = builder().insert_value(aggregate, member, index)
    return numba_type, aggregate


def _from_numba(numba_type: Any, value: ir.Value) -> Any:
    match numba_type:
        case StaticType():
            return numba_type.description
        case PointerType():
            return Pointer(value, numba_type.description)
        case TileType():
            return Tile(numba_type.description, unpacked(value))
        case types.BaseTuple():
            return tuple(map(_from_numba, numba_type, unpacked(value)))
        case types.Number() | types.Boolean():
            return Scalar(value, np.dtype(types.unliteral(numba_type).name))
        case types.NoneType():
            return None
    return Opaque(value, numba_type)


def _to_numba(result: Any) -> tuple[Any, ir.Value]:
    match result:
        case None:
            return types.none, None
        case Scalar():
            return numba.from_dtype(result.dtype), result.value
        case Pointer():
            return PointerType(result.dtype), (result + 0).value
        case Tile():
            return packed(TileType(result.shape), result.registers)
        case Opaque():
            return result.numba_type, builder().bitcast(result.value, _llvm(result.numba_type))
    member_types, members = zip(*map(_to_numba, result))
    return packed(types.BaseTuple.from_types(member_types), members)


def arithmetic(owner: type[DescribedType], name: str, emit: Callable[..., Any]) -> None:
    """Define a binary operator and its in-place form."""
    for spelling in (name, "i" + name):
        method(getattr(operator, spelling), owner, emit)


arithmetic(TileType, "add", operator.add)
arithmetic(TileType, "sub", operator.sub)
arithmetic(TileType, "mul", operator.mul)
arithmetic(PointerType, "add", operator.add)
arithmetic(PointerType, "sub", operator.sub)
method(operator.getitem, PointerType, operator.getitem)
method(operator.setitem, PointerType, operator.setitem)
