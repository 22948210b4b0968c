"""oneDNN through its C API. It picks every layout, and reorders happen before the clock starts."""

from __future__ import annotations

import ctypes
import os
import weakref
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from nbdnn.cli.operands import Operands, padding_pair, random_array
from nbdnn.tools.timing import Runner

try:
    _library = ctypes.CDLL(os.environ.get("ONEDNN_LIBRARY") or "libdnnl.so.3")
except OSError as error:
    raise ImportError(f"{error}; set ONEDNN_LIBRARY to the path of libdnnl.so.3") from None
_library.dnnl_version.restype = ctypes.POINTER(ctypes.c_int * 3)
_library.dnnl_primitive_desc_query_md.restype = ctypes.c_void_p

VERSION = "oneDNN " + ".".join(map(str, _library.dnnl_version().contents))

# From dnnl_types.h and dnnl_common_types.h.
_ENGINE_CPU = 1
_STREAM_IN_ORDER = 1
_TYPES = {"float16": 1, "bfloat16": 2, "float32": 3, "int8": 5, "uint8": 6}
_ELTWISE = """relu tanh elu square abs sqrt linear soft_relu hardsigmoid logistic exp gelu_tanh
swish log clip clip_v2 pow gelu_erf round mish hardswish"""
_FIRST_ELTWISE = 0x20
_SCALES = 4096
_FORMAT_TAG_ANY = 1
_FORWARD_TRAINING, _FORWARD_INFERENCE = 64, 96
_CONVOLUTION_AUTO = 3
_QUERY_EXEC_ARG_MD = 255
_ARG_SRC, _ARG_DST, _ARG_WEIGHTS, _ARG_BIAS = 1, 17, 33, 41
_DIFF = 128
_MAX_DIMS = 12
_MEMORY_ALLOCATE = ctypes.c_void_p(-1)


class _ExecArg(ctypes.Structure):
    _fields_ = (("arg", ctypes.c_int), ("memory", ctypes.c_void_p))


class _Object:
    """A oneDNN object of some `kind`, made by `dnnl_<creator>` and destroyed with this one."""

    def __init__(self, kind: str, creator: str, *arguments: object) -> None:
        self._as_parameter_ = handle = ctypes.c_void_p()
        _check(creator, getattr(_library, f"dnnl_{creator}")(ctypes.byref(handle), *arguments))
        weakref.finalize(self, getattr(_library, f"dnnl_{kind}_destroy"), handle)


class _Execution:
    """A primitive with the memory that it runs on."""

    def __init__(self, descriptor: _Object, memories: dict[int, _Object]) -> None:
        self._memories = memories
        self._primitive = _Object("primitive", "primitive_create", descriptor)
        arguments = (_ExecArg(role, memory._as_parameter_) for role, memory in memories.items())
        self._arguments = (_ExecArg * len(memories))(*arguments)

    def run(self) -> None:
        # A CPU stream finishes the work before it returns, so there is nothing to wait for.
        status = _library.dnnl_primitive_execute(
            self._primitive, _stream, len(self._arguments), self._arguments
        )
        _check("primitive_execute", status)


def _check(function: str, status: int) -> None:
    if status != 0:
        raise RuntimeError(f"dnnl_{function} failed with status {status}")


_engine = _Object("engine", "engine_create", _ENGINE_CPU, ctypes.c_size_t(0))
_stream = _Object("stream", "stream_create", _engine, _STREAM_IN_ORDER)


