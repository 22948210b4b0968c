"""The name under which `benchmarks/` imports `nbdnn.tools.peak`."""

from nbdnn.tools.peak import fma_peak

__all__ = ["fma_peak"]
