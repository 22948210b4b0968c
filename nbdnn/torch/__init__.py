"""nbdnn's kernels inside PyTorch: as functions, in a live model, or in a snapshot for inference."""

from importlib.util import find_spec

if not find_spec("torch"):
    raise ModuleNotFoundError(
        "nbdnn.torch needs PyTorch: install nbdnn's extra `torch`", name="torch"
    )

from nbdnn.torch.frozen import Frozen, explain, freeze
from nbdnn.torch.functional import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from nbdnn.torch.live import accelerate
from nbdnn.torch.report import Report

__all__ = [
    "Frozen",
    "Report",
    "accelerate",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "explain",
    "freeze",
]