def prepare(operands: Operands, direction: str = "forward") -> Runner:
    problem, src, weights, bias = operands
    if problem.groups > 1:
        weights = weights.reshape(problem.groups, -1, *weights.shape[1:])
    left, right = zip(*map(padding_pair, problem.axes))
    x, w, b = (_any_layout(each.shape, each.dtype) for each in (src, weights, bias))
    y, attributes, scales = (
        _any_layout(problem.dst_shape, src.dtype),
        _Object("primitive_attr", "primitive_attr_create"),
        {},
    )
    for role, values in zip((_ARG_SRC, _ARG_WEIGHTS, _ARG_DST), (operands.scales or {}).values()):
        mask = (role == _ARG_WEIGHTS) * (3 if problem.groups > 1 else 1)
        _check(
            "set_scales_mask", _library.dnnl_primitive_attr_set_scales_mask(attributes, role, mask)
        )
        scales[_SCALES + role] = _wrapped(np.array(values, np.float32, ndmin=1))
    strides = _dims(axis.stride for axis in problem.axes)
    window = strides, _dims(axis.dilation - 1 for axis in problem.axes), _dims(left), _dims(right)

    def describe(name: str, *arguments: object) -> _Object:
        creator = f"convolution_{name}_primitive_desc_create"
        return _Object("primitive_desc", creator, _engine, *arguments, attributes)

    mode = _FORWARD_INFERENCE if direction == "forward" else _FORWARD_TRAINING
    descriptor = forward = describe("forward", mode, _CONVOLUTION_AUTO, x, w, b, y, *window)
    inputs, outputs = {_ARG_SRC: src, _ARG_WEIGHTS: weights, _ARG_BIAS: bias}, [_ARG_DST]
    if direction != "forward":
        inputs = {_DIFF + _ARG_DST: random_array(problem.dst_shape, seed=3)}
        if direction == "backward_data":
            inputs[_ARG_WEIGHTS], outputs, tensors = weights, [_DIFF + _ARG_SRC], [x, w, y]
        else:
            inputs[_ARG_SRC], tensors = src, [x, w, b, y]
            outputs = [_DIFF + _ARG_WEIGHTS, _DIFF + _ARG_BIAS]
        descriptor = describe(direction, _CONVOLUTION_AUTO, *tensors, *window, forward)
    memories = dict(scales)
    for role in (*inputs, *outputs):
        layout = ctypes.c_void_p(
            _library.dnnl_primitive_desc_query_md(descriptor, _QUERY_EXEC_ARG_MD, role)
        )
        memories[role] = _Object("memory", "memory_create", layout, _engine, _MEMORY_ALLOCATE)
        if role in inputs:
            _fill(memories[role], layout, inputs[role])
    return _Execution(descriptor, memories).run


prepare_backward_data = partial(prepare, direction="backward_data")
prepare_backward_weights = partial(prepare, direction="backward_weights")


def prepare_eltwise(
    src: np.ndarray, dst: np.ndarray, algorithm: str, alpha: float, beta: float
) -> Runner:
    number, layout = _FIRST_ELTWISE + _ELTWISE.split().index(algorithm), _dense(src)
    arguments = (
        _FORWARD_INFERENCE,
        number,
        layout,
        layout,
        ctypes.c_float(alpha),
        ctypes.c_float(beta),
    )
    descriptor = _Object(
        "primitive_desc", "eltwise_forward_primitive_desc_create", _engine, *arguments, None
    )
    return _Execution(descriptor, {_ARG_SRC: _wrapped(src), _ARG_DST: _wrapped(dst)}).run


def _fill(memory: _Object, layout: ctypes.c_void_p, array: np.ndarray) -> None:
    dense, source = _dense(array), _wrapped(array)
    reorder = _Object(
        "primitive_desc", "reorder_primitive_desc_create", dense, _engine, layout, _engine, None
    )
    _Execution(reorder, {_ARG_SRC: source, _ARG_DST: memory}).run()


def _dense(array: np.ndarray) -> _Object:
    sizes = (array.ndim, _dims(array.shape))
    return _Object(
        "memory_desc", "memory_desc_create_with_strides", *sizes, _TYPES[array.dtype.name], None
    )


def _wrapped(array: np.ndarray) -> _Object:
    memory = _Object(
        "memory", "memory_create", _dense(array), _engine, ctypes.c_void_p(array.ctypes.data)
    )
    vars(memory)["array"] = array  # oneDNN only borrows it.
    return memory


def _any_layout(shape: Sequence[int], dtype: np.dtype) -> _Object:
    sizes = (len(shape), _dims(shape))
    return _Object(
        "memory_desc", "memory_desc_create_with_tag", *sizes, _TYPES[dtype.name], _FORMAT_TAG_ANY
    )


def _dims(values: Iterable[int]) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * _MAX_DIMS)(*values)
