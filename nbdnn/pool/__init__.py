"""Pooling and upsampling: each output is a maximum, mean or blend of inputs of its channel."""

from nbdnn.dispatch.registry import declare
from nbdnn.pool import plan, plane_means

declare("pooling_forward", {"channel_lanes": plan.offer, "plane_means": plane_means.offer})
for _kind in ("pooling_backward", "upsample_forward", "upsample_backward"):
    declare(_kind, {"channel_lanes": plan.offer})
