"""How Numba sees pointers, tiles and compile-time constants."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.imputils import lower_constant
from numba.extending import models, register_model, typeof_impl

from nbdnn.simd.shape import F32, F64, Shape, Static

ADDRESS = ir.IntType(64).as_pointer()


MASK = np.dtype([("mask", "u1")])  # The type of a tile that has one bit in each lane.


def element_type(dtype: np.dtype) -> ir.Type:
    """Floats that are only stored, and never computed in, are bits to LLVM."""
    if dtype in (F32, F64):
        return ir.FloatType() if dtype == F32 else ir.DoubleType()
    return ir.IntType(1 if dtype == MASK else 8 * dtype.itemsize)


class DescribedType(types.Type):
    """A type that one hashable Python object describes in full; by default, an address."""

    def __init__(self, description: Any) -> None:
        self.description = description
        super().__init__(f"{type(self).__name__}({description})")

    @property
    def key(self) -> Any:
        return self.description

    @property
    def mangling_args(self) -> tuple[str, tuple[int]]:
        # The same in every process, or `cache=True` could give two specialisations one symbol.
        return type(self).__name__, (zlib.crc32(self.name.encode()),)

    @property
    def llvm(self) -> ir.Type:
        return ADDRESS

    def __init_subclass__(cls) -> None:
        register_model(cls)(_Model)


class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: DescribedType) -> None:
        super().__init__(manager, numba_type, numba_type.llvm)


class PointerType(DescribedType):
    description: np.dtype

    @property
    def llvm(self) -> ir.Type:
        return element_type(self.description).as_pointer()


class StaticType(DescribedType):
    description: Static


class TileType(DescribedType):
    description: Shape

    @property
    def llvm(self) -> ir.Type:
        shape = self.description
        vector = ir.VectorType(element_type(shape.dtype), shape.lanes)
        return ir.ArrayType(vector, shape.rows * shape.vectors)


typeof_impl.register(Static)(lambda value, context: StaticType(value))
lower_constant(StaticType)(lambda context, builder, numba_type, value: ADDRESS(None))
