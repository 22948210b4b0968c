"""The types in which a convolution is worked out, given those of its tensors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from nbdnn.eltwise.attributes import Attributes
from nbdnn.layouts.dtypes import is_float, product_type
from nbdnn.layouts.memory_desc import MemoryDesc

_EXACT_IN_F32 = 2**24


class Arithmetic(NamedTuple):
    sums: str
    lanes: str  # for kernels without a dot product; f32 is quicker where it holds integer sums
    epilogue: str

    @classmethod
    def of(
        cls,
        factors: tuple[str, str],
        result: str,
        terms: int | None,
        attributes: Attributes,
        others: Mapping[str, MemoryDesc],
    ) -> Arithmetic:
        """`others` has the bias, scales and so on. With no `terms`, integers sum as floats."""
        product = product_type(*factors)
        if is_float(product):
            return cls(*["f64" if "f64" in (product, result) else "f32"] * 3)
        whole = attributes.keeps_integers and not any(
            map(is_float, attributes.summed_types(result))
        )
        whole &= not any(is_float(tensor.dtype) for tensor in others.values())
        if terms is None or product == "s64":
            return cls(*["s64" if whole and terms else "f64"] * 3)
        epilogue = "s64" if whole else "f64" if result == "f64" else "f32"
        # A signed src may be shifted to unsigned, and zero points widen either range to 255.
        largest = (
            terms
            * 255
            * (128 if factors[1] == "s8" and "weights_zero_point" not in others else 255)
        )
        if largest >= 2**31:
            return cls("s64", "s64", epilogue)
        return cls("s32", "f32" if largest <= _EXACT_IN_F32 else "s32", epilogue)
