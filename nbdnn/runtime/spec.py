"""What a plan says about the kernels that it needs, without importing Numba."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from nbdnn.simd.shape import Static


@dataclass(frozen=True)
class Spec(Static):
    """One specialisation of a kernel. Its `repr` must tell it from every other.

    `factory` names, as "module:function", the function that builds the kernel from the spec. It is
    imported only if the kernel cache misses, which spares a warm start all of Numba.
    """

    factory: ClassVar[str]
    # Scalar kernels are compiled once, for the portable target, and serve all.
    scalar: ClassVar[bool] = False


@dataclass(frozen=True)
class Call:
    """A kernel bound to its plan. As a field of another plan, kernels can call it."""

    kernel: Spec | None
    plan: tuple[Any, ...]

    def __call__(self, *arguments: Any) -> int:
        raise TypeError("only a kernel can call a kernel")


# For a field that this plan never calls, so that nothing is compiled for it.
NO_CALL = Call(None, ())
