"""PyTorch's weights, read without PyTorch and made into layers."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

import nbdnn

Weights = dict[str, np.ndarray]
_EPSILON = 1e-5  # PyTorch's default for batch norm


def load_weights(source: str) -> Weights:
    """From a .safetensors file, or from the Hugging Face repository of that name."""
    if not (source.endswith(".safetensors") or Path(source).is_file()):
        from huggingface_hub import hf_hub_download  # Late: a local file needs no network.

        source = hf_hub_download(source, "model.safetensors")
    return load_file(source)


def folded(weights: Weights, conv: str, norm: str) -> tuple[np.ndarray, np.ndarray]:
    """The kernel and bias of a convolution that includes the batch norm after it."""
    scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + _EPSILON)
    offset = weights.get(f"{conv}.bias", 0) - weights[f"{norm}.running_mean"]
    kernel = weights[f"{conv}.weight"]
    per_channel = scale.reshape(-1, *[1] * (kernel.ndim - 1))
    return kernel * per_channel, weights[f"{norm}.bias"] + offset * scale


def normed_layer(weights: Weights, conv: str, norm: str, **keywords: Any) -> nbdnn.Convolution:
    """For data shaped (N, *spatial, C), padded so that only a stride changes its size."""
    kernel, bias = folded(weights, conv, norm)
    padding = kernel.shape[-1] // 2
    return nbdnn.Convolution(kernel, bias, padding=padding, channels_last=True, **keywords)
