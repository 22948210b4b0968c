"""What implementations share that prepare copies, and then run another found by a nested search."""

from __future__ import annotations

from collections.abc import Mapping

from nbdnn.conv.desc import ConvDesc
from nbdnn.dispatch.primitive import PrimitiveDesc
from nbdnn.dispatch.registry import listed, nested_search
from nbdnn.runtime.program import Engine, Ref, Step

CONVERTERS = ("widened", "in_words", "compensated")


def inner_search(request: ConvDesc, engine: Engine, *exclude: str) -> PrimitiveDesc:
    return nested_search(
        request, engine, tuple(n for n in (*exclude, "reference") if n in listed(request.kind))
    )


def nested_steps(outer: ConvDesc, inner: PrimitiveDesc, replaced: Mapping[str, Ref]) -> list[Step]:
    """The inner steps, on the outer arguments of the same names or on those `replaced`."""
    refs = {**outer.refs, **replaced}
    return inner.schedule.rebound({ref.array: refs[name] for name, ref in inner.desc.refs.items()})
