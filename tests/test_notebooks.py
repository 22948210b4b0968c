"""Each notebook runs from top to bottom, and is stored without outputs."""

import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
each_notebook = pytest.mark.parametrize(
    "path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name
)


@each_notebook
def test_notebook_runs(path):
    nbclient = pytest.importorskip("nbclient")
    for module in ("ipykernel", "matplotlib", "sklearn", "safetensors", "huggingface_hub"):
        pytest.importorskip(module)
    import nbformat
    from jupyter_client.kernelspec import KernelSpecManager

    notebook = nbformat.read(path, as_version=4)
    client = nbclient.NotebookClient(
        notebook, timeout=600, resources={"metadata": {"path": path.parent}}
    )
    # With no installed kernels to choose from, Jupyter starts this interpreter's.
    client.create_kernel_manager().kernel_spec_manager = KernelSpecManager(kernel_dirs=[])
    client.execute()


@each_notebook
def test_notebook_has_no_outputs(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@each_notebook
def test_links_lead_to_files(path):
    links = re.findall(r"\]\((?!https?:)([\w./-]+\.(?:md|ipynb))", path.read_text(encoding="utf-8"))
    assert links and [link for link in links if not (path.parent / link).exists()] == []
