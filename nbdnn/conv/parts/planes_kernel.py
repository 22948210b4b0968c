"""The kernel side of `planes.py`."""

from __future__ import annotations

from typing import Any

from nbdnn.conv.parts.boxes_kernel import Box, Range
from nbdnn.conv.parts.planes import Planes
from nbdnn.conv.parts.staging_kernel import clear, is_inside, stage
from nbdnn.runtime.frontend import njit
from nbdnn.simd.values import Pointer


@njit
def stage_planes(
    vector: Any, planes: Planes, image: Pointer, box: Box, channels: Range, staged: Pointer
) -> None:
    _, (d0, d1), (h0, h1), (w0, w1) = box
    halo, step = planes.halo, planes.staging.step
    extent = d1 - d0 + halo.d, h1 - h0 + halo.h, w1 - w0 + halo.w
    for index in range(len(planes.phases)):
        phase = planes.phases[index]
        origin = d0 * step.d + phase.d, h0 * step.h + phase.h, w0 * step.w + phase.w
        if not is_inside(planes.staging, origin, extent):
            clear(vector, staged + phase.staged, planes.staging.staged.n)
        stage(
            planes.staging, image, origin, extent, channels[0], channels[1], staged + phase.staged
        )
