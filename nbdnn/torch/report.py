"""Which layers of a model run on nbdnn, and why the others do not."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field

from torch import nn

NO_PRIMITIVE = "nbdnn has no kernel for it"


@dataclass(repr=False)
class Report:
    """`taken` says how each layer runs on nbdnn, and `left` why each other stays with PyTorch."""

    taken: dict[str, str] = field(default_factory=dict)
    left: dict[str, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        lines = []
        for heading, layers in (("On nbdnn", self.taken), ("Left with PyTorch", self.left)):
            names: dict[str, list[str]] = {}
            for name, remark in layers.items():
                names.setdefault(remark, []).append(name or "(the model)")
            lines += [f"{heading}: {len(layers)}"]
            lines += [f"  {remark}: {', '.join(each)}" for remark, each in names.items()]
        return "\n".join(lines)

    def forget(self, module: str) -> None:
        """Drop what was said of a module, and of all within it."""
        for layers in (self.taken, self.left):
            for name in [*layers]:
                if not module or f"{name}.".startswith((f"{module}.", f"{module}:")):
                    del layers[name]

    def warn_of_convolutions(self, model: nn.Module) -> None:
        missed = [
            f"{name or 'the model'} ({self.left[name]})"
            for name, module in model.named_modules()
            if name in self.left and isinstance(module, nn.modules.conv._ConvNd)
        ]
        if missed:
            warnings.warn(f"convolutions left with PyTorch: {'; '.join(missed)}", stacklevel=3)
