"""The lists of implementations, and the search through them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from math import isnan
from numbers import Real
from typing import NamedTuple

from nbdnn.dispatch.cache import forget_all, forgettable
from nbdnn.dispatch.offer import Implementation, Offer, Request, Skip
from nbdnn.dispatch.primitive import PrimitiveDesc
from nbdnn.runtime.program import Engine, current_engine


class UnimplementedError(ValueError):
    """The request makes sense, but no implementation takes it."""


class Search(NamedTuple):
    """The implementations that accept a request, cheapest first, and why the others do not."""

    request: Request
    accepted: tuple[PrimitiveDesc, ...]
    skipped: tuple[tuple[str, str], ...]

    @property
    def best(self) -> PrimitiveDesc:
        if not self.accepted:
            names: dict[str, list[str]] = {}
            for name, reason in self.skipped:
                names.setdefault(reason, []).append(name)
            reasons = "".join(f"\n  {', '.join(each)}: {reason}" for reason, each in names.items())
            raise UnimplementedError(f"no implementation takes {self.request}{reasons}")
        return self.accepted[0]


# A list is replaced, never changed, so that a search in another thread sees a whole one.
_lists: dict[str, dict[str, Implementation]] = {}


def declare(kind: str, implementations: dict[str, Implementation]) -> None:
    """Start the list for a kind of primitive. Where costs tie, the earlier entry wins."""
    _lists[kind] = implementations


def listed(kind: str) -> dict[str, Implementation]:
    if kind not in _lists:
        raise ValueError(f"kind is {kind!r}; expected one of {tuple(_lists)}")
    return _lists[kind]


def _check_name(kind: str, name: str, argument: str) -> None:
    if name not in listed(kind):
        raise ValueError(f"{argument} is {name!r}; expected one of {tuple(_lists[kind])}")


def register(kind: str, name: str) -> Callable[[Implementation], Implementation]:
    """Decorate `function(desc, engine)`, which returns an `Offer` or raises `Skip`.

    It replaces any implementation of the same name, so a notebook cell can be run again.
    """
    listed(kind)
    if not isinstance(name, str):
        raise TypeError(f"name is {name!r}; expected a string")

    def add(implementation: Implementation) -> Implementation:
        if not callable(implementation):
            raise TypeError(f"implementation {name!r} is {implementation!r}; expected a function")
        _lists[kind] = {name: implementation} | _lists[kind] | {name: implementation}
        forget_all()
        return implementation

    return add


def unregister(kind: str, name: str) -> None:
    _check_name(kind, name, "name")
    _lists[kind] = {other: entry for other, entry in _lists[kind].items() if other != name}
    forget_all()


@forgettable
@lru_cache(maxsize=128)
def search(request: Request, engine: Engine, exclude: tuple[str, ...] = ()) -> Search:
    accepted, skipped = [], []
    for name, implementation in listed(engine.list_for(request.kind)).items():
        if name in exclude:
            continue
        try:
            offer = implementation(request, engine)
        except Skip as reason:
            skipped.append((name, str(reason)))
        else:
            _check_offer(name, request, offer)
            accepted.append(PrimitiveDesc(name, offer, engine))
    accepted.sort(key=lambda candidate: candidate.cycles)
    return Search(request, tuple(accepted), tuple(skipped))


def _check_offer(name: str, request: Request, offer: Offer) -> None:
    if not isinstance(offer, Offer):
        raise TypeError(
            f"implementation {name!r} returned {offer!r}; expected it to return an Offer, "
            "or to raise Skip"
        )
    # NaN would leave the other offers out of order.
    if not isinstance(offer.cycles, float | Real) or isnan(offer.cycles):
        raise TypeError(
            f"implementation {name!r} offers cycles={offer.cycles!r}; expected a number"
        )
    if not callable(work := offer.schedule if offer.run is None else offer.run):
        raise TypeError(f"implementation {name!r} offers {work!r} as its work; expected a function")
    if not hasattr(offer.desc, "arguments") or list(offer.desc.arguments) != [*request.arguments]:
        raise TypeError(
            f"implementation {name!r} offers desc={offer.desc!r}; expected the request with its "
            "layouts resolved, as desc.resolve() gives"
        )
    resolved = offer.desc.arguments
    for role, asked in request.arguments.items():
        if resolved[role].is_any or not (asked.is_any or asked == resolved[role]):
            raise ValueError(
                f"implementation {name!r} offers {role} as {resolved[role]} for {asked}; "
                "expected it to resolve each 'any' and to keep every other layout"
            )


def nested_search(request: Request, engine: Engine, exclude: tuple[str, ...] = ()) -> PrimitiveDesc:
    """The best implementation whose schedule can become part of another's, or a `Skip`."""
    for candidate in search(request, engine, exclude).accepted:
        if candidate.offer.schedule:
            return candidate
    raise Skip(f"no nested implementation takes {request}")


def primitive_descs(desc: Request, *, exclude: str | Iterable[str] = ()) -> Iterator[PrimitiveDesc]:
    """Every implementation that accepts `desc`, best first, but those named in `exclude`."""
    if not hasattr(desc, "arguments"):
        raise TypeError(f"desc is a {type(desc).__name__}; expected a descriptor such as ConvDesc")
    names = (exclude,) if isinstance(exclude, str) else tuple(exclude)
    for name in names:
        _check_name(desc.kind, name, "a name in exclude")
    found = search(desc, current_engine(), names)
    return iter((found.best, *found.accepted[1:]))
