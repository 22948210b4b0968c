"""The Python source, LLVM IR and assembly of a primitive's kernels, or of a Numba function."""

from __future__ import annotations

import inspect
import pkgutil
import textwrap
from collections.abc import Callable, Iterator
from html import escape
from types import CodeType, FunctionType
from typing import Any

from nbdnn.runtime.kernels import compiled_for
from nbdnn.runtime.spec import Spec
from nbdnn.simd.target import Target
from nbdnn.tools.plans import plan


class Listing(str):
    """Text that shows as itself, and in Jupyter as a box for each of its titled `parts`."""

    parts: dict[str, str]

    @classmethod
    def of(cls, parts: dict[str, str], comment: str) -> Listing:
        listing = cls("\n".join(f"{comment} {title}\n{text}" for title, text in parts.items()))
        listing.parts = parts
        return listing

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return "".join(
            f"<details{' open' * (len(self.parts) == 1)}><summary>{escape(title)}</summary>"
            f'<pre style="max-height:30em;overflow:auto">{escape(text)}</pre></details>'
            for title, text in self.parts.items()
        )


def source(subject: Any, kernel: str | None = None) -> Listing:
    """The Python of each kernel, or of those named `kernel`, with the helpers that it inlines."""
    if _is_jitted(subject, kernel):
        return Listing.of({subject.__name__: _source(subject.py_func)}, "#")
    factories = dict.fromkeys(spec.factory for spec, _ in _kernels(subject, kernel).values())
    return Listing.of({name: _source(pkgutil.resolve_name(name)) for name in factories}, "#")


def llvm_ir(subject: Any, kernel: str | None = None) -> Listing:
    """The optimised IR of each kernel, or of those named `kernel`."""
    from nbdnn.runtime import backend  # Late, since it imports Numba.

    return _generated(subject, kernel, backend.llvm_ir, "inspect_llvm", ";")


def assembly(subject: Any, kernel: str | None = None) -> Listing:
    """The assembly of each kernel, or of those named `kernel`."""
    from nbdnn.runtime import backend

    return _generated(subject, kernel, backend.assembly, "inspect_asm", "#")


def _generated(
    subject: Any,
    kernel: str | None,
    generate: Callable[[Spec, Target], str],
    numba_method: str,
    comment: str,
) -> Listing:
    if not _is_jitted(subject, kernel):
        kernels = _kernels(subject, kernel)
        return Listing.of({title: generate(*each) for title, each in kernels.items()}, comment)
    if not subject.signatures:
        raise ValueError(
            f"subject, {subject.__name__}, is not compiled yet; expected it to have been called"
        )
    texts = getattr(subject, numba_method)()
    return Listing.of({f"{subject.__name__}{types}": texts[types] for types in texts}, comment)


def _is_jitted(subject: Any, kernel: str | None) -> bool:
    is_jitted = hasattr(subject, "py_func")
    if is_jitted and kernel is not None:
        raise ValueError(f"kernel is {kernel!r}; expected None, as subject is a Numba function")
    return is_jitted


def _kernels(subject: Any, name: str | None) -> dict[str, tuple[Spec, Target]]:
    """Each distinct one, by title."""
    planned = plan(subject)
    names = tuple(dict.fromkeys(kernel.name for kernel in planned.kernels))
    if name is not None and name not in names:
        raise ValueError(f"kernel is {name!r}; expected one of {names}")
    found = {}
    for kernel in planned.kernels:
        if name in (None, kernel.name):
            target = compiled_for(kernel.spec, planned.pd.engine.target)
            found[f"{kernel.name}({kernel.specialisation}) for {target.name}"] = kernel.spec, target
    return found


def _source(first: FunctionType) -> str:
    """A function, those of its module that it uses, and the jitted ones of any module."""
    functions, texts = [first], []
    for function in functions:
        try:
            text = textwrap.dedent(inspect.getsource(function))
        except OSError:
            raise ValueError(
                f"subject uses {function.__name__}, whose source Python has not kept; "
                "expected a function from a file or a notebook's cell"
            ) from None
        texts.append(f"# {function.__module__}, line {function.__code__.co_firstlineno}\n{text}")
        for value in map(function.__globals__.get, _global_names(function.__code__)):
            is_neighbour = inspect.isfunction(value) and value.__module__ == function.__module__
            helper = value if is_neighbour else getattr(value, "py_func", None)
            if inspect.isfunction(helper) and helper not in functions:
                functions.append(helper)
    return "\n\n".join(texts)


def _global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)
