"""What the requests share that take one tensor to one result: eltwise, pooling and upsampling."""

from __future__ import annotations

from dataclasses import dataclass

from nbdnn.layouts.dtypes import is_float
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.runtime.lazy import lazy
from nbdnn.runtime.program import Ref

DIRECTIONS = ("forward", "backward")


@dataclass(frozen=True, init=False, repr=False)
class UnaryDesc:
    kind: str
    tensors: tuple[tuple[str, MemoryDesc], ...]  # the input, the result, and then any others

    def _set_tensors(self, kind: str, tensors: dict[str, MemoryDesc]) -> None:
        if (gradient := tensors.get("diff_src")) and not is_float(gradient.dtype):
            raise TypeError(f"diff_src has type {gradient.dtype}; expected a float")
        vars(self).update(kind=kind, tensors=tuple(tensors.items()))

    @lazy
    def arguments(self) -> dict[str, MemoryDesc]:
        return dict(self.tensors)

    @lazy
    def refs(self) -> dict[str, Ref]:
        """Where a schedule finds each argument."""
        return {name: Ref(index) for index, name in enumerate(self.arguments)}

    @property
    def outputs(self) -> tuple[str, ...]:
        return (self.tensors[1][0],)


def check_concrete(src: object) -> None:
    if not isinstance(src, MemoryDesc) or src.is_any:
        raise TypeError(f"src is {src!r}; expected a MemoryDesc with a concrete layout")


def resolved_like(
    model: MemoryDesc, desc: MemoryDesc | None, argument: str, shape: tuple[int, ...]
) -> MemoryDesc:
    """`desc`, with the model's type and order of axes as far as it leaves those open."""
    if not isinstance(desc, MemoryDesc | None):
        raise TypeError(f"{argument} is a {type(desc).__name__}; expected a MemoryDesc")
    if desc and desc.shape != shape:
        raise ValueError(f"{argument} has shape {desc.shape}; expected {shape}")
    return desc if desc and not desc.is_any else MemoryDesc(shape, (desc or model).dtype, model.tag)
