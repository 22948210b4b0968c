"""oneDNN's job in pure Python: convolution compiled at run time for the CPU at hand."""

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
from nbdnn.api.explain import explain
from nbdnn.api.explanation import Explanation
from nbdnn.api.layer import Convolution, Deconvolution
from nbdnn.conv.desc import ConvDesc
from nbdnn.dispatch.offer import Offer, Skip
from nbdnn.dispatch.primitive import Primitive, PrimitiveDesc
from nbdnn.dispatch.registry import UnimplementedError, primitive_descs, register, unregister
from nbdnn.eltwise.attributes import Attributes
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.layouts.tensor import Tensor, reorder
from nbdnn.runtime.threads import get_num_threads, set_num_threads
from nbdnn.simd.targets import available_targets, current_target, use_target

__version__ = "0.1.0"

__all__ = [
    "Attributes",
    "ConvDesc",
    "Convolution",
    "Deconvolution",
    "Explanation",
    "MemoryDesc",
    "Offer",
    "Primitive",
    "PrimitiveDesc",
    "Skip",
    "Tensor",
    "UnimplementedError",
    "available_targets",
    "convolution",
    "convolution_backward_data",
    "convolution_backward_weights",
    "current_target",
    "deconvolution",
    "deconvolution_backward_data",
    "deconvolution_backward_weights",
    "explain",
    "get_num_threads",
    "post",
    "primitive_descs",
    "register",
    "reorder",
    "set_num_threads",
    "unregister",
    "use_target",
]
