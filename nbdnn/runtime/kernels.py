"""The one place that turns a spec into callable machine code: from memory, disk or the compiler."""

from __future__ import annotations

import ctypes
import functools
import gc
import hashlib
import itertools
import logging  # noqa: F401  (for the order of the fork hooks below)
import os
import threading
from pathlib import Path

import llvmlite.binding as llvm

from nbdnn.runtime import cache
from nbdnn.runtime.signals import deferred_signals
from nbdnn.runtime.spec import Spec
from nbdnn.simd.target import Target
from nbdnn.simd.targets import find_target

_PACKAGE = Path(__file__).parent.parent
# Importing is quicker for not reading these. A kernel of theirs is compiled in each process.
_OUTSIDE_DIGEST = ("api", "cli", "dispatch", "tools")


def _source_digest() -> str:
    digest = hashlib.sha256()
    for file in sorted(_PACKAGE.glob("*/**/*.py")):
        if file.parent.name not in _OUTSIDE_DIGEST:
            digest.update(file.read_bytes())
    return digest.hexdigest()


_IMPORTED_SOURCE = _source_digest()
_addresses: dict[tuple[Spec, Target], int] = {}
_serial = itertools.count()
_lock = threading.RLock()
# A child must not inherit a compiler that another thread left half-way. The latest hook runs
# first, and logging's must come after this one: it takes a lock that Numba needs to finish.
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def kernel_address(spec: Spec, target: Target) -> int:
    if address := _addresses.get((spec, target)):
        return address
    with _lock, deferred_signals():
        if (spec, target) not in _addresses:
            actual = compiled_for(spec, target)
            address = _load(spec, target) if actual is target else kernel_address(spec, actual)
            _addresses[spec, target] = address
        return _addresses[spec, target]


def compiled_for(spec: Spec, target: Target) -> Target:
    """The target whose code runs when a program for `target` calls this kernel."""
    return find_target("portable") if spec.scalar else target


def kernel_name(spec: Spec, target: Target) -> str:
    identity = (
        (spec.factory, spec),
        (target.triple, target.cpu, target.features, target.attributes),
        (llvm.llvm_version_info, _IMPORTED_SOURCE),
    )
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
    return f"{spec.factory.partition(':')[2]}_{target.name}_{digest}"


def _load(spec: Spec, target: Target) -> int:
    name = kernel_name(spec, target)
    # The digest cannot vouch for a factory that it does not cover, so those are never kept.
    package, folder, *_ = *spec.factory.split("."), ""
    ours = package == "nbdnn" and folder not in _OUTSIDE_DIGEST
    code = cache.read(name) if ours else None
    if code is None:
        code = _compile(spec, target, name)
        if ours:
            cache.write(name, code)
    parts = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    library = parts.export_symbol(name).link(_linker(), f"{name}_{next(_serial)}")
    keep_forever(library)
    return int(library[name])


@functools.cache
def _check_source(module: str) -> None:
    """Kernel modules are imported late, and must match the plans that were imported early."""
    if _source_digest() != _IMPORTED_SOURCE:
        raise RuntimeError("nbdnn's files have changed since it was imported; restart Python")


def _compile(spec: Spec, target: Target, name: str) -> bytes:
    _check_source(spec.factory.partition(":")[0])
    collects = gc.isenabled()
    gc.disable()  # The compiler's many small objects would set it off, for a tenth of the time.
    try:
        from nbdnn.runtime.backend import object_code

        return object_code(spec, target, name)
    finally:
        if collects:
            gc.enable()


@functools.cache
def _linker() -> llvm.LLJIT:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # JITLink keeps each kernel next to its constants, as the small code model needs.
    return llvm.create_lljit_compiler(use_jit_link=True)


def keep_forever(held: object) -> None:
    """Keep an object alive through Python's shutdown, during which workers may still spin."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(held))
