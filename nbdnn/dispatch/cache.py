"""Bounded caches of plans and primitives, which forget their choices if the registry changes."""

from __future__ import annotations

import os
import pickle
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")

# Changes whenever the registry does. Caches that cannot be cleared from here put it in their keys.
generation = 0
_forgettable: list[Any] = []
_lock = threading.Lock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def forgettable(cache: Value) -> Value:
    """Have `cache.cache_clear()` called whenever the registry changes."""
    _forgettable.append(cache)
    return cache


def forget_all() -> None:
    global generation
    for cache in _forgettable:
        cache.cache_clear()
    generation += 1


def spelling(*arguments: Any) -> Hashable:
    """A key for users' arguments as they came. It takes lists, and tells 2.0 from the size 2."""
    try:
        return pickle.dumps(arguments)
    except Exception:  # Whatever cannot be pickled, such as a generator, is like nothing else.
        return object()


class Memo(dict[Hashable, Value]):
    """Starts afresh when it is full, so that a lookup costs no more than any dict's."""

    cache_clear = dict.clear

    def __init__(self, entries: int = 1024) -> None:
        self._most_entries = entries

    def keep(self, key: Hashable, value: Value) -> Value:
        if len(self) >= self._most_entries:
            self.clear()
        self[key] = value
        return value


class BoundedCache(Generic[Value]):
    """Drops its least recently used entries beyond a count or a size in bytes."""

    def __init__(self, entries: int, nbytes: int, size_of: Callable[[Value], int]) -> None:
        self._most_entries, self._most_bytes, self._size_of = entries, nbytes, size_of
        self._entries: OrderedDict[Hashable, Value] = OrderedDict()
        self.nbytes = self._dropped_bytes = 0

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        with _lock:
            if key in self._entries:
                self._entries.move_to_end(key)
                return self._entries[key]
        value = make()  # Outside the lock, as it may compile.
        with _lock:
            if self._entries.setdefault(key, value) is value:
                self.nbytes += self._size_of(value)
            while len(self) > self._most_entries or self.nbytes > self._most_bytes:
                dropped = self._size_of(self._entries.popitem(last=False)[1])
                self.nbytes -= dropped
                self._dropped_bytes += dropped
        # The caches in front of this one are bounded only in count, and may keep what it dropped.
        # Clearing them any sooner would plan a large network afresh in every pass.
        if self._dropped_bytes > self._most_bytes:
            self._dropped_bytes = 0
            for cache in _forgettable:
                if not isinstance(cache, BoundedCache):
                    cache.cache_clear()
        return value

    def cache_clear(self) -> None:
        with _lock:
            self._entries.clear()
            self.nbytes = 0
