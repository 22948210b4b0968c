"""The options of the forward grid. Channel counts lie below, on and above blocks of 4, 8 and 16."""

from contextlib import contextmanager

import nbdnn
from tests.support.cases import Case, Shape
from tests.support.pairs import all_pairs

SHAPES = {
    "1d": Shape(3, 4, (37,), (4,), [(3, 0)], mb=2),
    "1d_strided": Shape(8, 7, (41,), (3,), [(1, 4)], stride=3, dilation=2),
    "3x3": Shape(16, 16, (13, 12), (3, 3), 1, mb=2),
    "3x3_tails": Shape(17, 15, (7, 17), (3, 3), [(0, 2), (2, 1)]),
    "3x3_panels": Shape(32, 65, (9, 15), (3, 3)),
    "5x5": Shape(15, 17, (11, 16), (5, 5), 2),
    "1x7": Shape(16, 16, (5, 23), (1, 7), (0, 3)),
    "pointwise": Shape(9, 64, (5, 7), (1, 1), mb=3),
    "first_layer": Shape(3, 16, (18, 35), (7, 7), 3, stride=2),
    "few_channels": Shape(1, 3, (9, 65), (3, 3), 1),
    "depthwise": Shape(1, 1, (9, 16), (3, 3), 1, groups=17, mb=2),
    "depthwise_strided": Shape(1, 1, (10, 33), (5, 5), [(1, 2), (2, 2)], stride=2, groups=16),
    "small_groups": Shape(4, 4, (7, 9), (3, 3), 1, groups=5),
    "odd_groups": Shape(5, 9, (8, 11), (2, 3), [(4, 0), (0, -1)], (1, 2), (2, 1), groups=2),
    "all_padding": Shape(3, 17, (4, 3), (2, 2), [(0, 0), (6, -3)], stride=(1, 4)),
    "3d": Shape(7, 8, (5, 6, 7), (3, 3, 3), 1),
    "3d_strided": Shape(4, 5, (6, 5, 9), (2, 1, 3), [(1, 0), (1, 1), (0, 2)], (2, 1, 2), (1, 1, 2)),
}
LAYOUTS = {
    "nxc": ("axb", "axb"),
    "ncx": ("abx", "abx"),
    "16c": ("aBx16b", "aBx16b"),
    "8c": ("aBx8b", "aBx8b"),
    "4c": ("aBx4b", "aBx4b"),
    "mixed": ("abx", "aBx8b"),
    "exotic": ("ABx2a3b", "bxa"),
}
EPILOGUES = {
    "bare": {"bias": False},
    "bias": {},
    "relu": {"post_ops": [("relu", 0.0)]},
    "chain": {"post_ops": [("relu", 0.25), ("sum", -0.5), ("sum", 1.0)]},
}
OPTIONS = {
    "shape": list(SHAPES),
    "layout": list(LAYOUTS),
    "target": nbdnn.available_targets(),
    "epilogue": list(EPILOGUES),
    "dtype": ["float32", "float64"],
    "weights": ["any", "abx"],
    "taps": ["forward", "flipped"],
}
PAIRS = all_pairs(**OPTIONS)


def row_id(row):
    return "-".join(row[name] for name in OPTIONS)


@contextmanager
def case_of(row):
    """A row's case, with its target in use."""
    tensors = SHAPES[row["shape"]], LAYOUTS[row["layout"]], row["dtype"], row["weights"]
    with nbdnn.use_target(row["target"]):
        yield Case(*tensors, flip=row["taps"] == "flipped", **EPILOGUES[row["epilogue"]])
