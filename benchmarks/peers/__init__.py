"""Other libraries, each imported only when it is asked for.

A peer is a function from operands to a runner that computes their convolution, or to `None` if
the library has no such layer. Its module also has a `VERSION`.
"""

from __future__ import annotations

import functools
import importlib
import os
import sys
from collections.abc import Callable

from nbdnn.cli.operands import Operands
from nbdnn.tools.timing import Runner

Prepare = Callable[[Operands], Runner | None]

NETWORK_LIBRARIES = {
    "onednn": "onednn.prepare",
    "torch": "torch.prepare",
    "torch-nxc": "torch.prepare_channels_last",
    "onnxruntime": "onnxruntime.prepare",
    "openvino": "openvino.prepare",
    "ncnn": "ncnn.prepare",
}
IMAGE_FILTERS = {
    "fftconvolve": "scipy.prepare_fftconvolve",
    "ndimage": "scipy.prepare_ndimage",
    "opencv": "opencv.prepare",
}
NAMES = NETWORK_LIBRARIES | IMAGE_FILTERS
OTHER_DIRECTIONS = {
    "onednn-backward_data": "onednn.prepare_backward_data",
    "onednn-backward_weights": "onednn.prepare_backward_weights",
    "onednn-eltwise": "onednn.prepare_eltwise",
    "torch-eltwise": "torch.prepare_eltwise",
    "onnxruntime-model": "onnxruntime.prepare_model",
    "openvino-model": "openvino.prepare_model",
    "torch-deconvolution": "torch.prepare_deconvolution",
    "torch-nxc-deconvolution": "torch.prepare_deconvolution_channels_last",
}

_versions: set[str] = set()


@functools.cache
def load(name: str) -> Prepare | None:
    """The peer, or `None`, with a warning, if its library is not installed."""
    _disable_telemetry()
    module_name, function = (NAMES | OTHER_DIRECTIONS)[name].split(".")
    try:
        module = importlib.import_module(f"{__name__}.{module_name}")
    except ImportError as error:
        print(f"warning: {name} is left out: {error}", file=sys.stderr)
        return None
    _versions.add(module.VERSION)
    return getattr(module, function)


def loaded_versions() -> list[str]:
    return sorted(_versions, key=str.lower)


def _disable_telemetry() -> None:
    """Both libraries would report home while being imported, so this must come first."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # OpenVINO's sender starts with its model converter. `None` makes an import fail, and
    # OpenVINO carries on without the converter.
    for module in ("openvino.tools.ovc", "openvino_telemetry"):
        sys.modules[module] = None  # type: ignore[assignment]
