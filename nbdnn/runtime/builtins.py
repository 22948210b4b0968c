"""Makes a kernel a built-in function of Python, which is much quicker to call than ctypes."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from nbdnn.runtime.kernels import keep_forever

_METH_VARARGS = 1
_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@cache
def _definition(address: int) -> int:
    definition = _MethodDefinition(b"kernel", address, _METH_VARARGS, None)
    keep_forever(definition)
    return ctypes.addressof(definition)


def as_builtin(address: int, words: np.ndarray) -> Callable[..., Any]:
    """The kernel gets `words` and a tuple of arguments, holds the GIL, and returns an object."""
    return _new_function(_definition(address), words, None)
