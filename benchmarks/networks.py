"""Whole networks in plain PyTorch. The ResNets take timm's and torchvision's weights."""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import Tensor, nn


class Block(nn.Module):
    def __init__(self, ic: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.oc = 4 * width if bottleneck else width
        shapes = [(ic, width, 3, stride), (width, width, 3, 1)]
        if bottleneck:
            shapes = [(ic, width, 1, 1), (width, width, 3, stride), (width, self.oc, 1, 1)]
        for number, (i, o, kernel, step) in enumerate(shapes, 1):
            self.add_module(f"conv{number}", nn.Conv2d(i, o, kernel, step, kernel // 2, bias=False))
            self.add_module(f"bn{number}", nn.BatchNorm2d(o))
        self.bottleneck, self.relu = bottleneck, nn.ReLU(inplace=True)
        self.downsample = None
        if (ic, 1) != (self.oc, stride):
            projection = nn.Conv2d(ic, self.oc, 1, stride, bias=False)
            self.downsample = nn.Sequential(projection, nn.BatchNorm2d(self.oc))

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        if self.bottleneck:
            y = self.bn3(self.conv3(self.relu(y)))
        y += x if self.downsample is None else self.downsample(x)
        return self.relu(y)


class ResNet(nn.Module):
    def __init__(self, depth: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.relu, self.maxpool, channels = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1), 64
        for stage, count in enumerate({18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}[depth]):
            blocks = nn.Sequential()
            for index in range(count):
                stride = 2 if stage and not index else 1
                blocks.append(block := Block(channels, 64 << stage, stride, depth >= 50))
                channels = block.oc
            self.add_module(f"layer{stage + 1}", blocks)
        self.avgpool, self.fc = nn.AdaptiveAvgPool2d(1), nn.Linear(channels, 1000)

    def forward(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(torch.flatten(self.avgpool(x), 1))


class UNet(nn.Module):
    """`widths` has the channels of the input, and then of each level."""

    def __init__(self, rank: int, widths: tuple[int, ...], classes: int) -> None:
        super().__init__()
        conv, up, norm, pool = (
            getattr(nn, f"{name}{rank}d")
            for name in ("Conv", "ConvTranspose", "BatchNorm", "MaxPool")
        )

        def double(ic: int, oc: int) -> nn.Module:
            halves = (
                (conv(i, oc, 3, padding=1, bias=False), norm(oc), nn.ReLU(True)) for i in (ic, oc)
            )
            return nn.Sequential(*(layer for half in halves for layer in half))

        self.encoders = nn.ModuleList(double(*pair) for pair in pairwise(widths[:-1]))
        self.bottom, self.pool = double(*widths[-2:]), pool(2)
        self.ups = nn.ModuleList(up(ic, oc, 2, 2) for oc, ic in pairwise(widths[1:]))
        self.decoders = nn.ModuleList(double(2 * width, width) for width in widths[1:-1])
        self.head = conv(widths[1], classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for encoder in self.encoders:
            skips.append(encoder(x))
            x = self.pool(skips[-1])
        x = self.bottom(x)
        for level in reversed(range(len(skips))):
            x = self.decoders[level](torch.cat([skips[level], self.ups[level](x)], 1))
        return self.head(x)


def with_statistics(model: nn.Module) -> nn.Module:
    """In eval mode, with batch norms that do something."""
    for name, values in model.state_dict().items():
        if values.dim() == 1:
            values.uniform_(*((0.7, 1.3) if name.endswith(("weight", "var")) else (-0.2, 0.2)))
    return model.eval()
