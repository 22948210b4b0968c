"""A GPU as dispatch sees it."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple, cast

import torch

from nbdnn.api.adapters import LEAST_CAPABILITY
from nbdnn.runtime.program import Engine

LIST_PREFIX = "gpu_"
_BYTES_PER_CYCLE = 12  # of main memory, for each processor


class Gpu(NamedTuple):
    """All that planning and compiling know about a device."""

    name: str
    ordinal: int  # A compiled kernel is loaded on one device.
    capability: int
    processors: int
    shared_bytes: int

    def cycles_to_move(self, nbytes: int) -> float:
        return nbytes / _BYTES_PER_CYCLE / self.processors


# Triton's interpreter runs on host memory. It gets an H100's plans.
INTERPRETER = Gpu("interpreter", -1, 90, 132, 227 << 10)


class GpuEngine(Engine):
    """Its `target` is a `Gpu`."""

    def list_for(self, kind: str) -> str:
        return LIST_PREFIX + kind


def gpu_of(engine: Engine) -> Gpu:
    return cast(Gpu, engine.target)


@cache
def engine_of(device: torch.device) -> GpuEngine:
    gpu: Any = INTERPRETER
    if device.type == "cuda":
        found: Any = torch.cuda.get_device_properties(device)
        capability = 10 * found.major + found.minor
        if found.major < LEAST_CAPABILITY or not torch.version.cuda:
            raise ValueError(
                f"the arrays are on {device}, a {found.name}; expected an NVIDIA GPU of compute "
                f"capability {LEAST_CAPABILITY}.0 or more"
            )
        sizes = found.multi_processor_count, found.shared_memory_per_block_optin
        gpu = Gpu(f"sm_{capability}", device.index, capability, *sizes)
    return GpuEngine(gpu, 1)
