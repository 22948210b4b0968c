"""The array functions for CUDA arrays. `api` checks and describes each call, as for the CPU."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from nbdnn.api.adapters import OnDevice
from nbdnn.api.data_call import DataCall
from nbdnn.api.elementwise import EltwiseCall, EltwiseJob
from nbdnn.api.jobs import DataJob, channel_sums
from nbdnn.api.operands import Result
from nbdnn.api.options import Keywords, Options, parse_options
from nbdnn.api.shapes import as_shape
from nbdnn.api.weights_call import WeightsCall, named_pair
from nbdnn.dispatch.cache import forgettable
from nbdnn.dispatch.registry import Search
from nbdnn.eltwise.quantisers import QUANTISERS, ROLES, check_quantisers
from nbdnn.gpu import arrays
from nbdnn.gpu.arrays import Key, adopt, callers_stream, form_of, key_of, like, to_host
from nbdnn.gpu.engine import engine_of, gpu_of
from nbdnn.gpu.program import Program
from nbdnn.layouts.dtypes import type_name
from nbdnn.layouts.memory_desc import MemoryDesc
from nbdnn.runtime.lazy import lazy

__all__ = ["to_host"]

Tensors = dict[str, torch.Tensor]
Keys = tuple[tuple[str, Key], ...]


class Planned:
    """The choice for one combination of forms. `results` are as the caller shapes them."""

    def __init__(self, search: Search, results: Sequence[MemoryDesc], call: Any) -> None:
        self.search, self.call, self._request = search, call, search.best.desc
        self._results = [(r.shape, r.strides, arrays.torch_type(r.dtype)) for r in results]
        self._position = [*self._request.arguments].index(self._request.outputs[0])

    @lazy
    def program(self) -> Program:
        best: Any = self.search.best
        return Program(best.schedule, gpu_of(best.engine))

    def allocate(self, index: int, device: torch.device) -> torch.Tensor:
        shape, strides, dtype = self._results[index]
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)

    def compute(self, tensors: Tensors, kept: dict[Any, Any] | None = None) -> torch.Tensor:
        """`tensors` has the inputs in order, and then any "out"."""
        out, inputs = tensors.pop("out", None), [*tensors.values()]
        if out is None:
            out = self.allocate(0, inputs[0].device)
        else:
            inputs = [arrays.apart(each, out, self._request.runs_in_place) for each in inputs]
            _mark_written(out)
        inputs.insert(self._position, out)
        self.program.run(inputs, kept)
        return out


def _mark_written(out: torch.Tensor) -> None:
    """So that autograd notices if it had saved the old values."""
    if not out.is_inference():
        torch.autograd.graph.increment_version(out)


def _adopted(name: str, data: Any, others: Mapping[str, Any], out: Any) -> Tensors:
    tensors = {name: (first := adopt(data, name))}
    device = first.device
    for role, value in others.items():
        if type(value) is OnDevice:
            tensor = adopt(value.array, value.argument, device)
            tensors[role] = tensor if tensor.dim() or role == "bias" else tensor.reshape(1)
        elif role in QUANTISERS or (role.startswith("operand") and value.shape == (1,)):
            tensors[role] = arrays.constant(np.asarray(value), device)
        else:
            argument = f"operands[{role[7:]}]" if role.startswith("operand") else role
            tensors[role] = adopt(value, argument, device)
    if out is not None:
        tensors["out"] = adopt(out, "out", device, is_written=True)
    return tensors


def _keys(tensors: Tensors) -> tuple[Keys, torch.device]:
    keys = tuple([(name, key_of(tensor)) for name, tensor in tensors.items()])
    return keys, next(iter(tensors.values())).device


def _options(weights_shape: Sequence[int], keywords: Keywords) -> Options:
    if keywords.dtype is not None:
        keywords = keywords._replace(dtype=arrays.short_name(keywords.dtype))
    return parse_options(tuple(weights_shape), keywords)


def _check_zero_points(planned: Planned, given: Mapping[str, Any], roles: Sequence[str]) -> None:
    if not given.keys().isdisjoint(QUANTISERS):
        types = (each.dtype for each in planned.search.request.arguments.values())
        check_quantisers(given, dict(zip(roles, types)), scales=False)


@forgettable
@lru_cache(maxsize=1024)
def _data_call(options: Options, src_shape: Any, keys: Keys, device: torch.device) -> Planned:
    forms = {name: form_of(key, name) for name, key in keys}
    out = forms.pop("out", None)
    call = DataCall(options, tuple(forms.items()), out, engine_of(device), src_shape)
    return Planned(call.search, [call.result.desc], call)


def plan_data(job: DataJob) -> tuple[Planned, Tensors]:
    (name, data), *others = job.inputs.items()
    tensors = _adopted(name, data, dict(others), job.out)
    options = _options(tensors["weights"].shape, job.keywords)
    return _data_call(options, job.src_shape, *_keys(tensors)), tensors


def run_data(job: DataJob) -> Any:
    with callers_stream(data := next(iter(job.inputs.values()))):
        planned, tensors = plan_data(job)
        _check_zero_points(planned, job.inputs, ROLES)
        result = planned.compute(tensors)
        return like(data, result) if job.out is None else job.out


class Resident:
    """A layer's weights and constants on each device that it has met, and its packings there."""

    def __init__(self, options: Options, weights: np.ndarray, constants: Mapping[str, Any]) -> None:
        self._options, self._arrays = options, {"weights": weights, **constants}
        self._copies: dict[torch.device, tuple[Tensors, dict[Any, Any]]] = {}

    def plan(self, src: Any, operands: Any, out: Any) -> tuple[Planned, Tensors, dict[Any, Any]]:
        given = _adopted("src", src, operands, out)
        device = given["src"].device
        if device not in self._copies:
            copies = {name: arrays.to_device(each, device) for name, each in self._arrays.items()}
            self._copies.setdefault(device, (copies, {}))
        constants, packings = self._copies[device]
        tensors = {"src": given.pop("src"), **constants, **given}
        return _data_call(self._options, None, *_keys(tensors)), tensors, packings

    def run(self, src: Any, operands: Any, out: Any) -> Any:
        with callers_stream(src):
            planned, tensors, packings = self.plan(src, operands, out)
            _check_zero_points(planned, self._arrays, ROLES)
            result = planned.compute(tensors, packings)
            return like(src, result) if out is None else out


