"""`python -m benchmarks.dask_memory`: a worker's peak memory on a volume ten times its limit."""

from __future__ import annotations

import argparse
import resource
from collections.abc import Callable

import dask
import dask.array as da
import numpy as np
from distributed import LocalCluster, Worker

import nbdnn

MIB = 1 << 20
SIDE, CHUNK = 1024, 128
WEIGHTS = np.full((3, 3, 3), 1 / 27, np.float32)
# Both repeat the edge once, under which a box filter keeps the volume's sum.
FILTERS: dict[str, Callable[[da.Array], da.Array]] = {
    "ndimage.correlate": lambda volume: nbdnn.ndimage.correlate(volume, WEIGHTS),
    "convolution": lambda volume: nbdnn.convolution(
        volume[None], WEIGHTS[None, None], padding=1, padding_mode="symmetric"
    ),
}


def _peaks(dask_worker: Worker) -> tuple[int, int]:
    """In bytes: the most that this process had resident, and all that it has spilled to disk."""
    metrics = dask_worker.data.cumulative_metrics
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
    return resident, int(metrics["disk-write", "bytes"])


def measure(name: str, volume: da.Array, limit: int) -> tuple[int, int]:
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            memory_limit=limit,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            env={"NBDNN_NUM_THREADS": "1"},
        ) as cluster,
        cluster.get_client() as client,
    ):
        sums = dask.compute(*(each.sum(dtype=float) for each in (volume, FILTERS[name](volume))))
        np.testing.assert_allclose(*sums, rtol=1e-6)
        (peaks,) = client.run(_peaks).values()
        return peaks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=int, default=1024, help="of the worker, in MiB")
    limit = parser.parse_args().limit * MIB
    shape = -(-10 * limit // (4 * SIDE**2)), SIDE, SIDE
    volume = da.random.default_rng(0).random(shape, np.float32, chunks=CHUNK)
    print(f"float32 {shape}, {volume.nbytes // MIB} MiB; limit {limit // MIB} MiB")
    print(f"Dask {dask.__version__}\n\n| Function | Peak resident | Spilled |\n|---|--:|--:|")
    for name in FILTERS:
        resident, spilled = measure(name, volume, limit)
        print(f"| `{name}` | {resident // MIB} MiB | {spilled // MIB} MiB |", flush=True)


if __name__ == "__main__":
    main()
