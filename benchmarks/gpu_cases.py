"""One layer in one direction on a GPU, as nbdnn and as cuDNN run it, and the means to time both."""

from __future__ import annotations

import multiprocessing
import os
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple, TypeVar

import torch
from triton.backends.nvidia.driver import CudaLauncher

import nbdnn
from nbdnn.cli.options import load_layers
from nbdnn.conv.problem import Problem
from nbdnn.conv.strings import Layer
from nbdnn.dispatch.primitive import PrimitiveDesc
from nbdnn.gpu.engine import gpu_of
from nbdnn.gpu.program import compiled

TYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
TOLERANCES = {"f32": 1e-5, "bf16": 2**-8}
DIRECTIONS = "forward", "backward_data", "backward_weights"
FUSED = "fused"  # forward, with a bias, a residual and relu
FORMATS = {"nhwc": torch.channels_last, "nchw": torch.contiguous_format}
Key = TypeVar("Key", bound=Hashable)
Tensors = dict[str, torch.Tensor]


class Case(NamedTuple):
    layer: Layer
    dtype: str
    direction: str

    @property
    def problem(self) -> Problem:
        return self.layer.problem

    @property
    def window(self) -> dict[str, Any]:
        names = {"stride": "stride", "padding": "pad", "dilation": "dilation"}
        axes, groups = self.problem.axes, self.problem.groups
        given = {name: tuple(getattr(a, field) for a in axes) for name, field in names.items()}
        return given | {"groups": groups}

    def tensors(self) -> Tensors:
        """Channels-last. `other` is diff_dst or the residual."""
        problem, dtype = self.problem, TYPES[self.dtype]
        torch.manual_seed(0)
        shapes = problem.src_shape, problem.weights_shape, problem.dst_shape
        place = {"dtype": dtype, "device": "cuda"}
        made = (torch.empty(s, **place, memory_format=FORMATS["nhwc"]).normal_() for s in shapes)
        tensors = dict(zip(("src", "weights", "other"), made))
        tensors["weights"] *= problem.gemm().k ** -0.5
        return tensors | {"bias": torch.randn(problem.oc, **place)}

    def ours(self, tensors: Tensors) -> partial[Any]:
        src, weights, other, bias = tensors.values()
        if self.direction == FUSED:
            fusion = {"post_ops": (nbdnn.post.Binary("add"), "relu"), "operands": (other,)}
            return partial(nbdnn.convolution, src, weights, bias, **self.window, **fusion)
        call = {
            "forward": (nbdnn.convolution, src, weights),
            "backward_data": (nbdnn.convolution_backward_data, other, weights, src.shape),
            "backward_weights": (nbdnn.convolution_backward_weights, src, other, weights.shape),
        }[self.direction]
        return partial(*call, **self.window)

    def pytorchs(self, tensors: Tensors, order: str) -> Callable[[], torch.Tensor]:
        """Unlike nbdnn, it leaves out the bias's gradient."""
        *arrays, bias = tensors.values()
        src, weights, other = (each.contiguous(memory_format=FORMATS[order]) for each in arrays)
        convolve = partial(torch.nn.functional.conv2d, src, weights, **self.window)
        if self.direction == FUSED:
            return lambda: convolve(bias).add_(other).relu_()
        if self.direction == "forward":
            return convolve
        *window, groups = self.window.values()
        index = DIRECTIONS.index(self.direction) - 1
        settings = *window, False, (0, 0), groups, (index == 0, index == 1, False)
        backward = partial(torch.ops.aten.convolution_backward, other, src, weights, None)
        return lambda: backward(*settings)[index]

    def cudnn_calls(self, tensors: Tensors) -> dict[str, Callable[[], torch.Tensor]]:
        return {order: self.pytorchs(tensors, order) for order in FORMATS}

    def exact(self, tensors: Tensors) -> torch.Tensor:
        with torch.backends.cudnn.flags(enabled=True, benchmark=False):
            return self.pytorchs({name: each.double() for name, each in tensors.items()}, "nchw")()


def suite(name: str, batch: int) -> list[Layer]:
    layers = load_layers([str(Path(__file__).parent / "suites" / f"{name}.txt")])
    return [replace(layer, problem=replace(layer.problem, mb=batch)) for layer in layers]


def set_up_cudnn() -> None:
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False


def chosen(call: partial[Any]) -> PrimitiveDesc:
    return nbdnn.explain(call.func, *call.args, **call.keywords).search.best


def error_of(result: Any, exact: torch.Tensor) -> float:
    """Relative, in the L2 norm."""
    result = result[0] if isinstance(result, tuple) else result
    return float(torch.linalg.vector_norm(result - exact) / torch.linalg.vector_norm(exact))


_to_compile: list[PrimitiveDesc] = []  # Workers inherit it, since plans do not pickle.


def _compile(index: int) -> None:
    pd = _to_compile[index]
    for launch in pd.schedule.all_launches:
        kernel = compiled(launch, pd.schedule, gpu_of(pd.engine))
        CudaLauncher(kernel.src, kernel.metadata)  # Triton builds this with the C compiler.


@contextmanager
def compiling(pds: Sequence[PrimitiveDesc]) -> Iterator[None]:
    """Other processes fill Triton's cache meanwhile. A failure shows when its kernel is called."""
    _to_compile[:] = pds
    workers = max(1, len(os.sched_getaffinity(0)) - 1)
    with multiprocessing.get_context("fork").Pool(workers) as pool:
        done = pool.map_async(_compile, range(len(pds)), chunksize=1)
        yield
        done.wait()


def _graph(call: Callable[[], Any], count: int) -> torch.cuda.CUDAGraph:
    call()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(count):
            call()
    return graph


def device_seconds(
    calls: Mapping[Key, Callable[[], Any]], operations: int, rounds: int = 5
) -> dict[Key, float]:
    """The median of each, replayed in turns from CUDA graphs, which leave out the host's time."""
    count = max(2, min(20, int(3e11 / operations)))
    graphs = {name: _graph(call, count) for name, call in calls.items()}
    spans: dict[Key, list[Any]] = {name: [] for name in calls}
    for _ in range(1 + rounds):
        for name, graph in graphs.items():
            start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            graph.replay()
            stop.record()
            spans[name].append((start, stop))
    torch.cuda.synchronize()
    return {
        name: median(start.elapsed_time(stop) for start, stop in each[1:]) / count / 1e3
        for name, each in spans.items()
    }
