"""What a primitive does when it runs: its steps, their kernels, and the kernels that those call."""

from __future__ import annotations

import dataclasses
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nbdnn.dispatch.primitive import PrimitiveDesc
from nbdnn.layouts.display import counted, html_table
from nbdnn.runtime.program import SHARED, Step
from nbdnn.runtime.spec import Call, Spec
from nbdnn.simd.shape import Shape, dtype_name
from nbdnn.tools.subjects import compiled_implementation

_LINE_WIDTH = 100


class Kernel(NamedTuple):
    """One use of a kernel. `spec` is compiled into it, and it reads `sizes` when it runs."""

    step: int
    depth: int  # 0 for a step's own kernel, 1 for one that it calls, and so on
    spec: Spec
    sizes: tuple[Any, ...]

    @property
    def name(self) -> str:
        return self.spec.factory.partition(":")[2].removesuffix("_kernel")

    @property
    def specialisation(self) -> str:
        return _fields(self.spec)


@dataclass(frozen=True, repr=False)
class Plan:
    """`steps` are parallel loops that run in turn; `kernels` has each caller before its callees."""

    pd: PrimitiveDesc
    steps: tuple[Step, ...]
    kernels: tuple[Kernel, ...]
    shows_sizes: bool

    def _heading(self) -> str:
        pd = self.pd
        return (
            f"{pd.desc}\n{pd.full_name} on {pd.engine.target.name}, "
            f"{counted(len(self.steps), 'step')}, scratch {pd.scratch_bytes:,} B"
        )

    def _step(self, index: int) -> str:
        step, names = self.steps[index], dict(enumerate(self.pd.desc.arguments))
        names[SHARED] = "scratch"
        arrays = dict.fromkeys(names[ref.array] for ref in step.pointers if ref.array in names)
        return (
            f"step {index}{', only as a fallback' * step.is_fallback}: "
            f"{counted(step.items, 'item')} on {counted(min(step.threads, step.items), 'thread')}, "
            f"using {', '.join(arrays)}"
        )

    def __repr__(self) -> str:
        lines = [self._heading()]
        for kernel in self.kernels:
            if kernel.depth == 0:
                lines.append(self._step(kernel.step))
            indent = "  " * (kernel.depth + 1)
            for text, start in (
                (f"{kernel.name}({kernel.specialisation})", indent),
                (_fields(kernel.sizes) * self.shows_sizes, indent + "  | "),
            ):
                lines += textwrap.wrap(
                    text, _LINE_WIDTH, initial_indent=start, subsequent_indent=indent + "  | "
                )
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        headings = ("step", "kernel", "compiled for", "sizes")[: 3 + self.shows_sizes]
        rows = (
            (
                "" if kernel.depth else self._step(kernel.step),
                "↳\N{NO-BREAK SPACE}" * kernel.depth + kernel.name,
                kernel.specialisation,
                _fields(kernel.sizes),
            )[: len(headings)]
            for kernel in self.kernels
        )
        return html_table(self._heading(), headings, rows)


def plan(subject: Any, *, sizes: bool = True) -> Plan:
    """The plan of the implementation that would run, shown with or without its `sizes`."""
    pd = compiled_implementation(subject)
    steps = tuple(pd.schedule.steps)
    kernels = (k for index, step in enumerate(steps) for k in _kernels(step.call, index, 0))
    return Plan(pd, steps, tuple(kernels), bool(sizes))


def _kernels(value: Any, step: int, depth: int) -> Iterator[Kernel]:
    if isinstance(value, Call) and value.kernel:
        yield Kernel(step, depth, value.kernel, value.plan)
        yield from _kernels(value.plan, step, depth + 1)
    elif isinstance(value, tuple | list):
        distinct: list[Kernel] = []  # A plan may hold one call for several cases.
        for field in value:
            found = [*_kernels(field, step, depth)]
            if found and found[0] not in distinct:
                distinct += found
        yield from distinct


def _fields(record: Any) -> str:
    """Those of a spec or a plan, but for calls and for what is left at its default."""
    if dataclasses.is_dataclass(record):
        defaults = {field.name: field.default for field in dataclasses.fields(record)}
    else:
        defaults = dict.fromkeys(record._fields, dataclasses.MISSING) | record._field_defaults
    values = ((name, getattr(record, name)) for name in defaults)
    return " ".join(
        f"{name}={text}"
        for name, value in values
        if repr(value) != repr(defaults[name]) and (text := _brief(value))
    )


def _brief(value: Any) -> str:
    match value:
        case Call():
            return ""
        case Shape():
            folding = f"/{value.fold}" * (value.fold > 1)
            return f"{value.rows}x{value.vectors}x{value.lanes}{folding}:{_brief(value.dtype)}"
        case np.dtype():
            return dtype_name(value)
        case list():
            return f"[{len(value)}]"
        case _ if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
            return f"({text})" if (text := _fields(value)) else ""
        case tuple():
            return f"({', '.join(_brief(each) or '-' for each in value)})" if value else ""
    return str(value)
