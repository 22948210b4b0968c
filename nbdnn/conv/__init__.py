"""Convolution: its description, and one module or folder for each algorithm."""

from functools import partial

from nbdnn.conv import reference, reordered
from nbdnn.conv.direct import plan as direct
from nbdnn.conv.sliding import depthwise
from nbdnn.conv.sliding import filter as image_filter
from nbdnn.conv.width import plan as width
from nbdnn.conv.winograd import plan as winograd
from nbdnn.dispatch.registry import declare

declare(
    "convolution_forward",
    {
        **{f"direct_oc{block}": partial(direct.offer, block) for block in direct.OC_BLOCKS},
        **{f"winograd_f{m}": partial(winograd.offer, m) for m in winograd.TILE_OUTPUTS},
        "depthwise": depthwise.offer,
        "filter": image_filter.offer,
        "width": width.offer,
        "reordered": reordered.offer,
        "reference": reference.offer,
    },
)