@forgettable
@lru_cache(maxsize=1024)
def _weights_call(options: Options, keys: Keys, device: torch.device) -> Planned:
    src, diff_dst, *outs = ((name, form_of(key, name)) for name, key in keys)
    call = WeightsCall(options, src[1], diff_dst[1], engine_of(device))
    for (name, form), made in zip(outs, call.results):
        Result(made, form, False, name)
    return Planned(call.search, call.results, call)


def plan_weights(
    src: Any, diff_dst: Any, weights_shape: Any, out: Any, keywords: Keywords
) -> tuple[Planned, Tensors, Options]:
    tensors = _adopted("src", src, {"diff_dst": diff_dst}, None)
    if out is not None:
        device = tensors["src"].device
        tensors |= {name: adopt(t, name, device, True) for name, t in named_pair(out).items()}
        if arrays.overlap(tensors["out[0]"], tensors["out[1]"]):
            raise ValueError("out[0] and out[1] overlap; expected separate arrays")
    options = _options(as_shape(weights_shape, "weights_shape"), keywords)
    return _weights_call(options, *_keys(tensors)), tensors, options


def _first_channel(diff_dst: torch.Tensor, sizes: list[int]) -> torch.Tensor:
    return diff_dst.as_strided(sizes, diff_dst.stride())


def run_weights(src: Any, diff_dst: Any, weights_shape: Any, out: Any, keywords: Keywords) -> Any:
    with callers_stream(src):
        planned, tensors, options = plan_weights(src, diff_dst, weights_shape, out, keywords)
        first, second, *targets = tensors.values()
        weights = planned.allocate(0, first.device)
        if planned.call.exchanged:
            planned.program.run([second, weights, first])
            bias = channel_sums(second, options, planned.call.result_type, _first_channel)
        else:
            bias = planned.allocate(1, first.device)
            planned.program.run([first, weights, second, bias])
        for target, result in zip(targets, (weights, bias)):
            target.copy_(result)
        return (like(src, weights), like(src, bias)) if out is None else (out[0], out[1])


@forgettable
@lru_cache(maxsize=1024)
def _eltwise_call(parameters: Any, dtype: str | None, keys: Keys, device: torch.device) -> Planned:
    forms = {name: form_of(key, name) for name, key in keys}
    out = forms.pop("out", None)
    call = EltwiseCall(parameters, dtype, tuple(forms.items()), out, engine_of(device))
    return Planned(call.search, [call.result.desc], call)


def plan_elementwise(job: EltwiseJob) -> tuple[Planned, Tensors]:
    (name, src), *others = job.inputs.items()
    tensors = _adopted(name, src, dict(others), job.out)
    dtype = None if job.dtype is None else type_name(arrays.short_name(job.dtype))
    return _eltwise_call(job.parameters, dtype, *_keys(tensors)), tensors


def run_elementwise(job: EltwiseJob) -> Any:
    with callers_stream(src := job.inputs["src"]):
        planned, tensors = plan_elementwise(job)
        _check_zero_points(planned, job.inputs, ("src", "dst"))
        result = planned.compute(tensors)
        return like(src, result) if job.out is None else job.out
