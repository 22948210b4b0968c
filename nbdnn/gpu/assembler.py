"""Keeps from ptxas the one instruction that it is known to assemble wrongly.

LLVM narrows sums of small indices, such as taps, to pairs of 16 bits. ptxas 12.8 and 12.9 can drop
the constant of such a sum (Triton's issue 11581), and the kernel then reads the wrong elements.
"""

from __future__ import annotations

import re
from typing import Any

import triton
from triton.runtime.cache import get_cache_manager

_PAIRED_SUM = re.compile(r"add\.[su]16x2\s+(\S+), (\S+), (\S+);")
_TWO_SUMS = (
    r"{ .reg .b16 a0, a1, b0, b1; mov.b32 {a0, a1}, \2; mov.b32 {b0, b1}, \3; "
    r"add.s16 a0, a0, b0; add.s16 a1, a1, b1; mov.b32 \1, {a0, a1}; }"
)


def compile_safely(source: Any, target: Any, options: dict[str, Any]) -> Any:
    kernel = triton.compile(source, target, options)
    ptx, found = _PAIRED_SUM.subn(_TWO_SUMS, kernel.asm["ptx"])
    if not found:
        return kernel
    path = get_cache_manager(kernel.hash).put(ptx, "unpaired.ptx")
    return triton.compile(source, target, options | {"ir_override": path})
