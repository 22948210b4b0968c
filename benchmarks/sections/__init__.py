"""The tables of the report, by the names of their markers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from benchmarks.figures import Figure
from benchmarks.sections import eltwise, models, ndimage, overheads, reorder, throughput


class Section(NamedTuple):
    """`target` is `None` for the best that the CPU has."""

    measure: Callable[[], Iterator[Figure]]
    target: str | None = None
    short_spins: bool = True


SECTIONS = {
    "auto": Section(throughput.auto),
    "auto-avx2": Section(throughput.auto_on_avx2, "avx2"),
    "inference": Section(models.inference, short_spins=False),
    "training": Section(models.training, short_spins=False),
    "other-networks": Section(models.other_networks, short_spins=False),
    "example-start": Section(models.example_start, short_spins=False),
    "pooling": Section(models.pooling),
    "chains": Section(throughput.chains),
    "choices": Section(throughput.choices),
    "direct": Section(partial(throughput.direct, at_least=0.97)),
    "direct-avx2": Section(partial(throughput.direct, at_least=0.95), "avx2"),
    "backward-data": Section(partial(throughput.backward, "backward_data")),
    "backward-weights": Section(partial(throughput.backward, "backward_weights")),
    "deconvolution": Section(throughput.deconvolution),
    "plain": Section(throughput.plain),
    "f64": Section(throughput.f64),
    "types": Section(throughput.narrow_types),
    "fusion": Section(throughput.fusion),
    "eltwise": Section(eltwise.floats),
    "eltwise-bytes": Section(eltwise.bytes_),
    "filters": Section(throughput.filters),
    "ndimage": Section(ndimage.against_scipy),
    "peers": Section(throughput.all_peers),
    "reorder": Section(reorder.against_copy),
    "tiny": Section(overheads.tiny_call),
    "start": Section(overheads.process_start),
    "new-size": Section(overheads.new_image_size),
}
