"""Pooling and upsampling: each output is a maximum, mean or blend of inputs of its channel."""

from nbdnn.dispatch.registry import declare
from nbdnn.pool.plan import offer

for _kind in ("pooling_forward", "pooling_backward", "upsample_forward", "upsample_backward"):
    declare(_kind, {"channel_lanes": offer})
