"""Other people's CUDA arrays as PyTorch tensors, and results as arrays of the caller's kind."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch

from nbdnn.api.operands import Form
from nbdnn.layouts.arrays import ascending, check_storage, class_name, is_on_device
from nbdnn.layouts.dtypes import numpy_type, type_name

_AS_IT_IS = nullcontext()
# A tensor's shape, strides and type: quick to get, and hashable.
Key = tuple[tuple[int, ...], tuple[int, ...], torch.dtype]


def short_name(dtype: Any, argument: str = "dtype") -> Any:
    """nbdnn's name for one of PyTorch's types. Anything else stays as it is."""
    if isinstance(dtype, torch.dtype):
        return type_name(str(dtype).removeprefix("torch."), argument)
    return dtype


@cache
def torch_type(name: str) -> torch.dtype:
    if not hasattr(torch, numpy_type(name).name):
        raise TypeError(f"dtype is {name!r}; expected a type that PyTorch has, for a GPU's result")
    return getattr(torch, numpy_type(name).name)


def key_of(tensor: torch.Tensor) -> Key:
    return tensor.shape, tensor.stride(), tensor.dtype


def form_of(key: Key, argument: str) -> Form:
    dtype = numpy_type(short_name(key[2], argument))
    return tuple(key[0]), tuple(stride * dtype.itemsize for stride in key[1]), dtype


def _imported(value: Any, argument: str, is_written: bool) -> torch.Tensor:
    backward = [axis for axis, stride in enumerate(getattr(value, "strides", ())) if stride < 0]
    if backward and is_written:
        raise ValueError(f"{argument} has strides {value.strides}; expected none below 0 on a GPU")
    try:
        # PyTorch has no negative strides, and ends the process if DLPack brings it one.
        tensor = torch.from_dlpack(ascending(value) if backward else value)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        raise TypeError(
            f"{argument} is a {class_name(value)} that cannot be read as an array: {error}"
        ) from error
    return tensor.flip(backward) if backward else tensor


def adopt(
    value: Any, argument: str, device: torch.device | None = None, is_written: bool = False
) -> torch.Tensor:
    """A view of a CUDA array, which must be on `device` if that is given."""
    if not is_on_device(value):
        raise TypeError(
            f"{argument} is a {class_name(value)} in host memory; expected an array on {device}, "
            "where the call's data is"
        )
    if not isinstance(value, torch.Tensor):
        value = _imported(value, argument, is_written)
    elif value.requires_grad and torch.is_grad_enabled():
        raise TypeError(
            f"{argument} requires a gradient, which this function would drop; expected "
            f"{argument}.detach(), torch.no_grad(), or a model from nbdnn.torch"
        )
    elif value.layout is not torch.strided or value.is_neg():
        raise TypeError(f"{argument} is a sparse or lazily negated tensor; expected a plain one")
    check_storage(value, argument)
    if device is not None and value.device != device:
        raise ValueError(
            f"{argument} is on {value.device}; expected {device}, where the call's data is"
        )
    return value


def callers_stream(value: Any) -> AbstractContextManager[Any]:
    """Makes the array's device current, and its library's stream on that device."""
    if isinstance(value, torch.Tensor):
        index = value.get_device()
        is_current = index < 0 or index == torch.cuda.current_device()
        return _AS_IT_IS if is_current else torch.cuda.device(index)
    return _foreign_stream(value)


@contextmanager
def _foreign_stream(value: Any) -> Iterator[None]:
    """Beyond CuPy, DLPack itself orders the producer's stream and PyTorch's."""
    index, stream = value.__dlpack_device__()[1], None
    if (cupy := sys.modules.get("cupy")) and isinstance(value, cupy.ndarray):
        handle = cupy.cuda.get_current_stream(index).ptr
        stream = (
            torch.cuda.ExternalStream(handle, index) if handle else torch.cuda.default_stream(index)
        )
    with torch.cuda.device(index), torch.cuda.stream(stream):
        yield


def like(model: Any, result: torch.Tensor) -> Any:
    """As an array of `model`'s library, if that can take one by DLPack."""
    if isinstance(model, torch.Tensor):
        return result
    package = sys.modules.get(type(model).__module__.partition(".")[0])
    library = model.__array_namespace__() if hasattr(model, "__array_namespace__") else package
    return library.from_dlpack(result) if library and hasattr(library, "from_dlpack") else result


def to_host(value: Any, argument: str) -> np.ndarray:
    with torch.no_grad(), callers_stream(value):
        tensor = adopt(value, argument)
        dtype = numpy_type(short_name(tensor.dtype, argument))
        words = tensor.detach().cpu().view(torch_type(f"s{8 * dtype.itemsize}"))
        return words.numpy().view(dtype)


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """The copy is complete on return, so any stream may read it."""
    native = np.array(array, array.dtype.newbyteorder("="), order="C")
    words = torch.from_numpy(native.view(f"i{native.itemsize}"))
    return words.to(device).view(torch_type(type_name(native.dtype)))


@lru_cache(maxsize=1024)
def _remembered(data: bytes, dtype: np.dtype, shape: Any, device: torch.device) -> torch.Tensor:
    return to_device(np.frombuffer(data, dtype).reshape(shape), device)


def constant(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Scales and the like, which are sent to a device once and not in every call."""
    if array.nbytes > 16 << 10:
        return to_device(array, device)
    tensor = _remembered(array.tobytes(), array.dtype, array.shape, device)
    if tensor.is_cuda:  # It may be forgotten while a kernel still waits to read it.
        tensor.record_stream(torch.cuda.current_stream())
    return tensor


def _extent(tensor: torch.Tensor) -> int:
    """In elements."""
    reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return reach + 1 if tensor.numel() else 0


def overlap(first: torch.Tensor, second: torch.Tensor) -> bool:
    starts = first.data_ptr(), second.data_ptr()
    stops = (s + _extent(t) * t.element_size() for s, t in zip(starts, (first, second)))
    return max(starts) < min(stops)


def apart(read: torch.Tensor, written: torch.Tensor, in_place: bool) -> torch.Tensor:
    """`read`, or a copy with the same strides if writing would spoil it."""
    same = read.data_ptr() == written.data_ptr() and key_of(read) == key_of(written)
    if (in_place and same) or not overlap(read, written):
        return read
    return read.as_strided((_extent(read),), (1,)).clone().as_strided(read.shape, read.stride())
