"""What this machine says about its CPU."""

from __future__ import annotations

from functools import cache
from pathlib import Path

import archspec.cpu
import llvmlite.binding as llvm

_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")


@cache
def microarchitecture() -> archspec.cpu.Microarchitecture:
    return archspec.cpu.host()


@cache
def reported_features() -> frozenset[str]:
    """Features that both the CPU and the operating system support, by their LLVM names.

    archspec loses features when a virtual machine hides an unrelated flag, so these amend it.
    """
    try:
        return frozenset(name for name, on in llvm.get_host_cpu_features().items() if on)
    except RuntimeError:  # LLVM cannot ask on every platform.
        return frozenset()


def cpu_name() -> str:
    return f"{llvm.get_host_cpu_name()} (archspec: {microarchitecture().name})"


def data_cache_bytes(level: int) -> int | None:
    """The size of one core's data cache, where the system publishes it."""
    for index in _CACHES.glob("index*"):
        try:
            found, kind, size = ((index / f).read_text().strip() for f in ("level", "type", "size"))
        except OSError:
            continue
        if found == str(level) and kind != "Instruction":
            return int(size.removesuffix("K")) * 1024
    return None
