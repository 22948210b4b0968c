"""One child process per setting, since libraries fix their threads and instructions at load."""

from __future__ import annotations

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar
from unittest import mock

import nbdnn

Result = TypeVar("Result")

# By the bytes in our target's vectors. PyTorch and OpenVINO embed oneDNN, and so obey it too.
_INSTRUCTION_LIMITS = {
    32: {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"},
    16: {"ONEDNN_MAX_CPU_ISA": "SSE41", "ATEN_CPU_CAPABILITY": "default"},
}

# Idle threads must soon stop spinning, or they take the cores from the next runner's turn.
_SHORT_SPINS = {"GOMP_SPINCOUNT": "30000", "KMP_BLOCKTIME": "1", "OPENBLAS_NUM_THREADS": "1"}


def run_in_child(
    job: Callable[[], Result], threads: int | None, target: str | None, short_spins: bool = True
) -> Result:
    """The result of `job`, with every library held to one setting. `None` is nbdnn's default."""
    count = str(threads or nbdnn.get_num_threads())
    target = target or nbdnn.current_target().name
    with nbdnn.use_target(target):
        limits = _INSTRUCTION_LIMITS.get(nbdnn.current_target().vector_bytes, {})
    setting = {"NBDNN_TARGET": target, "NBDNN_NUM_THREADS": count, "OMP_NUM_THREADS": count}
    with (
        mock.patch.dict(
            os.environ, setting | limits | (_SHORT_SPINS if short_spins else {}) | _loader_path()
        ),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child,
    ):
        return child.submit(job).result()


def _loader_path() -> dict[str, str]:
    """oneDNN's folder first: it may need a newer C++ runtime than the one NumPy would load."""
    library = os.environ.get("ONEDNN_LIBRARY")
    if not library:
        return {}
    folders = (os.path.dirname(library), os.environ.get("LD_LIBRARY_PATH"))
    return {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}
