"""Rewrites a traced graph: stages in place of what nbdnn can run, and conversions around them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import fx, nn

from nbdnn.api.reorder import reorder
from nbdnn.eltwise.attributes import MAX_POST_OPS
from nbdnn.eltwise.post_ops import Binary
from nbdnn.torch import patterns
from nbdnn.torch.aliasing import mutates, name_of
from nbdnn.torch.report import Report
from nbdnn.torch.stages import ConcatenationStage, ConvolutionStage, Room, SamplingStage, Stage
from nbdnn.torch.tensors import as_tensor, is_channels_last

_BOOKKEEPING = ("getattr", "getitem", "size", "dim")


def _view(tensor: torch.Tensor, *arguments: Any, method: str, **keywords: Any) -> torch.Tensor:
    try:
        return getattr(tensor, method)(*arguments, **keywords)
    except RuntimeError:  # Channels-last memory has other views.
        return getattr(tensor.contiguous(), method)(*arguments, **keywords)


def _released(value: Any, first_input: torch.Tensor) -> Any:
    """A value for code outside the graph, in the memory format that the input came in."""
    if type(value) in (tuple, list):
        return type(value)(_released(each, first_input) for each in value)
    if type(value) is np.ndarray:
        return as_tensor(
            np.asarray(reorder(value, "axb" if is_channels_last(first_input) else "abx"))
        )
    if isinstance(value, torch.Tensor) and value.layout is torch.strided:
        return value if is_channels_last(first_input) else value.contiguous()
    return value


def _replay(root: nn.Module, nodes: list[fx.Node], inputs: list[fx.Node]) -> Callable[..., Any]:
    """Runs some nodes as they are now."""
    graph = fx.Graph()
    values = {node: graph.placeholder(f"input{index}") for index, node in enumerate(inputs)}
    for node in nodes:
        values[node] = graph.node_copy(node, lambda n: values.get(n) or graph.node_copy(n))
    graph.output(values[nodes[-1]])
    return lambda *arguments: fx.Interpreter(root, graph=graph).run(*arguments)


def _absorb(
    stage: ConvolutionStage, chain: list[fx.Node], inputs: list[Any], root: nn.Module
) -> None:
    """Extend the chain by each only user that the stage can take on."""
    while len(chain[-1].users) == 1 and len(stage.post_ops) < MAX_POST_OPS:
        (user,) = chain[-1].users
        norm = None if stage.post_ops else patterns.normalisation(user, root)
        if norm and norm[0].shape == (stage.channels,):
            stage.fold(*norm)
        elif activation := patterns.activation(user):
            stage.post_ops.append(activation)
        elif patterns.is_addition(user):
            stage.post_ops.append(Binary("add"))
            inputs += [each for each in user.args if each is not chain[-1]]
        else:
            return
        chain.append(user)


def _label(node: fx.Node, layers: dict[str, nn.Module]) -> str:
    owner = node.meta["owner"]
    return owner if owner in layers else f"{owner}:{name_of(node)}".lstrip(":")


def _place_stages(
    graph: fx.Graph, root: nn.Module, layers: dict[str, nn.Module], report: Report
) -> None:
    for node in list(graph.nodes):
        if not node.op.startswith("call") or node._erased or name_of(node) in _BOOKKEEPING:
            continue
        try:
            stage, inputs = patterns.stage_for(node, root)
        except (patterns.Unsupported, ValueError) as reason:
            is_part = name_of(node) == "pad"  # of a convolution with a padding mode
            report.left[_label(node, {} if is_part else layers)] = str(reason)
            continue
        chain = [node]
        if isinstance(stage, ConvolutionStage):
            _absorb(stage, chain, inputs, root)
        stage.replaced = _replay(root, chain, inputs)
        with graph.inserting_before(chain[-1]):
            chain[-1].replace_all_uses_with(graph.call_function(stage, tuple(inputs)))
        for each in chain:
            report.taken.setdefault(_label(each, layers), "frozen" if each is node else "fused")
        for each in reversed(chain):
            graph.erase_node(each)


def _channels(node: Any) -> int | None:
    if isinstance(node.target, ConvolutionStage | ConcatenationStage):
        return node.target.channels
    return _channels(node.args[0]) if isinstance(node.target, SamplingStage) else None


def _concatenate_in_place(graph: fx.Graph, node: Any) -> None:
    """Have the convolutions among the parts write straight into the result."""
    parts, counts = node.args, [_channels(part) or 0 for part in node.args]
    writers = [p for p in parts if isinstance(p.target, ConvolutionStage) and not p.kwargs]
    if not all(counts):
        return
    node.target.channels = sum(counts)
    if not writers or len({*parts}) < len(parts) or any(map(mutates, node.users)):
        return
    first = min(writers)
    with graph.inserting_before(first):
        room = graph.call_function(Room(first.target, sum(counts)), first.args[:1])
    for index, part in enumerate(parts):
        if part in writers:
            part.target.first_channel, node.target.in_place[index] = sum(counts[:index]), True
            part.update_kwarg("room", room)
    node.update_kwarg("room", room)


def _convert_around_stages(graph: fx.Graph) -> None:
    first_input = next(iter(graph.nodes))
    for node in list(graph.nodes):
        if isinstance(node.target, Stage | Room):
            continue
        leaves = node.op == "output" or (
            node.op == "call_function" and not patterns.function_name(node)
        )
        for source in node.all_input_nodes:
            with graph.inserting_before(node):
                if leaves:
                    is_shared = source.op == "get_attr"  # The caller may write to what it gets.
                    value = graph.call_method("clone", (source,)) if is_shared else source
                    released = graph.call_function(_released, (value, first_input))
                    node.replace_input_with(source, released)
                elif isinstance(source.target, Stage):
                    node.replace_input_with(source, graph.call_function(as_tensor, (source,)))
        if node.op == "call_method" and node.target in ("view", "view_as"):
            node.update_kwarg("method", node.target)
            node.op, node.target = "call_function", _view


def compile_graph(
    graph: fx.Graph, layers: dict[str, nn.Module], report: Report
) -> Callable[..., Any] | None:
    """The graph as a function, unless nbdnn has no part in it."""
    root: Any = graph.owning_module
    _place_stages(graph, root, layers, report)
    stages = [node for node in graph.nodes if isinstance(node.target, Stage)]
    if not stages:
        return None
    for node in stages:
        if isinstance(node.target, ConcatenationStage):
            _concatenate_in_place(graph, node)
    for node in list(graph.nodes):
        if node.op == "get_attr" and not node.users:
            graph.erase_node(node)
    _convert_around_stages(graph)
    return fx.GraphModule(root, graph).forward
