"""The kernel engineer's tools: see a primitive's plan and code, race it, and plot the result.

Each takes a *subject*: what `explain` returns, a descriptor such as a `ConvDesc`, a primitive
descriptor or a primitive.
"""

from nbdnn.tools.listings import Listing, assembly, llvm_ir, source
from nbdnn.tools.plans import Plan, plan
from nbdnn.tools.plots import Limits, measure_limits, roofline
from nbdnn.tools.racing import Entrant, Race, race

__all__ = [
    "Entrant",
    "Limits",
    "Listing",
    "Plan",
    "Race",
    "assembly",
    "llvm_ir",
    "measure_limits",
    "plan",
    "race",
    "roofline",
    "source",
]
