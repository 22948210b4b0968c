"""OpenVINO, held to f32, on channels-last data, which most of its kernels take as it is.

Where it picks a kernel with another layout, its conversions count in its time.
"""

from __future__ import annotations

from functools import partial

import numpy as np
import openvino  # type: ignore[import-untyped]
from openvino import opset13 as ops

import nbdnn
from nbdnn.cli.operands import Operands, padding_pair
from nbdnn.tools.timing import Runner

VERSION = f"OpenVINO {openvino.__version__.partition('-')[0]}"

_core = openvino.Core()


def prepare(operands: Operands) -> Runner:
    problem, src, weights, bias = operands
    to_channels_last = [0, *range(2, src.ndim), 1]
    src = src.transpose(to_channels_last)
    convolution = ops.convolution
    if problem.groups > 1:
        convolution = ops.group_convolution
        weights = weights.reshape(problem.groups, -1, *weights.shape[1:])
    left, right = zip(*map(padding_pair, problem.axes))

    parameter = ops.parameter(list(src.shape), np.float32)
    node = convolution(
        ops.transpose(parameter, np.argsort(to_channels_last)),
        ops.constant(weights),
        [axis.stride for axis in problem.axes],
        list(left),
        list(right),
        [axis.dilation for axis in problem.axes],
    )
    node = ops.add(node, ops.constant(bias.reshape(1, -1, *[1] * len(problem.axes))))
    model = openvino.Model([ops.transpose(node, np.array(to_channels_last))], [parameter])
    request = _request(model)
    request.get_input_tensor().data[...] = src
    return partial(request.infer, share_outputs=True)


def prepare_model(path: str, src: np.ndarray) -> Runner:
    """A whole network, from an ONNX file."""
    request = _request(_core.read_model(path))
    return lambda: request.infer([src], share_inputs=True, share_outputs=True)[0]


def _request(model: openvino.Model) -> openvino.InferRequest:
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # It would use bf16 wherever the CPU has that.
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": nbdnn.get_num_threads(),
        "ENABLE_HYPER_THREADING": True,  # Or it may use fewer threads than the others.
        "ENABLE_CPU_PINNING": False,  # The calling thread is everyone's.
    }
    return _core.compile_model(model, "CPU", settings).create_infer_request()
