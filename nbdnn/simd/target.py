"""All that planning and code generation know about a CPU, as data."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

import archspec.cpu

from nbdnn.simd.shape import Static

# In plain moves. Without an instruction, a masked move tests for a whole vector, and else goes
# lane by lane.
_COST_OF_EMULATED_MASK = 4
GRANULE_BYTES = 16  # Scalable vectors are a multiple of this.


@dataclass(frozen=True)
class Dot(Static):
    """An instruction that adds the products of `width` narrow pairs to each 32-bit lane."""

    src: str
    weights: str
    width: int
    feature: str
    accumulates: bool = True


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    microarchitecture: str  # archspec's name for the baseline
    triple: str
    vector_bytes: int
    registers: int
    features: tuple[str, ...] = ()  # LLVM's names, beyond the baseline
    optional_features: tuple[str, ...] = ()  # taken where the CPU reports them
    attributes: tuple[str, ...] = ()  # for each LLVM function
    scalable: bool = False  # whether the CPU's vectors could have another length
    fused_multiply_add: bool = True
    least_masked_bytes: int | None = None  # of the elements that masked moves take
    permutes: tuple[tuple[int, int], ...] = ()  # (itemsize, lanes) that run-time numbers can pick
    dots: tuple[Dot, ...] = ()
    look_up_feature: str | None = None  # for a table of 256 bytes
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    register_tile: tuple[int, int] | None = None  # (rows, vectors), for plans to take if they can

    @property
    def family(self) -> str:
        return str(archspec.cpu.TARGETS[self.microarchitecture].family.name)

    @property
    def cpu(self) -> str:
        """LLVM's name for the baseline."""
        releases = archspec.cpu.TARGETS[self.microarchitecture].compilers.get("clang", [])
        current = (r["name"] for r in releases if r["versions"].endswith(":") and "name" in r)
        return str(next(current, "generic"))

    def lanes(self, itemsize: int) -> int:
        return self.vector_bytes // itemsize

    def has_masks(self, itemsize: int) -> bool:
        return self.least_masked_bytes is not None and itemsize >= self.least_masked_bytes

    def masked_cost(self, itemsize: int) -> int:
        return 1 if self.has_masks(itemsize) else _COST_OF_EMULATED_MASK

    def dot(self, src: str) -> Dot | None:
        return next((d for d in self.dots if d.src == src and d.feature in self.features), None)

    @property
    def looks_up_bytes(self) -> bool:
        return self.look_up_feature in self.features

    def __repr__(self) -> str:
        return f"<Target {self.name}>"


@cache
def of_any_length(target: Target) -> Target:
    """The target without the attribute that lets LLVM take its vectors' length for granted."""
    return replace(target, attributes=())


@cache
def with_register_tile(target: Target, rows: int, vectors: int) -> Target:
    return replace(target, register_tile=(rows, vectors))
