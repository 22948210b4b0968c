"""Sections that time whole networks, with every library's threads left to spin as they like."""

from __future__ import annotations

import copy
import statistics
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

import nbdnn
from benchmarks import peers
from benchmarks.figures import Figure, ratio_figure
from benchmarks.sections import overheads

Runners = Mapping[str, Callable[[], Any]]

_ROUNDS, _TURN_SECONDS = 7, 0.25
_IDLE_SECONDS = 0.15  # between turns, until the last side's threads have stopped spinning
_TOLERANCE = 1e-4

_EXAMPLE = """
from examples.resnet import ResNet, load_weights, read_image
ResNet(load_weights("{0}/weights.safetensors"))(read_image("{0}/photo.jpg"))
"""
_EXAMPLE_IN_TORCH = """
import torch
from safetensors.torch import load_file
from benchmarks.networks import ResNet
from examples.images import read_image
with torch.device("meta"):
    model = ResNet(50).eval()
model.load_state_dict(load_file("{0}/weights.safetensors"), assign=True)
with torch.inference_mode():
    model(torch.from_numpy(read_image("{0}/photo.jpg")).permute(0, 3, 1, 2))
"""


def race_apart(
    runners: Runners, rounds: int = _ROUNDS, seconds: float = _TURN_SECONDS
) -> dict[str, float]:
    """Median seconds per call, over alternating turns that each start with an uncounted call."""
    turns: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(rounds):
        for name, run in runners.items():
            time.sleep(_IDLE_SECONDS)
            calls = max(1, round(seconds / timeit.timeit(run, number=1)))
            turns[name].append(timeit.timeit(run, number=calls) / calls)
    return {name: statistics.median(times) for name, times in turns.items()}


def _network(name: str, batch: int = 1) -> tuple[Any, Any]:
    """With random weights, and an input for it. The U-Nets are those of the suites."""
    import torch

    from benchmarks.networks import ResNet, UNet, with_statistics
    from benchmarks.other_networks import NETWORKS

    peers.load("torch")
    torch.manual_seed(0)
    make, shape = {
        "ResNet-18": (partial(ResNet, 18), (3, 224, 224)),
        "ResNet-50": (partial(ResNet, 50), (3, 224, 224)),
        "2D U-Net": (partial(UNet, 2, (1, 32, 64, 128, 256, 512), 2), (1, 192, 192)),
        "3D U-Net": (partial(UNet, 3, (1, 16, 32, 64, 128), 3), (1, 48, 48, 48)),
        **NETWORKS,
    }[name]
    return with_statistics(make()), torch.randn(batch, *shape)


def _in_both_formats(model: Any, src: Any) -> dict[str, tuple[Any, Any]]:
    import torch

    pairs = {"NCHW": (copy.deepcopy(model), src)}
    if order := {4: torch.channels_last, 5: torch.channels_last_3d}.get(src.dim()):
        last = {"memory_format": order}
        pairs["channels-last"] = copy.deepcopy(model).to(**last), src.to(**last)
    return pairs


def _runtimes(model: Any, src: Any) -> Runners:
    import torch

    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (src,), path := f"{folder}/model.onnx", dynamo=False)
        found: dict[str, Any] = {n: peers.load(f"{n}-model") for n in ("onnxruntime", "openvino")}
        return {name: prepare(path, src.numpy()) for name, prepare in found.items() if prepare}


def _race_inference(name: str) -> tuple[dict[str, float], float, float]:
    """The seconds of nbdnn's sides, of the faster runtime, and of PyTorch's better format."""
    import torch

    from examples.resnet import ResNet

    model, src = _network(name)
    runtimes = _runtimes(model, src)
    eager = {order: partial(*pair) for order, pair in _in_both_formats(model, src).items()}
    ours = {"`freeze`": partial(nbdnn.torch.freeze(model), src)}
    if name.startswith("ResNet"):
        example = ResNet({key: each.numpy() for key, each in model.state_dict().items()})
        ours["NumPy example"] = partial(example, src.permute(0, 2, 3, 1).contiguous().numpy())
    with torch.inference_mode():
        runners, expected = {**ours, **runtimes, **eager}, model(src).numpy()
        for side, run in runners.items():
            error = np.abs(np.asarray(run()) - expected).max() / np.abs(expected).max()
            assert error < _TOLERANCE, f"{side} is off by {error:.1e} on {name}"
        seconds = race_apart(runners)
    fastest = min((seconds[side] for side in runtimes), default=np.nan)
    return {side: seconds[side] for side in ours}, fastest, min(seconds[each] for each in eager)


