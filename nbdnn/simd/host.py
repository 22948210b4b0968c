"""What this machine says about its CPU."""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from pathlib import Path

import archspec.cpu
import llvmlite.binding as llvm

_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")
# From Linux's headers: each feature's bit in AT_HWCAP and, from 64 on, in AT_HWCAP2.
_AT_HWCAP, _AT_HWCAP2 = 16, 26
_ARM_BITS = {"neon": 1, "dotprod": 20, "sve": 22, "i8mm": 64 + 13, "bf16": 64 + 14}
_SVE_FORM_BITS = {"i8mm": 64 + 9, "bf16": 64 + 12}
_PR_SVE_GET_VL, _PR_SVE_VL_LEN_MASK = 51, 0xFFFF
_APPLE_KEYS = {"dotprod": "FEAT_DotProd", "i8mm": "FEAT_I8MM", "bf16": "FEAT_BF16"}
# LLVM's names for the cores whose pipelines it can schedule for, by archspec's.
_ARM_TUNINGS = {
    "a64fx": "a64fx",
    **{f"neoverse_{core}": f"neoverse-{core}" for core in ("n1", "n2", "v1", "v2")},
    **{chip: f"apple-{chip}" for chip in ("m1", "m2", "m3", "m4")},
}


@cache
def microarchitecture() -> archspec.cpu.Microarchitecture:
    """As this process sees it: archspec looks through Rosetta, to a CPU that is not for it."""
    found, family = archspec.cpu.host(), llvm.get_process_triple().partition("-")[0]
    return archspec.cpu.TARGETS[family] if family == "x86_64" != found.family.name else found


def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _linux_arm_features() -> set[str]:
    getauxval = _libc().getauxval
    getauxval.restype, getauxval.argtypes = ctypes.c_ulong, [ctypes.c_ulong]
    bits = getauxval(_AT_HWCAP) | getauxval(_AT_HWCAP2) << 64
    found = {name for name, bit in _ARM_BITS.items() if bits >> bit & 1}
    # To LLVM, such a feature stands for its SVE form too.
    return found - {
        name for name, bit in _SVE_FORM_BITS.items() if "sve" in found and not bits >> bit & 1
    }


def _apple_arm_features() -> set[str]:
    def is_set(key: str) -> bool:
        value, size = ctypes.c_int(0), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
        name = f"hw.optional.arm.{key}".encode()
        _libc().sysctlbyname(
            name, ctypes.pointer(value), ctypes.pointer(size), None, ctypes.c_size_t(0)
        )
        return bool(value.value)

    return {"neon", *(name for name, key in _APPLE_KEYS.items() if is_set(key))}


@cache
def reported_features() -> frozenset[str]:
    """Features that both the CPU and the operating system support, by their LLVM names.

    archspec loses features when a virtual machine hides an unrelated flag, so these amend it. On
    Arm, LLVM reads /proc/cpuinfo, which under an emulator is not this CPU's; so ask the kernel.
    """
    if microarchitecture().family.name == "aarch64":
        ask = {"linux": _linux_arm_features, "darwin": _apple_arm_features}.get(sys.platform)
        return frozenset(ask() if ask else {"neon"})
    try:
        return frozenset(name for name, on in llvm.get_host_cpu_features().items() if on)
    except RuntimeError:  # LLVM cannot ask on every platform.
        return frozenset()


def scalable_vector_bytes() -> int:
    """The length that this thread's SVE vectors have, or 0."""
    if "sve" not in reported_features():
        return 0
    return (
        int(max(0, _libc().prctl(_PR_SVE_GET_VL, *[ctypes.c_ulong(0)] * 4))) & _PR_SVE_VL_LEN_MASK
    )


def tuning() -> tuple[str, ...]:
    """Function attributes that change the order of instructions, and never which are allowed."""
    name = _ARM_TUNINGS.get(microarchitecture().name)
    return (f'"tune-cpu"="{name}"',) if name else ()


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
