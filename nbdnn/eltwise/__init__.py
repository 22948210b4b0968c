"""Activations, and the epilogue through which every kernel stores."""

from functools import partial

from nbdnn.dispatch.registry import declare
from nbdnn.eltwise.desc import offer

declare("eltwise_forward", {"vector": partial(offer, False), "table": partial(offer, True)})
declare("eltwise_backward", {"vector": partial(offer, False)})
