"""Fresh Python processes that import the same nbdnn as the tests."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import nbdnn

PACKAGE = Path(nbdnn.__file__).parent
_TESTS_ROOT = Path(__file__).parents[2]
_PRELUDE = "import numpy as np, nbdnn\nfrom tests.support.oracle import assert_convolves, random\n"


def run_python(code, *, root=PACKAGE.parent, **environment):
    """Run `code`, which must succeed. It starts with np, nbdnn, random and assert_convolves."""
    inherited = {k: v for k, v in os.environ.items() if k == "NBDNN_CACHE_DIR" or "NBDNN" not in k}
    settings = {"PYTHONPATH": f"{root}{os.pathsep}{_TESTS_ROOT}", **environment}
    done = subprocess.run(
        [sys.executable, "-P", "-c", _PRELUDE + dedent(code)],
        env=inherited | {name: str(value) for name, value in settings.items()},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done
