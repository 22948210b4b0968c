"""nbdnn against cuDNN, through PyTorch, in cuDNN's better memory format for each layer."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from statistics import median
from typing import Any, NamedTuple

import torch
import triton

import nbdnn
from benchmarks import gpu_cases
from benchmarks.gpu_cases import DIRECTIONS, FORMATS, FUSED, TOLERANCES, Case


class Row(NamedTuple):
    suite: str
    dtype: str
    direction: str
    target: float = 0  # none

    def __str__(self) -> str:
        work = "with bias, residual add and relu" if self.direction == FUSED else self.direction
        return f"{self.suite}, {self.dtype}, {work.replace('_', '-')}"


ROWS = [
    *(Row("resnet50", "f32", direction, 2) for direction in DIRECTIONS),
    *(Row("vgg16", "f32", direction, 1.2) for direction in DIRECTIONS),
    *(Row("resnet50", "bf16", *pair) for pair in zip(DIRECTIONS, (0.95, 0.8, 0.8))),
    Row("resnet50", "bf16", FUSED, 1.5),
]


class Outcome(NamedTuple):
    """For all the repeats of a layer."""

    operations: int
    ours: float
    theirs: float
    is_right: bool


def _measure(case: Case) -> Outcome:
    tensors, operations = case.tensors(), case.problem.operations()
    call = case.ours(tensors)
    error = gpu_cases.error_of(call(), case.exact(tensors))
    seconds = gpu_cases.device_seconds({"nbdnn": call, **case.cudnn_calls(tensors)}, operations)
    order, is_right = min(FORMATS, key=seconds.__getitem__), error <= TOLERANCES[case.dtype]
    ours, theirs, repeats = seconds["nbdnn"], seconds[order], case.layer.repeats
    print(
        f"{case.layer.label:12} ×{repeats} {gpu_cases.chosen(call).name:7} {ours * 1e6:8.1f} µs "
        f"{operations / ours / 1e12:6.1f} TFLOP/s | cuDNN {order} {theirs * 1e6:8.1f} µs | "
        f"{theirs / ours:5.2f}× | error {error:.1e}{'' if is_right else ' WRONG'}",
        flush=True,
    )
    return Outcome(repeats * operations, repeats * ours, repeats * theirs, is_right)


def _table_line(row: Row, outcomes: list[Outcome]) -> str:
    operations, ours, theirs, _ = map(sum, zip(*outcomes))
    ratio = f"{theirs / ours:.2f}×" if theirs / ours >= row.target else f"**{theirs / ours:.2f}×**"
    rates = " | ".join(f"{operations / each / 1e12:.0f}" for each in (ours, theirs))
    target = f"≥ {row.target:g}×" if row.target else ""
    return f"| {row} | {rates} | {ratio} | {target} |"


def _host_microseconds(call: Callable[[], Any]) -> float:
    """Batches are short, so that the queue of launches never fills."""
    batches = []
    for _ in range(11):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(50):
            call()
        batches.append((time.perf_counter() - start) / 50)
    return median(batches) * 1e6


def _print_host_times() -> None:
    layer = gpu_cases.suite("resnet50", 1)[2]
    print("\n| Host time of a call, µs | nbdnn | PyTorch |\n|---|--:|--:|")
    for dtype in gpu_cases.TYPES:
        cases = [Case(layer, dtype, direction) for direction in DIRECTIONS]
        tensors = cases[0].tensors()
        calls = {c.direction: (c.ours(tensors), c.pytorchs(tensors, "nhwc")) for c in cases}
        prepared = nbdnn.Convolution(tensors["weights"], **cases[0].window)
        calls["forward, as a layer"] = partial(prepared, tensors["src"]), calls["forward"][1]
        for name, pair in calls.items():
            times = " | ".join(f"{_host_microseconds(call):.0f}" for call in pair)
            print(f"| {dtype}, {name.replace('_', '-')} | {times} |")


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--rows", default="", help="only those whose names contain this")
    parser.add_argument("--layers", type=int, help="only so many of each network, from the first")
    parser.add_argument("--suites", nargs="+", default=(), help="time these suites' 2D layers")
    options = parser.parse_args()
    others = [Row(*each) for each in product(options.suites, gpu_cases.TYPES, DIRECTIONS)]
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device")
    rows = {
        row: [
            Case(layer, row.dtype, row.direction)
            for layer in gpu_cases.suite(row.suite, options.batch)[: options.layers]
            if len(layer.problem.axes) == 2
        ]
        for row in others or ROWS
        if options.rows in str(row)
    }
    print(
        f"{torch.cuda.get_device_name()}, batch {options.batch}, PyTorch {torch.__version__}, "
        f"cuDNN {torch.backends.cudnn.version()}, Triton {triton.__version__}"
    )
    gpu_cases.set_up_cudnn()
    cases, start = [case for each in rows.values() for case in each], time.perf_counter()
    with gpu_cases.compiling([gpu_cases.chosen(case.ours(case.tensors())) for case in cases]):
        for case in cases:
            for call in case.cudnn_calls(case.tensors()).values():
                call()
    print(f"Compiling, and cuDNN's search for algorithms: {time.perf_counter() - start:.0f} s")
    outcomes = {}
    for row, each in rows.items():
        print(f"\n{row}")
        outcomes[row] = [_measure(case) for case in each]
    print("\n| Measure | nbdnn, TFLOP/s | cuDNN | Ratio | Target |\n|---|--:|--:|--:|--:|")
    print("\n".join(_table_line(*pair) for pair in outcomes.items()))
    _print_host_times()
    return int(not all(outcome.is_right for each in outcomes.values() for outcome in each))


if __name__ == "__main__":
    sys.exit(main())
