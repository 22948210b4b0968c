"""The arguments that a convolution's attributes add: scales, zero points and post-ops' operands."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from nbdnn.eltwise.attributes import (
    Attributes,
    check_broadcast,
    check_operand_count,
    quantiser_type,
    spelled,
)
from nbdnn.layouts.dtypes import is_float, itemsize
from nbdnn.layouts.memory_desc import MemoryDesc

# The operands that may have a value for each channel.
PER_CHANNEL = ("weights_scale", "dst_scale", "src_zero_point", "dst_zero_point")


def check_bias_units(bias: MemoryDesc | None, names: Iterable[str]) -> None:
    if bias and not is_float(bias.dtype) and any(name.endswith("_scale") for name in names):
        raise TypeError(
            f"bias has type {bias.dtype}, and scales are given; expected a float bias in real "
            "units. If it is in the units of the sums, as in ONNX, "
            "pass bias * scales['src'] * scales['weights']"
        )


def check_quantised(name: str, types: Mapping[str, str]) -> None:
    """`types` has those of src, weights and dst."""
    if name in ("src_zero_point", "weights_zero_point"):
        role = name.partition("_")[0]
        if types[role] not in ("s8", "u8"):
            raise TypeError(
                f"{spelled(name)} is given, and {role} has type {types[role]}; expected s8 or u8"
            )
    elif types["dst"] != "s32" and min(map(itemsize, types.values())) > 1:
        raise TypeError(
            f"{spelled(name)} is given, and the types are {', '.join(types.values())}; expected "
            "src, weights or the result to have at most 8 bits. To scale floats, use a post-op"
        )


def check_length(name: str, shape: tuple[int, ...], channels: int) -> None:
    if shape != (1,) and (name not in PER_CHANNEL or shape != (channels,)):
        each = f", or {channels}, one per {'input' if name.startswith('src') else 'output'} channel"
        raise ValueError(
            f"{spelled(name)} has shape {shape}; expected one value" + each * (name in PER_CHANNEL)
        )


def described_operands(
    attributes: Attributes, given: Sequence[MemoryDesc], tensors: Mapping[str, MemoryDesc]
) -> dict[str, MemoryDesc]:
    """`tensors` has what is read as "src", the "weights", and what is written as "dst"."""
    found, dst = {}, tensors["dst"]
    grouped = len(tensors["weights"].shape) > len(dst.shape)
    for name, mask in attributes.masks().items():
        check_quantised(name, {role: tensor.dtype for role, tensor in tensors.items()})
        per_channel = (3 if grouped else 1) if name == "weights_scale" else 2
        if mask not in (allowed := (0, per_channel)[: 1 + (name in PER_CHANNEL)]):
            raise ValueError(f"{spelled(name)} has the mask {mask}; expected one of {allowed}")
        channels = tensors["src" if name.startswith("src") else "dst"].shape[1]
        found[name] = MemoryDesc((channels if mask else 1,), quantiser_type(name), "a")
    if not isinstance(given, tuple | list) or not all(
        isinstance(each, MemoryDesc) for each in given
    ):
        raise TypeError(f"operands is {given!r}; expected a list of MemoryDesc")
    check_operand_count(attributes, len(given))
    for index, operand in enumerate(given):
        check_broadcast(f"operands[{index}]", operand, dst.shape)
        found[f"operand{index}"] = operand
    return found
