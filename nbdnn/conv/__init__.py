"""Convolution: its description, and one module or folder for each algorithm."""

from functools import partial

from nbdnn.conv import backward_data, compensated, constant, converted, folded, reference, reordered
from nbdnn.conv.direct import plan as direct
from nbdnn.conv.gradients import depthwise as depthwise_gradient
from nbdnn.conv.gradients import direct as direct_gradient
from nbdnn.conv.gradients import paired
from nbdnn.conv.gradients import width as width_gradient
from nbdnn.conv.gradients import winograd as winograd_gradient
from nbdnn.conv.sliding import depthwise
from nbdnn.conv.sliding import filter as image_filter
from nbdnn.conv.width import plan as width
from nbdnn.conv.winograd import plan as winograd
from nbdnn.dispatch.registry import declare

_CONVERTERS = {"widened": converted.widened, "in_words": converted.in_words}

declare(
    "convolution_forward",
    {
        **{f"direct_oc{block}": partial(direct.offer, block) for block in direct.OC_BLOCKS},
        **{f"winograd_f{m}": partial(winograd.offer, m) for m in winograd.TILE_OUTPUTS},
        "depthwise": depthwise.offer,
        "filter": image_filter.offer,
        "width": width.offer,
        "constant": constant.offer,
        **_CONVERTERS,
        "compensated": compensated.offer,
        "reordered": reordered.offer,
        "reference": reference.offer,
    },
)
declare(
    "convolution_backward_data",
    {
        "phases": backward_data.offer,
        **_CONVERTERS,
        "reordered": reordered.offer,
        "reference": reference.offer,
    },
)
declare(
    "convolution_backward_weights",
    {
        "direct": partial(direct_gradient.offer, False),
        "few_inputs": partial(direct_gradient.offer, True),
        **{
            f"winograd_f{m}": partial(winograd_gradient.offer, m)
            for m in winograd_gradient.TILE_OUTPUTS
        },
        "depthwise": depthwise_gradient.offer,
        "width": width_gradient.offer,
        "paired": paired.offer,
        "widened": converted.widened,
        "reordered": reordered.offer,
        "reference": reference.offer,
    },
)

# Under a padding mode, all but the reference run one of the above on a padded copy.
declare(
    "padded_convolution_forward",
    {
        "padded": converted.padded,
        **_CONVERTERS,
        "compensated": compensated.offer,
        "reference": reference.offer,
    },
)
declare("padded_convolution_backward_data", {"folded": folded.offer, "reference": reference.offer})
declare(
    "padded_convolution_backward_weights",
    {"padded": converted.padded, "widened": converted.widened, "reference": reference.offer},
)
