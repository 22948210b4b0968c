"""docs/api.md lists every public name, with its true signature."""

import inspect
import pkgutil
import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "api.md").read_text(encoding="utf-8")
ENTRIES = {
    name: " ".join(signature.split())
    for name, signature in re.findall(r"^- `(nbdnn\.[\w.]+)([^`]*)`", PAGE, re.MULTILINE)
}
MODULES = ("nbdnn.post", "nbdnn.ndimage", "nbdnn.torch", "nbdnn.tools", "nbdnn.tile", "nbdnn")


def signature_of(name):
    """Without annotations or `self`. Modules, exceptions and strings have none."""
    found = pkgutil.resolve_name(name)
    if not callable(found) or (inspect.isclass(found) and issubclass(found, Exception | str)):
        return ""
    parameters = inspect.signature(found).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare)).replace("'", '"').replace("<factory>", "...")


def module_of(name):
    return next(module for module in MODULES if name.startswith(module + "."))


@pytest.mark.parametrize("module", MODULES)
def test_every_public_name_is_listed_truly(module):
    if module == "nbdnn.torch":
        pytest.importorskip("torch")
    public = {f"{module}.{name}" for name in pkgutil.resolve_name(module).__all__}
    listed = {name: text for name, text in ENTRIES.items() if module_of(name) == module}
    methods = {name for name in listed if name.rpartition(".")[0] in public}
    assert listed == {name: signature_of(name) for name in public | methods}
