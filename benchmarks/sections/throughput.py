"""Sections that time whole suites."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks import measure, peers
from benchmarks.choices import draw_settings, time_implementations
from benchmarks.entrants import Entrant, Ours, Peer, Residual
from benchmarks.figures import Figure, ratio_figure
from benchmarks.measure import Timing, summed_ratio
from benchmarks.training import OurGradient, PeerGradient

_OURS, _PLAIN = Ours(), Ours(plain=True)
_ONEDNN = Peer("onednn")
_NETWORK_GOALS = {
    "vgg16": 2.6,
    "unet2d": 2.3,
    "unet3d": 3,
    "resnet18": 1.7,
    "resnet50": 1.2,
    "mobilenet_v2": 1.05,
}
_BACKWARD_GOALS = {  # The batch size, and the ratio.
    "vgg16": (2, 2.3),
    "unet2d": (2, 2.3),
    "unet3d": (2, 2.5),
    "resnet18": (8, 1.8),
    "resnet50": (8, 1.25),
    "mobilenet_v2": (8, 1.25),
    "depthwise": (8, 3),
    "odd": (8, 3),
}
_NARROW_GOALS = {
    "u8": {"resnet50": 1, "vgg16": 1, "mobilenet_v2": 1.2, "depthwise": 1.5},
    "bf16": {"resnet50": 1, "vgg16": 1.3, "depthwise": 3},
}
_LAYER_SECONDS = 0.12  # About seven turns each for two entrants on a short layer.
_CHAIN_SECONDS = 1.0


def auto() -> Iterator[Figure]:
    every = []
    for suite, goal in _NETWORK_GOALS.items():
        timings = _time(suite, _OURS, _ONEDNN)
        every += timings
        yield ratio_figure(suite, summed_ratio(timings, _ONEDNN, _OURS), goal)

    batched = _time("resnet18", _OURS, _ONEDNN, mb=16)
    yield ratio_figure("resnet18, batch 16", summed_ratio(batched, _ONEDNN, _OURS), 2)

    runtime = Peer("onnxruntime")
    depthwise = _time("depthwise", _OURS, _ONEDNN, runtime)
    yield ratio_figure("depthwise", summed_ratio(depthwise, _ONEDNN, _OURS), 2)
    yield ratio_figure(
        "depthwise, against ONNX Runtime", summed_ratio(depthwise, runtime, _OURS), 1
    )

    odd = _time("odd", _OURS, _ONEDNN)
    yield ratio_figure("odd, geometric mean", measure.mean_ratio(odd, _ONEDNN, _OURS), 2.5)

    worst, label = measure.worst_ratio(every + depthwise + odd, _ONEDNN, _OURS)
    yield ratio_figure("The worst layer of any suite", worst, 0.9, note=label)


def auto_on_avx2() -> Iterator[Figure]:
    yield ratio_figure("vgg16", _suite_ratio("vgg16", _ONEDNN, _OURS), 2.3)


def chains() -> Iterator[Figure]:
    for suite, goal in _NETWORK_GOALS.items():
        yield ratio_figure(suite, _chain_ratio(suite, _ONEDNN), goal)
    yield ratio_figure("vgg16, against ncnn", _chain_ratio("vgg16", Peer("ncnn")), 1.4)


def choices() -> Iterator[Figure]:
    timed = [
        [*time_implementations(setting.desc).values()] for setting in draw_settings(200, seed=7)
    ]
    losses = [times[0] / min(times) for times in timed]
    share = 100 * sum(loss <= 1.1 for loss in losses) / len(losses)
    yield Figure(
        "Problems on which `auto` is within 10% of the best", f"{share:.1f}%", "≥ 95%", share < 95
    )
    yield Figure("Its worst choice, against the best", f"{1 / max(losses):.2f}×")


def direct(at_least: float) -> Iterator[Figure]:
    layouts = (Ours("direct", "nxc"), Ours("direct", "16c"))
    for suite in ("resnet50", "vgg16", "unet3d"):
        for mb in (1, 16):
            timings = _time(suite, *layouts, _ONEDNN, mb=mb)
            for ours in layouts:
                ratio = summed_ratio(timings, _ONEDNN, ours)
                yield ratio_figure(f"{suite}, batch {mb}", ratio, at_least, column=ours.layout)


def backward(direction: str) -> Iterator[Figure]:
    ours, peer = OurGradient(direction), PeerGradient("onednn", direction)
    for suite, (mb, goal) in _BACKWARD_GOALS.items():
        timings = _time(suite, ours, peer, mb=mb)
        if suite == "odd":
            yield ratio_figure(
                "odd, batch 8, geometric mean", measure.mean_ratio(timings, peer, ours), goal
            )
        else:
            yield ratio_figure(f"{suite}, batch {mb}", summed_ratio(timings, peer, ours), goal)


def deconvolution() -> Iterator[Figure]:
    ours = OurGradient("deconvolution")
    rivals = [PeerGradient(name, "deconvolution") for name in ("torch", "torch-nxc")]
    timings = _time("deconvolution", ours, *rivals, mb=8)
    for kind, title in {
        "2x2": "2×2, stride 2",
        "4x4": "4×4, stride 2",
        "1d": "16 taps, stride 8",
    }.items():
        group = [timing for timing in timings if timing.label.startswith(kind)]
        yield ratio_figure(title, min(summed_ratio(group, peer, ours) for peer in rivals), 1.5)


def plain() -> Iterator[Figure]:
    for suite, goal in {"resnet50": 1.2, "vgg16": 2.3, "unet2d": 2.3}.items():
        yield ratio_figure(suite, _suite_ratio(suite, Peer("torch"), _PLAIN), goal)


def f64() -> Iterator[Figure]:
    yield ratio_figure("resnet50", _suite_ratio("resnet50", _OURS, Ours(dt="f64")), 0.45)


def narrow_types() -> Iterator[Figure]:
    for dt, goals in _NARROW_GOALS.items():
        for suite, goal in goals.items():
            yield ratio_figure(
                f"{dt}, {suite}", _suite_ratio(suite, Peer("onednn", dt), Ours(dt=dt)), goal
            )
    for dt in ("f16", "f8_e4m3", "f4_e2m1"):
        yield ratio_figure(
            f"{dt}, resnet50, against nbdnn's f32",
            _suite_ratio("resnet50", _OURS, Ours(dt=dt)),
            0.9,
        )


def fusion() -> Iterator[Figure]:
    bare, ways = Residual("bare"), {Residual("sum"): "`Sum`", Residual("operand"): "`Binary`"}
    timings = _time("resnet50", bare, *ways)
    for fused, title in ways.items():
        extra = 100 * (summed_ratio(timings, fused, bare) - 1)
        yield Figure(f"The residual by {title}", f"{extra:.1f}%", "< 5%", extra >= 5)


def filters() -> Iterator[Figure]:
    rivals = [Peer(name) for name in peers.IMAGE_FILTERS]
    images = {"3×3 on 1024×1024": "ih1024kh3ph1", "15×15 on 512×512": "ih512kh15ph7"}
    for title, window in images.items():
        timings = _time("mb1ic1oc1" + window, _PLAIN, *rivals)
        for peer in rivals:
            ratio = summed_ratio(timings, peer, _PLAIN)
            yield ratio_figure(f"{title}, against {peer.name}", ratio, 1)


def all_peers() -> Iterator[Figure]:
    rivals = [Peer(name) for name in peers.NETWORK_LIBRARIES if peers.load(name)]
    for suite in (*_NETWORK_GOALS, "depthwise", "odd"):
        timings = _time(suite, _OURS, *rivals)
        for peer in rivals:
            yield ratio_figure(suite, summed_ratio(timings, peer, _OURS), column=peer.name)


def _time(suite: str, *entrants: Entrant, mb: int = 1) -> list[Timing]:
    layers = measure.layers_of(suite, mb=mb)
    return [measure.time_layer(layer, entrants, _LAYER_SECONDS) for layer in layers]


def _suite_ratio(suite: str, peer: Entrant, ours: Ours) -> float:
    return summed_ratio(_time(suite, ours, peer), peer, ours)


def _chain_ratio(suite: str, peer: Peer) -> float:
    timing = measure.time_chain(measure.layers_of(suite), (_OURS, peer), _CHAIN_SECONDS)
    return timing.ratio(peer, _OURS)
