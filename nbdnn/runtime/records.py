"""Plans as the 64-bit words that kernels read; `record_types.py` is the reading side.

A plan is a `NamedTuple`. Its ints and floats take a word each, and nested tuples lie in place. A
list is a table elsewhere, preceded by its length. A `Call` is a kernel's address and a link to its
plan. Links count words from their own position, so that the whole can be moved.
"""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from nbdnn.runtime.kernels import kernel_address
from nbdnn.runtime.spec import Call, Spec
from nbdnn.simd.target import Target


def encode(plan: tuple[Any, ...], target: Target) -> tuple[np.ndarray, tuple[Spec, ...]]:
    """The words of `plan`, and the kernels that it calls, which are compiled if need be."""
    words: list[int] = []
    links: list[tuple[int, Any]] = []
    kernels: dict[Spec, int] = {}

    def append(fields: Any) -> None:
        for field in fields:
            if type(field) is int:
                words.append(field)
            elif isinstance(field, tuple):
                append(field)
            elif isinstance(field, float):
                words.extend(struct.unpack("q", struct.pack("d", field)))
            elif isinstance(field, Call):
                if field.kernel and field.kernel not in kernels:
                    kernels[field.kernel] = kernel_address(field.kernel, target)
                links.append((len(words) + 1, field.plan))
                words.extend((kernels[field.kernel] if field.kernel else 0, 0))
            elif isinstance(field, list):
                links.append((len(words), field))
                words.append(0)
            else:
                words.append(int(field))

    append(plan)
    for position, linked in links:
        words.append(len(linked))
        words[position] = len(words) - position
        append(linked)
    return np.array(words, np.int64), tuple(kernels)
