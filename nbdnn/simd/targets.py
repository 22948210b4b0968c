"""Instruction sets as rows of data, and the choice among them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import archspec.cpu
import llvmlite.binding as llvm

from nbdnn.simd import host
from nbdnn.simd.shape import Static

_LANE_BY_LANE_COST = 8


class Permute(NamedTuple):
    """An instruction that picks lanes by numbers that are known only at run time."""

    itemsize: int
    lanes: int
    intrinsic: str


@dataclass(frozen=True)
class Dot(Static):
    """An instruction that adds the products of `width` narrow pairs to each 32-bit lane."""

    src: str
    weights: str
    width: int
    feature: str
    intrinsics: tuple[tuple[int, str], ...]  # by lanes
    accumulates: bool = True


@dataclass(frozen=True, eq=False)
class Target:
    """All that code generation and planning know about a CPU."""

    name: str
    microarchitecture: str  # archspec's name for the baseline
    vector_bytes: int
    registers: int
    features: tuple[str, ...] = ()  # LLVM's names, beyond the baseline
    optional_features: tuple[str, ...] = ()  # taken where the CPU reports them
    attributes: tuple[str, ...] = ()  # for each LLVM function
    triple: str = llvm.get_process_triple()
    fused_multiply_add: bool = True
    masked_move_cost: int = 1  # in plain moves; without the instruction they go lane by lane
    least_masked_bytes: int = 4  # Narrower elements go lane by lane.
    permutes: tuple[Permute, ...] = ()
    dots: tuple[Dot, ...] = ()
    shortcuts: tuple[tuple[str, str, str], ...] = ()  # the job, its feature, and the intrinsic
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10

    @property
    def cpu(self) -> str:
        """LLVM's name for the baseline."""
        releases = archspec.cpu.TARGETS[self.microarchitecture].compilers.get("clang", [])
        current = (r["name"] for r in releases if r["versions"].endswith(":") and "name" in r)
        return str(next(current, "generic"))

    def lanes(self, itemsize: int) -> int:
        return self.vector_bytes // itemsize

    def masked_cost(self, itemsize: int) -> int:
        return self.masked_move_cost if itemsize >= self.least_masked_bytes else _LANE_BY_LANE_COST

    def permute(self, itemsize: int, lanes: int) -> Permute | None:
        return next((each for each in self.permutes if each[:2] == (itemsize, lanes)), None)

    def dot(self, src: str) -> Dot | None:
        return next((d for d in self.dots if d.src == src and d.feature in self.features), None)

    @property
    def instructions(self) -> dict[str, str]:
        """The intrinsics that do a job in one step on this CPU, by the job's name."""
        return {job: name for job, feature, name in self.shortcuts if feature in self.features}

    def __repr__(self) -> str:
        return f"<Target {self.name}>"


_X86_V3 = ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")

_AVX2_PERMUTES = (
    Permute(4, 8, "llvm.x86.avx2.permps"),
    Permute(4, 4, "llvm.x86.avx.vpermilvar.ps"),
)
_AVX512_PERMUTES = (
    Permute(4, 16, "llvm.x86.avx512.permvar.sf.512"),
    Permute(8, 8, "llvm.x86.avx512.permvar.df.512"),
    Permute(8, 4, "llvm.x86.avx512.permvar.df.256"),
)

