"""Times the implementations of one problem against each other."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from numbers import Real
from typing import Any, NamedTuple

from nbdnn.conv.desc import ConvDesc
from nbdnn.conv.parts.product import ProductSpec
from nbdnn.dispatch.primitive import PrimitiveDesc
from nbdnn.dispatch.registry import Search, search
from nbdnn.layouts.checks import integers
from nbdnn.layouts.display import counted, html_table, text_table
from nbdnn.runtime.program import Engine
from nbdnn.simd.target import with_register_tile
from nbdnn.tools import timing
from nbdnn.tools.judging import Judge
from nbdnn.tools.plans import plan
from nbdnn.tools.subjects import check_on_cpu, search_of

_HEADINGS = ("implementation", "time", "vs. best", "GFLOP/s", "estimated cycles", "error")
_LEAST_SLOW_SECONDS = 0.25


class Entrant(NamedTuple):
    """A peer has no `pd`, and its answer is not checked. A wrong answer is not timed."""

    name: str
    seconds: float | None
    error: float | None
    pd: PrimitiveDesc | None

    @property
    def is_wrong(self) -> bool:
        return self.seconds is None


@dataclass(frozen=True, repr=False)
class Race:
    """`entrants` has the fastest first, and `race[name]` gives one of them."""

    request: Any
    engine: Engine
    entrants: tuple[Entrant, ...]
    chosen: str  # what the dispatcher runs
    reference: str  # whose answer the others are held to

    def __getitem__(self, name: str) -> Entrant:
        by_name = {entrant.name: entrant for entrant in self.entrants}
        if name not in by_name:
            raise KeyError(f"name is {name!r}; expected one of {tuple(by_name)}")
        return by_name[name]

    @property
    def operations(self) -> int | None:
        """For a convolution: the multiplies and adds of the direct algorithm."""
        return self.request.problem.operations() if isinstance(self.request, ConvDesc) else None

    @property
    def least_bytes(self) -> int:
        """What a run moves if it touches each element once."""
        tensors = self.request.arguments.values()
        return sum(math.prod(each.shape) * each.numpy_dtype.itemsize for each in tensors)

    def _table(self) -> tuple[str, tuple[str, ...], list[tuple[str, ...]]]:
        target, threads = self.engine
        caption = f"{self.request}\ntarget {target.name}, up to {counted(threads, 'thread')}"
        return caption, _HEADINGS, [*map(self._row, self.entrants)]

    def _row(self, entrant: Entrant) -> tuple[str, ...]:
        name, seconds, error, pd = entrant
        figures = "WRONG", "", ""
        if seconds and (best := self.entrants[0].seconds):
            rate = f"{self.operations / seconds / 1e9:.1f}" if self.operations else ""
            figures = timing.format_seconds(seconds), f"{seconds / best:.2f}x", rate
        verdict = "not checked" if error is None else f"{error:.1e}"
        return (
            name + " *" * (name == self.chosen),
            *figures,
            f"{pd.cycles:,.0f}" if pd and math.isfinite(pd.cycles) else "",
            "sets the answer" if name == self.reference else verdict,
        )

    def __repr__(self) -> str:
        return text_table(*self._table())

    def _repr_html_(self) -> str:
        return html_table(*self._table())


def race(
    subject: Any,
    *,
    only: str | Iterable[str] = "*",
    register_tiles: Iterable[tuple[int, int]] = (),
    peers: Mapping[str, Callable[[], object]] | None = None,
    inputs: Mapping[str, Any] | None = None,
    seconds: float = 0.5,
) -> Race:
    """Check each implementation that accepts `subject`, and time them in alternating turns.

    Args:
        only: names or patterns, which choose Winograd's tile or the block of output channels:
            `["winograd_f[24]", "direct_oc8"]`.
        register_tiles: (rows, vectors) of the matrix kernel's accumulators. Each implementation
            also enters with each of these that its plan can take.
        peers: other functions to time in the same turns, by name. They take no arguments.
        inputs: values by a primitive's keywords, which are copied. The rest are random.
        seconds: about how long the timing lasts, after compiling and checking.
    """
    found = search_of(subject)
    engine, peers = found.best.engine, _mapping(peers, "peers")
    check_on_cpu(engine, "subject")
    if not isinstance(seconds, Real) or not 0 <= seconds < math.inf:
        raise ValueError(f"seconds is {seconds!r}; expected a finite number, 0 or more")
    selected = _selected(found, only)
    pds = {pd.full_name: pd for pd in selected}
    for size in _sequence(register_tiles, "register_tiles"):
        pds |= _with_tile(found, [pd.name for pd in selected], size)
    for name, peer in peers.items():
        if not callable(peer):
            raise TypeError(f"peers[{name!r}] is a {type(peer).__name__}; expected a function")
        if name in pds:
            raise ValueError(f"peers has the key {name!r}; expected no implementation's name")

    judge = Judge(found.request, engine, _mapping(inputs, "inputs"))
    runners, errors, times = dict(peers), {}, {}
    for name, pd in pds.items():
        run, once, errors[name] = judge.examine(pd)
        if errors[name] > judge.tolerance:
            continue
        # The reference may take minutes, and never has to compile in its first run.
        if pd is judge.reference and once > max(seconds, _LEAST_SLOW_SECONDS):
            times[name] = once
        else:
            runners[name] = run
    if runners:
        times |= zip(runners, timing.race([*runners.values()], seconds))
    entrants = (Entrant(n, times.get(n), errors.get(n), pds.get(n)) for n in (*pds, *peers))
    ranked = sorted(entrants, key=lambda entrant: entrant.seconds or math.inf)
    return Race(
        found.request, engine, tuple(ranked), found.best.full_name, judge.reference.full_name
    )


def _mapping(value: Any, argument: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping | None):
        raise TypeError(f"{argument} is a {type(value).__name__}; expected a dict")
    return value or {}


def _sequence(value: Any, argument: str) -> list[Any]:
    if not isinstance(value, Iterable):
        raise TypeError(f"{argument} is {value!r}; expected a list")
    return [value] if isinstance(value, str) else [*value]


def _selected(found: Search, only: str | Iterable[str]) -> list[PrimitiveDesc]:
    names, selected = tuple(pd.name for pd in found.accepted), []
    for pattern in _sequence(only, "only"):
        if not isinstance(pattern, str):
            raise TypeError(f"only has {pattern!r}; expected names, such as {names[0]!r}")
        matching = [
            pd for pd in found.accepted if pattern == pd.full_name or fnmatchcase(pd.name, pattern)
        ]
        if not matching:
            reasons = (f", but {n} {why}" for n, why in found.skipped if fnmatchcase(n, pattern))
            raise ValueError(f"only has {pattern!r}{next(reasons, '')}; expected any of {names}")
        selected += matching
    if not selected:
        raise ValueError(f"only is empty; expected any of {names}")
    return selected


def _with_tile(found: Search, names: list[str], size: Any) -> dict[str, PrimitiveDesc]:
    """Those of the named implementations whose matrix kernel takes this register tile."""
    size = integers(size, "an entry of register_tiles")
    if len(size) != 2 or min(size) < 1:
        raise ValueError(f"register_tiles has {size}; expected positive pairs (rows, vectors)")
    target, threads = found.best.engine
    variants = {}
    for pd in search(found.request, Engine(with_register_tile(target, *size), threads)).accepted:
        if pd.name in names and pd.offer.schedule:
            specs = (kernel.spec for kernel in plan(pd).kernels)
            if size in ((s.acc.rows, s.acc.vectors) for s in specs if isinstance(s, ProductSpec)):
                variants[f"{pd.full_name} {size[0]}x{size[1]}"] = pd
    if not variants:
        raise ValueError(
            f"register_tiles has {size}, which none of {tuple(names)} can take; expected a direct "
            "or Winograd implementation, and a tile of whole blocks of channels whose sums, "
            f"weights and one input fit in {target.registers} registers"
        )
    return variants
