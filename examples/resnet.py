"""Classify an image with a ResNet, such as ResNet-18 or ResNet-50, without PyTorch.

python -m examples.resnet photo.jpg --weights timm/resnet50.a1_in1k
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np

import nbdnn
from examples.images import read_image
from examples.weights import Weights, load_weights, normed_layer

ADD_RELU = (nbdnn.post.Binary("add"), "relu")


class Block:
    """Two or three convolutions, of which the last adds the shortcut as it stores."""

    def __init__(self, weights: Weights, name: str, stride: int) -> None:
        depth = 3 if f"{name}.conv3.weight" in weights else 2
        self.layers = [
            normed_layer(
                weights,
                f"{name}.conv{number}",
                f"{name}.bn{number}",
                stride=stride if number == depth - 1 else 1,
                post_ops=ADD_RELU if number == depth else ["relu"],
            )
            for number in range(1, depth + 1)
        ]
        self.shortcut = None
        if f"{name}.downsample.0.weight" in weights:
            parts = f"{name}.downsample.0", f"{name}.downsample.1"
            self.shortcut = normed_layer(weights, *parts, stride=stride)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        residual = self.shortcut(x) if self.shortcut else x
        for layer in self.layers[:-1]:
            x = layer(x)
        return self.layers[-1](x, operands=[residual])


class ResNet:
    """Takes images shaped (N, H, W, 3) to scores. The weights' names give the architecture."""

    def __init__(self, weights: Weights) -> None:
        self.stem = normed_layer(weights, "conv1", "bn1", stride=2, post_ops=["relu"])
        self.blocks = []
        for stage in range(1, 5):
            index = 0
            while f"layer{stage}.{index}.conv1.weight" in weights:
                stride = 2 if stage > 1 and index == 0 else 1
                self.blocks.append(Block(weights, f"layer{stage}.{index}", stride))
                index += 1
        classes = weights["fc.weight"][:, :, None, None]
        self.head = nbdnn.Convolution(classes, weights["fc.bias"], channels_last=True)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        x = nbdnn.pooling(self.stem(images), "max", 3, stride=2, padding=1, channels_last=True)
        for block in self.blocks:
            x = block(x)
        return self.head(nbdnn.pooling(x, "avg", "global", channels_last=True))[:, 0, 0]


def main() -> None:
    parser = argparse.ArgumentParser(description="Classify an image with a ResNet.")
    parser.add_argument("image", type=Path)
    parser.add_argument(
        "--weights",
        default="timm/resnet18.a1_in1k",
        help="a .safetensors file or a Hugging Face repository (default: %(default)s)",
    )
    parser.add_argument("--labels", type=Path, help="a text file with a line for each class")
    options = parser.parse_args()
    images = read_image(options.image)
    (scores,) = ResNet(load_weights(options.weights))(images)
    names = options.labels.read_text("utf-8-sig").splitlines() if options.labels else None
    odds = np.exp(scores - scores.max())
    for index in np.argsort(-scores)[:5]:
        print(f"{odds[index] / odds.sum():6.1%}  {names[index] if names else f'class {index}'}")


if __name__ == "__main__":
    main()
