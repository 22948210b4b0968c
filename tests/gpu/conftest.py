"""Tests marked `gpu` need a CUDA device. Those also marked `interpreted` can do without one."""

import os
from importlib.util import find_spec

import pytest

collect_ignore_glob = [] if find_spec("torch") and find_spec("triton") else ["*.py"]


def pytest_runtest_setup(item):
    import torch

    if os.environ.get("TRITON_INTERPRET") == "1":
        if not item.get_closest_marker("interpreted"):
            pytest.skip("is not for Triton's interpreter")
    elif item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
