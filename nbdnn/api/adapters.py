"""The way up from the array functions to the adapters, each loaded by the first array it serves."""

from __future__ import annotations

import sys
from functools import cache
from importlib import import_module
from typing import Any, NoReturn

from nbdnn.layouts.arrays import not_in_host_memory

LEAST_CAPABILITY = 8  # The first with bf16 and tf32 on tensor cores.


@cache
def gpu() -> Any:
    try:
        return import_module("nbdnn.gpu.calls")
    except ModuleNotFoundError as error:
        if error.name not in ("torch", "triton"):
            raise
        raise TypeError(
            f"an array is on a GPU, and {error.name} is not installed; expected arrays in host "
            "memory, or the extra: pip install 'nbdnn[gpu]'"
        ) from error


def dask_adapter(array: Any) -> Any:
    """`nbdnn.dask`, if this is a Dask array."""
    is_lazy = isinstance(array, getattr(sys.modules.get("dask.array"), "Array", ()))
    return import_module("nbdnn.dask") if is_lazy else None


class OnDevice:
    """A bias or an operand on a GPU. A call on the CPU fails at its first look at one."""

    def __init__(self, array: Any, argument: str) -> None:
        self.array, self.argument = array, argument

    def __getattr__(self, name: str) -> NoReturn:
        raise not_in_host_memory(self.array, self.argument)
