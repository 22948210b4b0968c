"""The README's chart, drawn from the report's table of default settings."""

from __future__ import annotations

import re
from pathlib import Path

_NETWORKS = {
    "unet3d": "3D U-Net",
    "unet2d": "2D U-Net",
    "vgg16": "VGG-16",
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
    "mobilenet_v2": "MobileNetV2",
}


def draw(table: str, path: Path) -> None:
    """A network whose row has no figures, for want of oneDNN, leaves the chart as it was."""
    import matplotlib
    from matplotlib.figure import Figure

    rows = {line.split(" | ")[0].removeprefix("| "): line for line in table.splitlines()}
    ratios = [[*map(float, re.findall(r"([\d.]+)×", rows[name])[1:])] for name in _NETWORKS]
    if not all(ratios):
        return
    figure = Figure(figsize=(7, 3), layout="constrained")
    axes = figure.subplots()
    for shift, label, values in zip((-0.2, 0.2), ("1 thread", "2 threads"), zip(*ratios)):
        bars = axes.barh([row + shift for row in range(len(values))], values, 0.4, label=label)
        axes.bar_label(bars, fmt="{:.2f}×", padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(_NETWORKS)), _NETWORKS.values())
    axes.set_xlabel("Speed, where oneDNN's is 1")
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "nbdnn"}):
        figure.savefig(path, metadata={"Date": None})