def inference() -> Iterator[Figure]:
    for name, goal in {"ResNet-18": 1.6, "ResNet-50": 1.15, "2D U-Net": 2, "3D U-Net": 2}.items():
        ours, runtime, eager = _race_inference(name)
        for side, seconds in ours.items():
            note = f"{seconds * 1e3:.1f} ms"
            yield ratio_figure(f"{name}, {side}", runtime / seconds, goal, note=note)
        over_eager = eager / ours["`freeze`"]
        yield ratio_figure(
            f"{name}, `freeze`, against PyTorch", over_eager, 2.5 if "U-Net" in name else None
        )


def _training_step(model: Any, src: Any) -> Callable[[], None]:
    import torch

    optimiser = torch.optim.SGD(model.train().parameters(), 1e-3, momentum=0.9)
    with torch.no_grad():
        scores = model(src)
    labels = torch.randint(scores.shape[1], (len(src), *scores.shape[2:]))

    def step() -> None:
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(src), labels).backward()
        optimiser.step()

    step()
    return step


def _race_training(name: str, batch: int, rounds: int) -> tuple[dict[str, float], float]:
    """The seconds of nbdnn in each memory format, and of PyTorch in its better one."""
    model, src = _network(name, batch)
    theirs = {f"torch {k}": _training_step(*v) for k, v in _in_both_formats(model, src).items()}
    ours = {
        order: _training_step(nbdnn.torch.accelerate(each), data)
        for order, (each, data) in _in_both_formats(model, src).items()
    }
    seconds = race_apart(ours | theirs, rounds)
    return {order: seconds[order] for order in ours}, min(seconds[side] for side in theirs)


def training() -> Iterator[Figure]:
    for name, batch in (("ResNet-18", 16), ("2D U-Net", 4)):
        ours, eager = _race_training(name, batch, rounds=5)
        for order, seconds in ours.items():
            note = f"{seconds * 1e3:.0f} ms"
            yield ratio_figure(f"{name}, batch {batch}, {order}", eager / seconds, 1.7, note=note)


def other_networks() -> Iterator[Figure]:
    from benchmarks.other_networks import NETWORKS

    for name in NETWORKS:
        ours, runtime, eager = _race_inference(name)
        yield ratio_figure(name, runtime / ours["`freeze`"], column="Runtimes")
        yield ratio_figure(name, eager / ours["`freeze`"], column="PyTorch")
        ours, eager = _race_training(name, batch=2, rounds=3)
        yield ratio_figure(name, eager / min(ours.values()), column="Training")


def example_start() -> Iterator[Figure]:
    from PIL import Image
    from safetensors.torch import save_file

    with tempfile.TemporaryDirectory() as folder:
        save_file(_network("ResNet-50")[0].state_dict(), f"{folder}/weights.safetensors")
        Image.radial_gradient("L").resize((640, 480)).save(f"{folder}/photo.jpg")
        scripts = _EXAMPLE.format(folder), _EXAMPLE_IN_TORCH.format(folder)
        yield from overheads.process_start(*scripts, goals=(1.3, 0.2))


def pooling() -> Iterator[Figure]:
    import torch
    from torch.nn import functional as F

    peers.load("torch")
    window = {"stride": 2, "padding": 1}
    cases: dict[str, tuple[tuple[int, ...], Any, Any]] = {
        "Max 3×3, stride 2": (
            (8, 64, 112, 112),
            lambda x: nbdnn.pooling(x, "max", 3, **window),
            lambda x: F.max_pool2d(x, 3, **window),
        ),
        "Max 2×2×2": (
            (1, 24, 40, 40, 40),
            lambda x: nbdnn.pooling(x, "max", 2),
            lambda x: F.max_pool3d(x, 2),
        ),
        "Average 2×2": (
            (2, 3, 500, 300),
            lambda x: nbdnn.pooling(x, "avg", 2),
            lambda x: F.avg_pool2d(x, 2),
        ),
        "Global average": (
            (1, 2048, 7, 7),
            lambda x: nbdnn.pooling(x, "avg", "global"),
            lambda x: F.adaptive_avg_pool2d(x, 1),
        ),
        "Nearest, twice": (
            (1, 128, 40, 40),
            partial(nbdnn.upsample, scale_factor=2),
            partial(F.interpolate, scale_factor=2),
        ),
        "Bilinear, twice": (
            (2, 40, 90, 70),
            partial(nbdnn.upsample, algorithm="linear", scale_factor=2),
            partial(F.interpolate, mode="bilinear", scale_factor=2),
        ),
    }
    for name, (shape, ours, theirs) in cases.items():
        for order, (_, src) in _in_both_formats(torch.nn.Identity(), torch.randn(shape)).items():
            np.testing.assert_allclose(ours(src.numpy()), theirs(src), atol=_TOLERANCE)
            seconds = overheads.race([partial(ours, src.numpy()), partial(theirs, src)])
            yield ratio_figure(
                f"{name}, {'×'.join(map(str, shape))}", seconds[1] / seconds[0], column=order
            )
