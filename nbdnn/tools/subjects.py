"""From whatever a user has in hand to the implementations that it stands for."""

from __future__ import annotations

from typing import Any

from nbdnn.api.explanation import Explanation
from nbdnn.dispatch.primitive import Primitive, PrimitiveDesc
from nbdnn.dispatch.registry import Search, search
from nbdnn.runtime.program import Engine, current_engine
from nbdnn.simd.targets import available_targets


def search_of(subject: Any) -> Search:
    """A primitive, or its descriptor, stands for that one implementation alone."""
    if isinstance(subject, Primitive):
        subject = subject.pd
    if isinstance(subject, PrimitiveDesc):
        return Search(subject.desc, (subject,), ())
    if isinstance(subject, Explanation):
        if subject.search is None:
            raise ValueError("subject is a copy of an Explanation; expected one fresh from explain")
        return subject.search
    if hasattr(subject, "arguments") and hasattr(subject, "kind"):
        return search(subject, current_engine())
    raise TypeError(
        f"subject is a {type(subject).__name__}; expected the result of nbdnn.explain(...) or "
        "layer.explain(src), a descriptor such as ConvDesc, a PrimitiveDesc or a Primitive"
    )


def compiled_implementation(subject: Any) -> PrimitiveDesc:
    pd = search_of(subject).best
    if pd.offer.schedule is None:
        raise ValueError(
            f"subject runs {pd.name!r} on {pd.engine.target.name}, which offers a Python function "
            "and so has no plan or kernels of nbdnn's; expected an implementation with a schedule. "
            "To see the code of a Numba function, pass that function"
        )
    return pd


def check_on_cpu(engine: Engine, argument: str) -> None:
    if engine.target.name not in available_targets():
        raise ValueError(
            f"{argument} runs on {engine.target.name}; expected one of this CPU's targets, "
            f"{available_targets()}"
        )
