"""The roofline: each race's speeds, under the limits that arithmetic and memory set."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from nbdnn.conv.strings import format_problem
from nbdnn.layouts.display import counted
from nbdnn.layouts.dtypes import numpy_type, type_name
from nbdnn.runtime.program import Engine, current_engine
from nbdnn.tools import timing
from nbdnn.tools.racing import Race

_MARGIN = 3  # A factor, since both axes are logarithmic.


class Limits(NamedTuple):
    operations_per_second: float
    bytes_per_second: float


def measure_limits(dtype: DTypeLike = "f32") -> Limits:
    """The peak of multiply-adds and the rate of reading main memory, with the current settings."""
    if (name := type_name(dtype)) not in ("f32", "f64"):
        raise ValueError(f"dtype is {dtype!r}; expected float32 or float64")
    return _limits(name, current_engine())


def _limits(dtype: str, engine: Engine) -> Limits:
    from nbdnn.tools.peak import fma_peak, read_peak  # Late, since it imports Numba.

    (multiply, operations), (read, nbytes) = fma_peak(numpy_type(dtype), engine), read_peak(engine)
    multiplying, reading = timing.race([multiply, read])
    return Limits(operations / multiplying, nbytes / reading)


def roofline(
    races: Race | Mapping[str, Race], *, limits: Limits | None = None, ax: Any = None
) -> Any:
    """Plot a race of convolutions, or several by label, and return Matplotlib's axes.

    `limits` are by default measured now, for the races' target and threads.
    """
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError('roofline needs Matplotlib: pip install "nbdnn[plot]"') from error
    labelled = _labelled(races)
    if not isinstance(limits, Limits | None):
        raise TypeError(f"limits is {limits!r}; expected what measure_limits returns")
    engine = next(iter(labelled.values())).engine
    is_wide = all(race.request.arithmetic.sums == "f64" for race in labelled.values())
    peak, bandwidth = np.divide(limits or _limits("f64" if is_wide else "f32", engine), 1e9)
    ax = ax or plt.subplots(figsize=(9, 5.5), layout="constrained")[1]

    points: dict[str, list[tuple[float, float]]] = {}
    for label, race in labelled.items():
        assert race.operations
        intensity = race.operations / race.least_bytes
        ax.axvline(intensity, color="0.88", zorder=0)
        place = {"transform": ax.get_xaxis_transform(), "rotation": 90, "ha": "right"}
        ax.text(intensity, 0.02, label, color="0.4", size="small", **place)
        for entrant in race.entrants:
            if entrant.seconds:
                rate = race.operations / entrant.seconds / 1e9
                points.setdefault(entrant.name, []).append((intensity, rate))
    ridge = peak / bandwidth
    intensities = [ridge, *(x for each in points.values() for x, _ in each)]
    roof = np.array([min(intensities) / _MARGIN, ridge, max(intensities) * _MARGIN])
    label = f"{bandwidth:.0f} GB/s, {peak:.0f} GFLOP/s"
    ax.loglog(roof, np.minimum(peak, roof * bandwidth), color="black", label=label)
    for (name, each), marker in zip(points.items(), cycle("osD^vPX")):
        ax.plot(*zip(*each), marker, label=name)
    ax.set(xlabel="operations per byte", ylabel="GFLOP/s", xlim=roof[::2])
    ax.set_ylim(bottom=ax.get_ylim()[0] / _MARGIN)  # Room for the labels.
    ax.yaxis.set_major_locator(plt.LogLocator(subs=(1, 2, 5)))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")
    ax.set_title(f"{engine.target.name}, {counted(engine.threads, 'thread')}")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def _labelled(races: Any) -> dict[str, Race]:
    every = [*races.values()] if isinstance(races, Mapping) else [races]
    if not every or not all(isinstance(race, Race) for race in every):
        raise TypeError("races is not what race returns; expected that, or a dict of such by label")
    for race in every:
        if not race.operations:
            raise ValueError(f"races has {race.request}; expected convolutions that are not empty")
        if race.engine != every[0].engine:
            raise ValueError(
                f"races ran on {every[0].engine} and on {race.engine}; expected one target and "
                "thread count, as each has a roof of its own"
            )
    if isinstance(races, Mapping):
        return dict(races)
    return {format_problem(races.request.problem): races}
