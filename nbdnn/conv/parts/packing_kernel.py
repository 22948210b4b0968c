"""The kernel side of `packing.py`."""

from __future__ import annotations

from typing import Any

from nbdnn.conv.parts.packing import PanelSource
from nbdnn.runtime.frontend import njit
from nbdnn.runtime.record_types import BYTES, view
from nbdnn.simd.values import Pointer


@njit
def stored_chunk(
    data: Any, source: PanelSource, weights: Pointer, group: int, panel: int, chunk: int
) -> Any:
    strides = source.strides
    return view(
        data, weights, group * strides.group + panel * strides.panel + chunk * strides.chunk
    )


@njit
def pack_chunk(
    source: PanelSource, plain: Pointer, packed: Pointer, panel: int, chunk: int
) -> None:
    variant = 2 * (panel == source.panels - 1) + (chunk == source.chunks - 1)
    steps = source.packings[variant].steps
    for index in range(len(steps)):
        step = steps[index]
        src = view(BYTES, plain, step.pointers[0].offset_bytes)
        dst = view(BYTES, packed, step.pointers[1].offset_bytes)
        for item in range(step.items):
            step.call(item, dst, src, dst)
