"""Which nodes of a traced graph write to a tensor, and whether anything else could notice."""

from __future__ import annotations

from typing import Any

from torch import fx

AUGMENTED = ("iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow", "iand", "ior", "ixor")
_SEES_MEMORY = {"as_strided", "stride", "data_ptr", "is_contiguous", "storage_offset", "numpy"}
# Beginnings of the names of functions whose result is new memory.
_ALLOCATING = (
    *("conv", "linear", "matmul", "cat", "stack", "interpolate", "clone", "pad", "pixelshuffle"),
    *("add", "sub", "mul", "div", "truediv", "mean", "sum", "sigmoid", "tanh"),
    *("batch_norm", "groupnorm", "layernorm", "instancenorm", "group_norm", "layer_norm"),
    *("max_pool", "avg_pool", "adaptive_avg_pool", "pixel_shuffle"),
    *("relu", "leaky_relu", "prelu", "elu", "gelu", "silu", "mish", "hard"),
)


def name_of(node: fx.Node) -> str:
    if node.op == "call_module":
        return type(node.meta["module"]).__name__.lower()
    return str(getattr(node.target, "__name__", node.target))


def mutates(node: fx.Node) -> bool:
    if node.op in ("placeholder", "get_attr", "output"):
        return False
    name, flag = name_of(node), node.kwargs.get("inplace") or node.kwargs.get("out") is not None
    suffixed = name.endswith("_") and not name.endswith("__") and name not in ("and_", "or_")
    assigns = name.strip("_") in (*AUGMENTED, "setitem")
    return bool(suffixed or assigns or flag or getattr(node.meta.get("module"), "inplace", False))


def _is_private(node: Any) -> bool:
    """Whether only its one user can see this value's memory."""
    if not isinstance(node, fx.Node) or len(node.users) > 1 or not node.op.startswith("call"):
        return False
    return _is_private(node.args[0]) if mutates(node) else name_of(node).startswith(_ALLOCATING)


def hazard(graph: fx.Graph) -> str | None:
    """Why its nodes may not be moved and merged, or its tensors change their memory format."""
    for node in graph.nodes:
        if mutates(node) and (
            "out" in node.kwargs or not (node.args and _is_private(node.args[0]))
        ):
            return f"{name_of(node)} changes a tensor that may be used elsewhere"
        if node.op.startswith("call") and name_of(node) in _SEES_MEMORY:
            return f"it calls {name_of(node)}, which depends on the memory format"
    return None
