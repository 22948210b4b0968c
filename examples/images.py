"""A picture, as a classifier that was trained on ImageNet takes it."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

# How timm's a1_in1k weights expect their images.
SIZE, CROP_SHARE = 224, 0.95
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def read_image(path: str | Path) -> np.ndarray:
    """The middle of the picture, upright, scaled and normalised, as (1, 224, 224, 3)."""
    side = int(SIZE / CROP_SHARE)
    margin = (side - SIZE) // 2
    with Image.open(path) as file:
        image = ImageOps.fit(ImageOps.exif_transpose(file).convert("RGB"), (side, side))
    pixels = np.asarray(image, np.float32)[None, margin : margin + SIZE, margin : margin + SIZE]
    return (pixels / 255 - MEAN) / STD
