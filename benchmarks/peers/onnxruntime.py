"""ONNX Runtime, on its optimised convolution node, without the reorders around that."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped]
from onnx import helper, numpy_helper

import nbdnn
from nbdnn.cli.operands import Operands, arrange, padding_pair, random_array
from nbdnn.tools.timing import Runner

VERSION = f"ONNX Runtime {onnxruntime.__version__}"

_OPSETS = (helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft.nchwc", 1))
_IR_VERSION = 8  # That of opset 17; the onnx package's own may be too new for the runtime.
_LOG_ERRORS_ONLY = 3


def prepare(operands: Operands) -> Runner:
    problem = operands.problem
    graph = _optimised(_plain_model(operands)).graph
    (node,) = (node for node in graph.node if node.op_type == "Conv")
    # The blocked node's tensors look like NCHW ones, with channels rounded up to whole blocks.
    (weights,) = (tensor for tensor in graph.initializer if tensor.name == node.input[1])
    (groups,) = (attribute.i for attribute in node.attribute if attribute.name == "group")
    src_shape = (problem.mb, weights.dims[1] * groups, *problem.src_shape[2:])
    dst_shape = (problem.mb, weights.dims[0], *problem.dst_shape[2:])
    session = _session(_model(node, graph.initializer, src_shape))
    src, dst = (
        onnxruntime.OrtValue.ortvalue_from_numpy(arrange(random_array(shape), "nchw"))
        for shape in (src_shape, dst_shape)
    )
    binding = session.io_binding()
    binding.bind_ortvalue_input(node.input[0], src)
    binding.bind_ortvalue_output(node.output[0], dst)
    return partial(_run, session, binding, src, dst)


def prepare_model(path: str, src: np.ndarray) -> Runner:
    """A whole network, with its threads spinning as they do by default."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = nbdnn.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    feeds = {session.get_inputs()[0].name: src}
    return lambda: session.run(None, feeds)[0]


def _run(session: onnxruntime.InferenceSession, binding: object, *kept_alive: object) -> None:
    session.run_with_iobinding(binding)


def _plain_model(operands: Operands) -> onnx.ModelProto:
    problem, src, weights, bias = operands
    left, right = zip(*map(padding_pair, problem.axes))
    node = helper.make_node(
        "Conv",
        ["src", "weights", "bias"],
        ["dst"],
        strides=[axis.stride for axis in problem.axes],
        dilations=[axis.dilation for axis in problem.axes],
        pads=[*left, *right],
        group=problem.groups,
    )
    constants = [numpy_helper.from_array(weights, "weights"), numpy_helper.from_array(bias, "bias")]
    return _model(node, constants, src.shape)


def _model(
    node: onnx.NodeProto, constants: Sequence[onnx.TensorProto], src_shape: Sequence[int]
) -> onnx.ModelProto:
    src = helper.make_tensor_value_info(node.input[0], onnx.TensorProto.FLOAT, src_shape)
    dst = helper.make_tensor_value_info(node.output[0], onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph([node], "convolution", [src], [dst], constants)
    return helper.make_model(graph, opset_imports=_OPSETS, ir_version=_IR_VERSION)


def _optimised(model: onnx.ModelProto) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "optimised.onnx"))
        _session(model, save_to=path)
        return onnx.load(path)


def _session(model: onnx.ModelProto, save_to: str = "") -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = nbdnn.get_num_threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.optimized_model_filepath = save_to
    options.log_severity_level = _LOG_ERRORS_ONLY
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
