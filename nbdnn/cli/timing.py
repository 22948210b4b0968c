"""The name under which `benchmarks/` imports `nbdnn.tools.timing`."""

from nbdnn.tools.timing import Runner, race

__all__ = ["Runner", "race"]
