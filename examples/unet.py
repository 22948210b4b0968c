"""Run a U-Net on an image without PyTorch, and save the most likely class of each pixel.

python -m examples.unet photo.jpg classes.png --weights unet.safetensors

The weights are the `state_dict` of `UNet` in benchmarks/networks.py. Without any, they are random,
which shows the speed but segments nothing in particular.
"""

from __future__ import annotations

import argparse
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import nbdnn
from examples.weights import Weights, load_weights, normed_layer


class DoubleConvolution:
    def __init__(self, weights: Weights, name: str) -> None:
        self.first, self.second = (
            normed_layer(weights, f"{name}.{index}", f"{name}.{index + 1}", post_ops=["relu"])
            for index in (0, 3)
        )
        self.channels = len(self.second.weights)

    def __call__(self, x: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        return self.second(self.first(x), out=out)


class UNet:
    """Takes (N, *spatial, C), in 2D or 3D, to scores. Each size is a multiple of `granule`."""

    def __init__(self, weights: Weights) -> None:
        levels = range(sum(name.startswith("ups.") and "weight" in name for name in weights))
        self.granule = 2 ** len(levels)
        self.encoders = [DoubleConvolution(weights, f"encoders.{level}") for level in levels]
        self.bottom = DoubleConvolution(weights, "bottom")
        self.decoders = [DoubleConvolution(weights, f"decoders.{level}") for level in levels]
        self.ups = [
            nbdnn.Deconvolution(
                weights[f"ups.{level}.weight"],
                weights[f"ups.{level}.bias"],
                stride=2,
                channels_last=True,
            )
            for level in levels
        ]
        self.head = nbdnn.Convolution(
            weights["head.weight"], weights["head.bias"], channels_last=True
        )

    def __call__(self, x: np.ndarray) -> np.ndarray:
        # Each half of a concatenation is written where it belongs, so that nothing is copied.
        joins = []
        for encoder in self.encoders:
            joins.append(np.empty((*x.shape[:-1], 2 * encoder.channels), np.float32))
            x = encoder(x, out=joins[-1][..., : encoder.channels])
            x = nbdnn.pooling(x, "max", 2, channels_last=True)
        x = self.bottom(x)
        for up, decoder, join in zip(self.ups[::-1], self.decoders[::-1], joins[::-1]):
            up(x, out=join[..., decoder.channels :])
            x = decoder(join)
        return self.head(x)


def random_weights(widths: tuple[int, ...] = (3, 32, 64, 128, 256, 512)) -> Weights:
    rng, weights = np.random.default_rng(0), {}

    def add_layer(name: str, *shape: int, channels: int) -> None:
        kernel = rng.standard_normal(shape, np.float32)
        weights[f"{name}.weight"] = kernel * np.float32(2 / kernel[0].size) ** 0.5
        weights[f"{name}.bias"] = np.zeros(channels, np.float32)

    def add_double(name: str, ic: int, oc: int) -> None:
        for index, inputs in ((0, ic), (3, oc)):
            add_layer(f"{name}.{index}", oc, inputs, 3, 3, channels=oc)
            for part, value in {
                "weight": 1,
                "bias": 0,
                "running_mean": 0,
                "running_var": 1,
            }.items():
                weights[f"{name}.{index + 1}.{part}"] = np.full(oc, value, np.float32)

    for level, (ic, oc) in enumerate(pairwise(widths[:-1])):
        add_double(f"encoders.{level}", ic, oc)
        add_double(f"decoders.{level}", 2 * oc, oc)
        add_layer(f"ups.{level}", widths[level + 2], oc, 2, 2, channels=oc)
    add_double("bottom", *widths[-2:])
    add_layer("head", 4, widths[1], 1, 1, channels=4)
    return weights


def main() -> None:
    parser = argparse.ArgumentParser(description="Segment an image with a U-Net.")
    parser.add_argument("image", type=Path)
    parser.add_argument("result", type=Path, help="a picture with one grey for each class")
    parser.add_argument("--weights", help="a .safetensors file (default: random weights)")
    options = parser.parse_args()
    network = UNet(load_weights(options.weights) if options.weights else random_weights())
    colours = network.encoders[0].first.weights.shape[1]
    with Image.open(options.image) as file:
        image = ImageOps.exif_transpose(file).convert("RGB" if colours == 3 else "L")
    pixels = np.atleast_3d(np.asarray(image, np.float32)) / 255
    margins = [(0, -size % network.granule) for size in pixels.shape[:2]]
    scores = network(np.pad(pixels, [*margins, (0, 0)], "edge")[None])
    classes = scores[0, : image.height, : image.width].argmax(-1)
    greys = classes * 255 // max(1, scores.shape[-1] - 1)
    Image.fromarray(greys.astype(np.uint8)).save(options.result)


if __name__ == "__main__":
    main()
