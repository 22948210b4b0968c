"""ncnn, held to f32, with src and dst in the packed layout that they have inside a network.

It has no batch axis, so a batch is a loop. It has no tuned 3D kernel, so 3D is left out.
"""

from __future__ import annotations

import tempfile
from pathlib import Path

import ncnn  # type: ignore[import-untyped]

import nbdnn
from nbdnn.cli.operands import Operands, padding_pair
from nbdnn.layouts.window import TRIVIAL_AXIS
from nbdnn.tools.timing import Runner

VERSION = f"ncnn {ncnn.__version__}"

_PARAM_MAGIC = 7767517
_F32_WEIGHTS_FLAG = bytes(4)
_KEEP_PACKING = 1

# With its default allocator, ncnn copies each result out of the pool.
_blobs, _workspace = ncnn.PoolAllocator(), ncnn.PoolAllocator()


def prepare(operands: Operands) -> Runner | None:
    problem = operands.problem
    if len(problem.axes) == 3:
        return None
    net = _network(operands)
    image = operands.src[0].reshape(problem.ic, -1, problem.axes[-1].src)
    packed = _extract(net, "plain", ncnn.Mat(image).clone(), "src").clone()

    def run() -> None:
        for _ in range(problem.mb):
            _extract(net, "src", packed, "dst")

    return run


def _extract(net: ncnn.Net, given: str, value: ncnn.Mat, wanted: str) -> ncnn.Mat:
    result = ncnn.Mat()
    extractor = net.create_extractor()
    if extractor.input(given, value) or extractor.extract(wanted, result, _KEEP_PACKING):
        raise RuntimeError(f"ncnn could not compute {wanted}")
    return result


def _network(operands: Operands) -> ncnn.Net:
    net = ncnn.Net()
    net.opt.num_threads = nbdnn.get_num_threads()
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_storage = False
    net.opt.blob_allocator, net.opt.workspace_allocator = _blobs, _workspace
    with tempfile.TemporaryDirectory() as folder:
        param, model = Path(folder, "net.param"), Path(folder, "net.bin")
        param.write_text(_describe_layers(operands))
        model.write_bytes(_F32_WEIGHTS_FLAG + operands.weights.tobytes() + operands.bias.tobytes())
        if net.load_param(str(param)) or net.load_model(str(model)):
            raise RuntimeError("ncnn could not load the layer")
    return net


def _describe_layers(operands: Operands) -> str:
    """A convolution, after a 1×1 pooling that changes no value but leaves src packed."""
    problem = operands.problem
    h, w = (TRIVIAL_AXIS, *problem.axes)[-2:]
    (top, bottom), (left, right) = padding_pair(h), padding_pair(w)
    kind = "ConvolutionDepthWise" if problem.groups > 1 else "Convolution"
    return (
        f"{_PARAM_MAGIC}\n3 3\n"
        "Input input 0 1 plain\n"
        "Pooling pack 1 1 plain src 1=1\n"
        f"{kind} convolution 1 1 src dst 0={problem.oc} 5=1 6={operands.weights.size} "
        f"7={problem.groups} 1={w.kernel} 2={w.dilation} 3={w.stride} 4={left} 15={right} "
        f"11={h.kernel} 12={h.dilation} 13={h.stride} 14={top} 16={bottom}\n"
    )
