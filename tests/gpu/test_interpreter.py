"""Triton reads TRITON_INTERPRET as it is imported, so the interpreter gets a process of its own."""

import os
import subprocess
import sys
from pathlib import Path


def test_the_small_grid_passes_in_the_interpreter():
    command = [sys.executable, "-m", "pytest", "-q", "-m", "interpreted", Path(__file__).parent]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout.splitlines()[-1]
