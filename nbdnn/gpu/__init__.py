"""The CUDA engine, in Triton. Importing it adds its lists of implementations to the registry."""

from functools import partial

from nbdnn.dispatch.registry import declare
from nbdnn.gpu import direct, eltwise, gemm
from nbdnn.gpu.engine import LIST_PREFIX

for _direction in ("forward", "backward_data", "backward_weights"):
    declare(
        f"{LIST_PREFIX}convolution_{_direction}",
        {
            "gemm": gemm.offer,
            "depthwise": partial(direct.offer, True),
            "generic": partial(direct.offer, False),
        },
    )
for _direction in ("forward", "backward"):
    declare(f"{LIST_PREFIX}eltwise_{_direction}", {"vector": eltwise.offer})
