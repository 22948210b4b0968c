"""Users' arrays may lack the batch axis, or have channels last; descriptors never do."""

from __future__ import annotations

from collections.abc import Mapping

from nbdnn.api.options import Options
from nbdnn.eltwise.attributes import Attributes, check_operand_count
from nbdnn.eltwise.post_ops import Prelu
from nbdnn.layouts.memory_desc import MemoryDesc, check_broadcast


class DataAxes:
    """Maps between the user's axes of src or dst and (N, C, *spatial)."""

    def __init__(self, shape: tuple[int, ...], options: Options, argument: str) -> None:
        rank = len(options.weights_shape)
        if len(shape) not in (rank, rank - 1):
            axes = "*spatial, C" if options.channels_last else "C, *spatial"
            index = "[..., None]" if options.channels_last else "[None]"
            plain = len(shape) == rank - 2
            raise ValueError(
                f"{argument} has shape {shape}; expected (N, {axes}) or ({axes}) with {rank - 2} "
                f"spatial axes, as weights has shape {options.weights_shape}"
                + f"; for a plain image pass {argument}{index}, or use nbdnn.ndimage, which has "
                "SciPy's flip, centre and borders" * plain
            )
        self.batched = len(shape) == rank
        self.positions = [0, *range(2, rank), 1] if options.channels_last else None

    def logical(self, desc: MemoryDesc) -> MemoryDesc:
        desc = desc if self.batched else desc.split_first_axis(1)
        return desc.permute(self.positions) if self.positions else desc

    def operands(
        self, descs: Mapping[str, MemoryDesc], attributes: Attributes, dst: MemoryDesc
    ) -> dict[str, MemoryDesc]:
        """Those of `descs` that belong to post-ops, with the axes of `dst`."""
        names = [name for name in descs if name.startswith("operand")]
        check_operand_count(attributes, len(names))
        return {
            name: self._operand(f"operands[{index}]", descs[name], dst, isinstance(user, Prelu))
            for index, (name, user) in enumerate(zip(names, attributes.operand_users))
        }

    def _operand(
        self, argument: str, desc: MemoryDesc, dst: MemoryDesc, is_slope: bool
    ) -> MemoryDesc:
        """It broadcasts against the result as in NumPy, but a vector of slopes is per channel."""
        rank, shape, given = len(dst.shape), self.users(dst).shape, desc.shape
        if is_slope and len(given) == 1:
            if given not in ((1,), dst.shape[1:2]):
                raise ValueError(
                    f"{argument} has shape {given}; "
                    f"expected one slope, or {dst.shape[1]}, one per channel"
                )
            return desc.along(1, rank)
        while len(desc.shape) < len(shape):
            desc = desc.split_first_axis(1)
        check_broadcast(argument, desc, shape, given)
        return self.logical(desc)

    def users(self, desc: MemoryDesc) -> MemoryDesc:
        if self.positions:
            desc = desc.permute([self.positions.index(axis) for axis in sorted(self.positions)])
        return desc if self.batched else desc.without_first_axis()
