"""The arguments that a convolution's attributes add: scales, zero points and post-ops' operands."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from nbdnn.conv.geometry import check_bias
from nbdnn.eltwise.attributes import Attributes, check_operand_count
from nbdnn.eltwise.quantisers import QUANTISERS, ROLES, Quantiser
from nbdnn.layouts.dtypes import is_float, itemsize
from nbdnn.layouts.memory_desc import MemoryDesc, check_broadcast

_PER_CHANNEL = ("weights_scale", "dst_scale", "src_zero_point", "dst_zero_point")


def _channels(quantiser: Quantiser, channels: tuple[int, int]) -> int:
    return channels[0] if quantiser.role == "src" else channels[1]


def _check_types(quantiser: Quantiser, types: Mapping[str, str]) -> None:
    role = quantiser.role
    if not quantiser.is_scale and role != "dst":
        if types.get(role, "s8") not in ("s8", "u8"):
            raise TypeError(
                f"{quantiser} is given, and {role} has type {types[role]}; expected s8 or u8"
            )
    elif (
        len(types) == len(ROLES)
        and types["dst"] != "s32"
        and min(map(itemsize, types.values())) > 1
    ):
        raise TypeError(
            f"{quantiser} is given, and the types are {', '.join(types.values())}; expected "
            "src, weights or the result to have at most 8 bits. To scale floats, use a post-op"
        )


def check_vectors(
    descs: Mapping[str, MemoryDesc], channels: tuple[int, int], types: Mapping[str, str]
) -> None:
    """The bias, scales and zero points among an array function's arguments.

    `channels` has those of src and dst, and `types` those of the roles, as far as they are known.
    """
    quantisers = [quantiser for name, quantiser in QUANTISERS.items() if name in descs]
    for quantiser in quantisers:
        _check_types(quantiser, types)
        shape, count, varies = (
            descs[quantiser.name].shape,
            _channels(quantiser, channels),
            quantiser.name in _PER_CHANNEL,
        )
        if shape != (1,) and not (varies and shape == (count,)):
            side = "input" if quantiser.role == "src" else "output"
            others = f", or {count}, one per {side} channel" if varies else ""
            raise ValueError(f"{quantiser} has shape {shape}; expected one value{others}")
    if bias := descs.get("bias"):
        check_bias(bias.shape, channels[1])
        if not is_float(bias.dtype) and any(quantiser.is_scale for quantiser in quantisers):
            raise TypeError(
                f"bias has type {bias.dtype}, and scales are given; expected a float bias in real "
                "units. If it is in the units of the sums, as in ONNX, "
                "pass bias * scales['src'] * scales['weights']"
            )


def described_operands(
    attributes: Attributes, given: Sequence[MemoryDesc], tensors: Mapping[str, MemoryDesc]
) -> dict[str, MemoryDesc]:
    """`tensors` has what is read as "src", the "weights", and what is written as "dst"."""
    found, (src, weights, dst) = {}, tensors.values()
    for quantiser, mask in attributes.masks:
        _check_types(quantiser, {role: tensor.dtype for role, tensor in tensors.items()})
        per_channel = (
            2 if quantiser.role != "weights" else 3 if len(weights.shape) > len(dst.shape) else 1
        )
        if mask not in (allowed := (0, per_channel) if quantiser.name in _PER_CHANNEL else (0,)):
            raise ValueError(f"{quantiser} has the mask {mask}; expected one of {allowed}")
        count = _channels(quantiser, (src.shape[1], dst.shape[1])) if mask else 1
        found[quantiser.name] = MemoryDesc((count,), quantiser.dtype, "a")
    if not isinstance(given, tuple | list) or not all(
        isinstance(each, MemoryDesc) for each in given
    ):
        raise TypeError(f"operands is {given!r}; expected a list of MemoryDesc")
    check_operand_count(attributes, len(given))
    for index, operand in enumerate(given):
        check_broadcast(f"operands[{index}]", operand, dst.shape)
        found[f"operand{index}"] = operand
    return found
