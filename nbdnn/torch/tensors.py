"""PyTorch's tensors as NumPy arrays and back, sharing memory, and PyTorch's threads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from nbdnn.api.operands import allocator
from nbdnn.layouts import arrays
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.runtime.loan import HostThreads

FLOATS = {torch.float32: "f32", torch.float64: "f64", torch.bfloat16: "bf16", torch.float16: "f16"}
pytorchs_threads = HostThreads(torch._C.__file__, torch.get_num_threads)


def threads_for(tensor: torch.Tensor) -> AbstractContextManager[None]:
    return pytorchs_threads if tensor.is_cpu else nullcontext()


def is_transformed() -> bool:
    """Whether one of the transforms is at work that know only PyTorch's own ops."""
    return bool(
        torch._C._get_tracing_state()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    )


def as_array(tensor: Any) -> Any:
    """Anything but a tensor on the CPU stays as it is."""
    if not isinstance(tensor, torch.Tensor) or not tensor.is_cpu:
        return tensor
    return arrays.as_array(tensor.detach(), "a tensor")


def as_tensor(array: Any) -> Any:
    if type(array) is not np.ndarray:
        return array
    if array.dtype.kind == "V":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def is_channels_last(tensor: torch.Tensor) -> bool:
    """Whether PyTorch would give a result of this tensor that memory format."""
    if tensor.dim() not in (4, 5) or tensor.stride(1) == 0:
        return False
    shape, strides, least = tensor.shape, tensor.stride(), 0
    for axis in (1, *range(tensor.dim() - 1, 1, -1), 0):
        if strides[axis] < least or (axis == 0 and least == strides[1]):
            return False
        least = strides[axis] * shape[axis]
    return True


@lru_cache(maxsize=1024)
def array_maker(shape: tuple[int, ...], dtype: Any, channels_last: bool) -> Callable[[], Any]:
    return allocator(MemoryDesc(shape, dtype, "axb" if channels_last else "abx"), False)


def new_tensor(like: torch.Tensor, shape: Sequence[int], channels_last: bool) -> torch.Tensor:
    """An uninitialised result, by PyTorch's allocator."""
    formats = {4: torch.channels_last, 5: torch.channels_last_3d} if channels_last else {}
    order = formats.get(len(shape), torch.contiguous_format)
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=order)


def computed(
    like: torch.Tensor,
    shape: Sequence[int],
    channels_last: bool,
    function: Callable[..., Any],
    *arguments: Any,
    **keywords: Any,
) -> torch.Tensor:
    """The result of one of nbdnn's functions, in the memory format that `new_tensor` gives."""
    # nbdnn's allocator keeps large results' pages mapped, which PyTorch's does not.
    if like.is_cpu:
        out = array_maker(tuple(shape), FLOATS[like.dtype], channels_last)()
    else:
        out = new_tensor(like, shape, channels_last)
    with threads_for(like):
        function(*map(as_array, arguments), **keywords, out=out)
    return new_tensor(like, shape, channels_last) if 0 in shape else as_tensor(out)
