"""The CUDA engine, in Triton. Importing it adds its lists of implementations to the registry."""

from functools import partial

from nbdnn.dispatch.offer import Implementation
from nbdnn.dispatch.registry import declare
from nbdnn.gpu import col2im, direct, eltwise, folding, gemm
from nbdnn.gpu.engine import LIST_PREFIX

_CONVOLUTIONS: dict[str, Implementation] = {
    "gemm": gemm.offer,
    "depthwise": partial(direct.offer, True),
    "generic": partial(direct.offer, False),
}
_OF_DATA = _CONVOLUTIONS | {"col2im": col2im.offer}

# The kernels follow a padding mode as they read src, but not as they write its gradient.
for _direction in ("forward", "backward_weights"):
    declare(f"{LIST_PREFIX}convolution_{_direction}", _CONVOLUTIONS)
    declare(f"{LIST_PREFIX}padded_convolution_{_direction}", _CONVOLUTIONS)
declare(f"{LIST_PREFIX}convolution_backward_data", _OF_DATA)
declare(
    f"{LIST_PREFIX}padded_convolution_backward_data",
    {name: partial(folding.offer, inner) for name, inner in _OF_DATA.items()},
)
for _direction in ("forward", "backward"):
    declare(f"{LIST_PREFIX}eltwise_{_direction}", {"vector": eltwise.offer})