_BY_BITS = {lanes: str(32 * lanes) for lanes in (4, 8, 16)}
_BYTE_DOTS = tuple((n, "llvm.x86.avx512.vpdpbusd." + bits) for n, bits in _BY_BITS.items())
_BF16_DOTS = tuple((n, "llvm.x86.avx512bf16.dpbf16ps." + bits) for n, bits in _BY_BITS.items())
_S16_DOTS = (
    (4, "llvm.x86.sse2.pmadd.wd"),
    (8, "llvm.x86.avx2.pmadd.wd"),
    (16, "llvm.x86.avx512.pmaddw.d.512"),
)
# AVX2's own product of bytes saturates its pairs, so without VNNI they are widened to 16 bits.
_X86_DOTS = (
    Dot("u8", "s8", 4, "avx512vnni", _BYTE_DOTS),
    Dot("u8", "s8", 4, "avxvnni", _BYTE_DOTS),
    Dot("s16", "s16", 2, "avx2", _S16_DOTS, accumulates=False),
    Dot("bf16", "bf16", 2, "avx512bf16", _BF16_DOTS),
)
_X86_SHORTCUTS = (
    ("convert_f16", "f16c", ""),
    ("scale_v16f32", "avx512f", "llvm.x86.avx512.mask.scalef.ps.512"),
    ("scale_v8f64", "avx512f", "llvm.x86.avx512.mask.scalef.pd.512"),
    ("pack_int16_8", "avx2", "llvm.x86.avx2.packssdw"),
    ("pack_int8_8", "avx2", "llvm.x86.avx2.packsswb"),
    ("pack_uint8_8", "avx2", "llvm.x86.avx2.packuswb"),
    ("pack_int16_16", "avx512bw", "llvm.x86.avx512.packssdw.512"),
    ("pack_int8_16", "avx512bw", "llvm.x86.avx512.packsswb.512"),
    ("pack_uint8_16", "avx512bw", "llvm.x86.avx512.packuswb.512"),
    ("look_up_bytes", "avx512vbmi", "llvm.x86.avx512.vpermi2var.qi.512"),
)
# Widest first.
_ROWS = (
    Target(
        "avx512",
        "x86_64_v4",
        vector_bytes=64,
        registers=32,
        features=(*_X86_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"),
        optional_features=("prfchw", "avx512vbmi", "avx512vnni", "avx512bf16"),
        least_masked_bytes=1,
        permutes=_AVX512_PERMUTES + _AVX2_PERMUTES,
        dots=_X86_DOTS,
        shortcuts=_X86_SHORTCUTS,
        attributes=('"prefer-vector-width"="512"',),
    ),
    Target(
        "avx2",
        "x86_64_v3",
        vector_bytes=32,
        registers=16,
        features=_X86_V3,
        optional_features=("prfchw", "avxvnni"),
        permutes=_AVX2_PERMUTES,
        dots=_X86_DOTS,
        shortcuts=_X86_SHORTCUTS,
    ),
)


@cache
def _runnable() -> dict[str, Target]:
    family = host.microarchitecture().family.name
    reported = host.reported_features()
    portable = Target(
        "portable",
        family,
        vector_bytes=16,
        registers=16,
        fused_multiply_add=False,
        masked_move_cost=_LANE_BY_LANE_COST,
    )
    l1_bytes, l2_bytes = host.data_cache_bytes(1), host.data_cache_bytes(2)
    return {
        row.name: replace(
            row,
            features=row.features + tuple(f for f in row.optional_features if f in reported),
            l1_bytes=l1_bytes or row.l1_bytes,
            l2_bytes=l2_bytes or row.l2_bytes,
        )
        for row in (*_ROWS, portable)
        if archspec.cpu.TARGETS[row.microarchitecture].family.name == family
        and reported.issuperset(row.features)
    }


def available_targets() -> tuple[str, ...]:
    """The names of the targets that this CPU can run, best first."""
    return tuple(_runnable())


def find_target(name: str, argument: str = "target") -> Target:
    if not isinstance(name, str) or name not in _runnable():
        known = any(row.name == name for row in _ROWS)
        fault = "which this CPU cannot run" if known else "which is unknown"
        raise ValueError(f"{argument} is {name!r}, {fault}; expected one of {available_targets()}")
    return _runnable()[name]


@cache
def _default_target() -> Target:
    return find_target(os.environ.get("NBDNN_TARGET") or available_targets()[0], "NBDNN_TARGET")


chosen_target: ContextVar[Target | None] = ContextVar("nbdnn_target", default=None)


def current_target() -> Target:
    """The target that calls from this thread compile for."""
    return chosen_target.get() or _default_target()


@contextmanager
def use_target(name: str) -> Iterator[Target]:
    """Run this thread's calls within the block on another target."""
    token = chosen_target.set(find_target(name))
    try:
        yield current_target()
    finally:
        chosen_target.reset(token)
