"""Holds back Ctrl-C while a kernel is compiled and linked.

An exception from a signal handler can land anywhere. In Numba's import it leaves modules half
made for good, and between two calls to LLVM it can have one object freed twice.
"""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

# Those whose handlers commonly raise: Ctrl-C, timeouts and shutdowns.
_SIGNALS = (signal.SIGINT, signal.SIGALRM, signal.SIGTERM)


@contextmanager
def deferred_signals() -> Iterator[None]:
    """Python's handlers run when the block ends. They only ever run on the main thread."""
    in_main = threading.current_thread() is threading.main_thread()
    handlers = {
        int(number): handler
        for number in _SIGNALS
        if in_main and callable(handler := signal.getsignal(number))
    }
    with ExitStack() as deliveries, ExitStack() as restorations:

        def note(number: int, frame: FrameType | None) -> None:
            deliveries.callback(handlers[number], number, frame)

        for number, handler in handlers.items():
            restorations.callback(signal.signal, number, handler)
            signal.signal(number, note)
        yield
