"""Convolution: its description, and one module or folder for each algorithm."""

from functools import partial

from nbdnn.conv import reference, reordered
from nbdnn.conv.direct import plan as direct
from nbdnn.dispatch.registry import declare

declare(
    "convolution_forward",
    {
        **{f"direct_oc{block}": partial(direct.offer, block) for block in direct.OC_BLOCKS},
        "reordered": reordered.offer,
        "reference": reference.offer,
    },
)
