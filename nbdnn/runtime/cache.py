"""Compiled kernels on disk. The folder is disposable, and any fault in it only costs a compile.

A file is renamed into place whole, and begins with a checksum of its name and contents, so racing
processes, truncation and misplaced files cannot yield wrong code.
"""

from __future__ import annotations

import hashlib
import os
import threading
from contextlib import suppress
from pathlib import Path

CAPACITY_BYTES = 64 << 20
_SUFFIX = ".nbdnn-kernel"
_CHECKSUM_BYTES = 32


def cache_folder() -> Path:
    if chosen := os.environ.get("NBDNN_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "nbdnn")


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def read(name: str) -> bytes | None:
    try:
        stored = (cache_folder() / (name + _SUFFIX)).read_bytes()
    except OSError:
        return None
    checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return code if checksum == _checksum(name, code) else None


def write(name: str, code: bytes) -> None:
    folder = cache_folder()
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial = folder / f"{name}.{os.getpid()}.{threading.get_ident()}{_SUFFIX}"
        partial.write_bytes(_checksum(name, code) + code)
        partial.replace(folder / (name + _SUFFIX))
        _prune(folder)


def _prune(folder: Path) -> None:
    """Drop the oldest kernels beyond the capacity, such as those of earlier releases."""
    files = [(file.stat(), file) for file in folder.glob("*" + _SUFFIX)]
    total = 0
    for status, file in sorted(files, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > CAPACITY_BYTES:
            file.unlink()
