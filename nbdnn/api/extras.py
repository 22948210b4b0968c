"""The arrays of a call beyond its main ones: the bias, scales, zero points and operands."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from nbdnn.api.operands import Operand, as_operand
from nbdnn.eltwise.attributes import QUANTISERS, ROLES, by_role, check_values, spelled
from nbdnn.layouts.arrays import class_name
from nbdnn.layouts.dtypes import numpy_type

Values = Mapping[str, Any] | None
Extras = dict[str, Operand]


def _converted(name: str, value: Any, dtype: str) -> np.ndarray:
    values = np.asarray(as_operand(value, name := spelled(name)))
    with np.errstate(all="ignore"):
        converted = np.array(values, numpy_type(dtype), order="C", ndmin=1)
    if dtype == "f32":
        check_values(name, converted, dtype)
    elif (wrong := values != converted).any():
        raise ValueError(
            f"{name} has the value {values.reshape(wrong.shape)[wrong][0]}; "
            "expected a whole number in the range of its tensor's type"
        )
    converted.flags.writeable = False
    return converted


_converted_number = lru_cache(maxsize=1024)(_converted)


def quantisers(
    scales: Values, zero_points: Values, roles: Sequence[str] = ROLES
) -> dict[str, np.ndarray]:
    """Checked copies in their arguments' types, by their arguments' names."""
    found = {}
    for (argument, (suffix, dtype)), given in zip(QUANTISERS.items(), (scales, zero_points)):
        for role, value in by_role(given, argument, roles):
            convert = _converted_number if type(value) in (int, float) else _converted
            found[role + suffix] = convert(role + suffix, value, dtype)
    return found


def check_zero_points(extras: Mapping[str, Any], types: Mapping[str, str]) -> None:
    """`types` has the type of each role."""
    for role, dtype in types.items():
        if (name := role + "_zero_point") in extras:
            check_values(spelled(name), extras[name], dtype)


def layer_quantisers(scales: Values, zero_points: Values) -> dict[str, np.ndarray]:
    """As vectors, where they have at most one axis that is longer than 1."""
    found = quantisers(scales, zero_points)
    if "weights_zero_point" in found and not found["weights_zero_point"].any():
        del found[
            "weights_zero_point"
        ]  # As most are, and any other rules out the quickest kernels.
    return {
        name: v.reshape(-1) if v.ndim > 1 and v.size in v.shape else v for name, v in found.items()
    }


def post_op_operands(operands: Any) -> Extras:
    if not isinstance(operands, tuple | list):
        raise TypeError(
            f"operands is a {class_name(operands)}; expected a list of arrays, such as [residual]"
        )
    arrays = (as_operand(value, f"operands[{index}]") for index, value in enumerate(operands))
    return {
        f"operand{i}": each if each.shape else np.reshape(each, 1) for i, each in enumerate(arrays)
    }


def extras_of(bias: Any, scales: Values, zero_points: Values, operands: Any) -> Extras:
    """In the order of a primitive's arguments."""
    extras: Extras = {} if bias is None else {"bias": as_operand(bias, "bias")}
    if scales is not None or zero_points is not None:
        extras |= layer_quantisers(scales, zero_points)
    if type(operands) is not tuple or operands:
        extras |= post_op_operands(operands)
    return extras
