"""The arrays of a call beyond its main ones: the bias, scales, zero points and operands."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from nbdnn.api.adapters import OnDevice
from nbdnn.api.operands import Operand, as_host_operand, as_operand
from nbdnn.eltwise.quantisers import (
    ROLES,
    Quantiser,
    by_quantiser,
)
from nbdnn.layouts.arrays import as_array, class_name, is_on_device
from nbdnn.layouts.dtypes import numpy_type

Values = Mapping[str, Any] | None
Extras = dict[str, Operand]


def _converted(quantiser: Quantiser, value: Any) -> np.ndarray:
    values = np.asarray(as_host_operand(value, str(quantiser)))
    with np.errstate(all="ignore"):
        converted = np.array(values, numpy_type(quantiser.dtype), order="C", ndmin=1)
    if quantiser.is_scale:
        quantiser.check(converted, quantiser.dtype)
    elif (wrong := values != converted).any():
        raise ValueError(
            f"{quantiser} has the value {values.reshape(wrong.shape)[wrong][0]}; "
            "expected a whole number in the range of its tensor's type"
        )
    converted.flags.writeable = False
    return converted


_converted_number = lru_cache(maxsize=1024)(_converted)


def quantisers(
    scales: Values, zero_points: Values, roles: Sequence[str] = ROLES
) -> dict[str, np.ndarray]:
    """Copies in their arguments' types, by name. Only a zero point's range is left to check."""
    return {
        quantiser.name: (_converted_number if type(value) in (int, float) else _converted)(
            quantiser, value
        )
        for quantiser, value in by_quantiser(scales, zero_points, roles).items()
    }


def layer_quantisers(scales: Values, zero_points: Values) -> dict[str, np.ndarray]:
    """As vectors, where they have at most one axis that is longer than 1."""
    found = quantisers(scales, zero_points)
    if (zero := found.get("weights_zero_point")) is not None and zero.size and not zero.any():
        del found[
            "weights_zero_point"
        ]  # As most are, and any other rules out the quickest kernels.
    return {
        name: v.reshape(-1) if v.ndim > 1 and v.size in v.shape else v for name, v in found.items()
    }


def _anywhere(value: Any, argument: str) -> Any:
    if type(value) is np.ndarray:
        return as_array(value, argument)
    return OnDevice(value, argument) if is_on_device(value) else as_operand(value, argument)


def named_operands(operands: Iterable[Any]) -> Extras:
    return {f"operand{index}": each for index, each in enumerate(operands)}


def post_op_operands(operands: Any) -> Extras:
    if not isinstance(operands, tuple | list):
        raise TypeError(
            f"operands is a {class_name(operands)}; expected a list of arrays, such as [residual]"
        )
    arrays = (_anywhere(value, f"operands[{index}]") for index, value in enumerate(operands))
    return named_operands(a if type(a) is OnDevice or a.shape else np.reshape(a, 1) for a in arrays)


def extras_of(bias: Any, scales: Values, zero_points: Values, operands: Any) -> Extras:
    """In the order of a primitive's arguments."""
    extras: Extras = {} if bias is None else {"bias": _anywhere(bias, "bias")}
    if scales is not None or zero_points is not None:
        extras |= layer_quantisers(scales, zero_points)
    if type(operands) is not tuple or operands:
        extras |= post_op_operands(operands)
    return extras
