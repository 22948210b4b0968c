"""oneDNN's job in pure Python: convolution compiled at run time for the CPU at hand."""

from importlib import import_module
from types import ModuleType

from nbdnn import post
from nbdnn.api.convolution import (
    convolution,
    convolution_backward_data,
    convolution_backward_weights,
)
from nbdnn.api.deconvolution import (
    deconvolution,
    deconvolution_backward_data,
    deconvolution_backward_weights,
)
from nbdnn.api.elementwise import elementwise, elementwise_backward
from nbdnn.api.explain import explain
from nbdnn.api.explanation import Explanation
from nbdnn.api.layer import Convolution, Deconvolution
from nbdnn.api.reorder import reorder
from nbdnn.api.sampling import pooling, pooling_backward, upsample, upsample_backward
from nbdnn.conv.desc import ConvDesc
from nbdnn.dispatch.offer import Offer, Skip
from nbdnn.dispatch.primitive import Primitive, PrimitiveDesc
from nbdnn.dispatch.registry import UnimplementedError, primitive_descs, register, unregister
from nbdnn.eltwise.attributes import Attributes
from nbdnn.eltwise.desc import EltwiseDesc
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.tensor import Tensor
from nbdnn.pool.desc import PoolDesc, UpsampleDesc
from nbdnn.runtime.threads import get_num_threads, set_num_threads
from nbdnn.simd.targets import available_targets, current_target, use_target

__version__ = "0.1.0"

__all__ = [
    "Attributes",
    "ConvDesc",
    "Convolution",
    "Deconvolution",
    "EltwiseDesc",
    "Explanation",
    "MemoryDesc",
    "Offer",
    "PoolDesc",
    "Primitive",
    "PrimitiveDesc",
    "Skip",
    "Tensor",
    "UnimplementedError",
    "UpsampleDesc",
    "available_targets",
    "convolution",
    "convolution_backward_data",
    "convolution_backward_weights",
    "current_target",
    "deconvolution",
    "deconvolution_backward_data",
    "deconvolution_backward_weights",
    "elementwise",
    "elementwise_backward",
    "explain",
    "get_num_threads",
    "pooling",
    "pooling_backward",
    "post",
    "primitive_descs",
    "register",
    "reorder",
    "set_num_threads",
    "unregister",
    "upsample",
    "upsample_backward",
    "use_target",
]


def __getattr__(name: str) -> ModuleType:
    """These are loaded on first use, since some import Numba or PyTorch."""
    if name in ("ndimage", "tile", "tools", "torch"):
        return import_module(f"nbdnn.{name}")
    raise AttributeError(f"module 'nbdnn' has no attribute {name!r}")
