"""Networks of other families than those that set nbdnn's targets, each with its input's shape."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn


class Beside(nn.Sequential):
    """Joins its input with what its layers make of that."""

    def __init__(self, join: Callable[[Tensor, Tensor], Tensor], *layers: nn.Module) -> None:
        super().__init__(*layers)
        self.join = join

    def forward(self, x: Tensor) -> Tensor:
        return self.join(x, super().forward(x))


class ChannelsLast(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def _concatenate(first: Tensor, second: Tensor) -> Tensor:
    return torch.cat([first, second], 1)


def _head(channels: int) -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


def _unit(ic: int, oc: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(ic, oc, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(oc), nn.SiLU())


def efficientnet() -> nn.Module:
    stages = [(1, 3, 1, 16, 1), (6, 3, 2, 24, 2), (6, 5, 2, 40, 2), (6, 3, 2, 80, 3)]
    stages += [(6, 5, 1, 112, 3), (6, 5, 2, 192, 4), (6, 3, 1, 320, 1)]
    layers, ic = [_unit(3, 32, 3, 2)], 32
    for growth, kernel, stride, oc, count in stages:
        for step in (stride, *[1] * (count - 1)):
            wide = growth * ic
            gate = nn.Conv2d(wide, ic // 4, 1), nn.SiLU(), nn.Conv2d(ic // 4, wide, 1), nn.Sigmoid()
            block = nn.Sequential(
                *[_unit(ic, wide)] * (growth > 1),
                _unit(wide, wide, kernel, step, wide),
                Beside(operator.mul, nn.AdaptiveAvgPool2d(1), *gate),
                _unit(wide, oc)[:2],
            )
            layers.append(Beside(operator.add, block) if ic == oc else block)
            ic = oc
    return nn.Sequential(*layers, _unit(ic, 1280), _head(1280))


def densenet() -> nn.Module:
    def activated(ic: int, oc: int, kernel: int) -> nn.Module:
        convolution = nn.Conv2d(ic, oc, kernel, padding="same", bias=False)
        return nn.Sequential(nn.BatchNorm2d(ic), nn.ReLU(True), convolution)

    layers, channels = [_unit(3, 64, 7, 2)[:2], nn.ReLU(True), nn.MaxPool2d(3, 2, 1)], 64
    for count in (6, 12, 24, 16):
        if channels > 64:
            layers += [activated(channels, channels := channels // 2, 1), nn.AvgPool2d(2)]
        for _ in range(count):
            layers.append(Beside(_concatenate, activated(channels, 128, 1), activated(128, 32, 3)))
            channels += 32
    return nn.Sequential(*layers, nn.BatchNorm2d(channels), nn.ReLU(True), _head(channels))


def convnext() -> nn.Module:
    def block(width: int) -> nn.Module:
        mixer = nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        depthwise = nn.Conv2d(width, width, 7, padding=3, groups=width)
        return Beside(operator.add, depthwise, ChannelsLast(nn.LayerNorm(width), *mixer))

    layers: list[nn.Module] = [nn.Conv2d(3, 96, 4, 4), ChannelsLast(nn.LayerNorm(96))]
    for width, count in ((96, 3), (192, 3), (384, 9), (768, 3)):
        if width > 96:
            layers += [ChannelsLast(nn.LayerNorm(width // 2)), nn.Conv2d(width // 2, width, 2, 2)]
        layers += [block(width) for _ in range(count)]
    return nn.Sequential(*layers, _head(768))


def super_resolution() -> nn.Module:
    convolution = partial(nn.Conv2d, kernel_size=3, padding=1)
    blocks = (
        Beside(operator.add, convolution(64, 64), nn.PReLU(64), convolution(64, 64))
        for _ in range(8)
    )
    tail = convolution(64, 256), nn.PixelShuffle(2), convolution(64, 3)
    return nn.Sequential(convolution(3, 64), Beside(operator.add, *blocks), *tail)


def vocoder() -> nn.Module:
    def activated(width: int, kernel: int, dilation: int) -> nn.Module:
        convolution = nn.Conv1d(width, width, kernel, 1, kernel // 2 * dilation, dilation)
        return nn.Sequential(nn.LeakyReLU(0.1), convolution)

    layers: list[nn.Module] = [nn.Conv1d(80, 256, 7, padding=3)]
    for width, step in ((128, 8), (64, 8), (32, 4)):
        layers += [
            nn.LeakyReLU(0.1),
            nn.ConvTranspose1d(2 * width, width, 2 * step, step, step // 2),
        ]
        for kernel, dilation in ((3, 1), (7, 3), (11, 5)):
            pair = activated(width, kernel, dilation), activated(width, kernel, 1)
            layers.append(Beside(operator.add, *pair))
    return nn.Sequential(*layers, nn.LeakyReLU(), nn.Conv1d(32, 1, 7, padding=3), nn.Tanh())


NETWORKS = {
    "EfficientNet-B0": (efficientnet, (3, 224, 224)),
    "DenseNet-121": (densenet, (3, 224, 224)),
    "ConvNeXt-T": (convnext, (3, 224, 224)),
    "Super-resolution": (super_resolution, (3, 90, 120)),
    "1D vocoder": (vocoder, (80, 100)),
}
