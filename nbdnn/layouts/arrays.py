"""Other people's arrays, brought into a form that kernels can address."""

from __future__ import annotations

import sys
from math import gcd
from typing import Any

import numpy as np

from nbdnn.layouts.dtypes import numpy_type, type_name

_DLPACK_CUDA = (2, 13)  # Device memory and managed memory.


def class_name(value: Any) -> str:
    """For errors. It has the package, since PyTorch and others have a `Tensor` too."""
    package = type(value).__module__.partition(".")[0]
    return type(value).__name__ if package == "builtins" else f"{package}.{type(value).__name__}"


def is_on_device(value: Any) -> bool:
    """Whether it is an array in a CUDA device's memory."""
    if (is_cuda := getattr(value, "is_cuda", None)) is not None:  # PyTorch's, and much quicker.
        return is_cuda is True
    try:
        return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _DLPACK_CUDA
    except (ValueError, TypeError, RuntimeError, BufferError):  # `as_array` says what is wrong.
        return False


def not_in_host_memory(value: Any, argument: str) -> TypeError:
    return TypeError(
        f"{argument} is a {class_name(value)} on a GPU; expected an array in host memory. Only "
        "convolution, deconvolution, elementwise and their gradients run on a GPU, and only with "
        "all their arrays there"
    )


def check_storage(tensor: Any, argument: str) -> None:
    """PyTorch exports an address even for a tensor that has lost its memory, or never had any."""
    plain = sys.modules["torch"].Tensor
    if type(tensor).__torch_dispatch__ is not plain.__torch_dispatch__:
        raise TypeError(f"{argument} defines its own operations; expected a plain tensor")
    if not tensor.numel():
        return
    if not tensor.untyped_storage().nbytes():
        raise ValueError(f"{argument} has had its storage freed; expected one with its values")
    if tensor.data_ptr() in (0, tensor.storage_offset() * tensor.element_size()):
        raise TypeError(f"{argument} has no memory of its own; expected a plain tensor")


def _from_torch(tensor: Any, torch: Any) -> np.ndarray:
    if tensor.requires_grad:
        if torch.is_grad_enabled():
            raise TypeError("it requires a gradient; expected .detach(), or a call to nbdnn.torch")
        tensor = tensor.detach()
    tensor = tensor.resolve_neg()
    if tensor._is_zerotensor():  # Autograd makes these, with no memory behind them.
        like = {"dtype": tensor.dtype, "device": tensor.device}
        tensor = torch.empty_strided(tensor.shape, tensor.stride(), **like).zero_()
    check_storage(tensor, "it")
    # After `numpy()`, its owner could never again resize the tensor, or free it as FSDP does.
    if not tensor.is_floating_point() or tensor.element_size() > 2:
        return np.from_dlpack(tensor)
    words = tensor.view(torch.int16 if tensor.element_size() == 2 else torch.uint8)
    name = type_name(str(tensor.dtype).removeprefix("torch."), "it")
    return np.from_dlpack(words).view(numpy_type(name))


def _from_object(value: Any) -> np.ndarray:
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return _from_torch(value, torch)
    only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
    return np.from_dlpack(value) if only_dlpack else np.asarray(value)


def as_array(value: Any, argument: str) -> np.ndarray:
    """A NumPy view of an array, a DLPack object or nested lists of real numbers."""
    if type(value) is not np.ndarray:
        if "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray):
            raise TypeError(
                f"{argument} is a masked array; expected a plain one, as from .filled()"
            )
        if is_on_device(value):
            raise not_in_host_memory(value, argument)
        try:
            value = _from_object(value)
        except (ValueError, TypeError, RuntimeError, BufferError) as error:
            kind = ValueError if isinstance(error, ValueError) else TypeError
            raise kind(
                f"{argument} is a {class_name(value)} that cannot be read as an array: {error}"
            ) from error
    type_name(value.dtype, argument)
    return value


def is_addressable(byte_strides: tuple[int, ...], dtype: np.dtype) -> bool:
    """Whether kernels can work on such an array where it lies. They need no alignment."""
    return dtype.isnative and gcd(*byte_strides) % dtype.itemsize == 0


def addressable(array: np.ndarray) -> np.ndarray:
    if is_addressable(array.strides, array.dtype):
        return array
    return array.astype(array.dtype.newbyteorder("="))


def ascending(array: np.ndarray) -> np.ndarray:
    """A view of the same elements that starts at their lowest address, as a buffer must."""
    if min(array.strides, default=0) >= 0:
        return array
    return array[tuple(slice(None, None, -1 if stride < 0 else 1) for stride in array.strides)]
