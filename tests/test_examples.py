"""The examples give PyTorch's answers, and do not import it."""

from pathlib import Path

import numpy as np
import pytest

from tests.support.process import run_python

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")
Image = pytest.importorskip("PIL.Image")
datasets = pytest.importorskip("sklearn.datasets")

from benchmarks import networks  # noqa: E402
from examples import resnet, unet  # noqa: E402
from examples.weights import load_weights  # noqa: E402

PHOTO = Path(datasets.__file__).parent / "images" / "china.jpg"


def relative_error(network, model, images):
    with torch.no_grad():
        expected = model(torch.from_numpy(images).movedim(-1, 1)).movedim(1, -1).numpy()
    return np.abs(network(images) - expected).max() / np.abs(expected).max()


@pytest.mark.parametrize("depth", [18, 50])
def test_resnets_with_real_weights(depth):
    hub = pytest.importorskip("huggingface_hub.errors")
    try:
        weights = load_weights(f"timm/resnet{depth}.a1_in1k")
    except hub.LocalEntryNotFoundError:
        pytest.skip("Hugging Face cannot be reached")
    model, images = networks.ResNet(depth).eval(), resnet.read_image(PHOTO)
    model.load_state_dict({name: torch.tensor(each) for name, each in weights.items()})
    assert relative_error(resnet.ResNet(weights), model, images) < 1e-4


@pytest.mark.parametrize("sizes", [(40, 24), (8, 12, 16)])
def test_unets(sizes):
    torch.manual_seed(0)
    model = networks.with_statistics(networks.UNet(len(sizes), (2, 16, 32, 64), 3))
    network = unet.UNet({name: each.numpy() for name, each in model.state_dict().items()})
    assert relative_error(network, model, torch.randn(2, *sizes, 2).numpy()) < 1e-4


def test_the_commands_run_without_pytorch(tmp_path):
    model = networks.ResNet(18)
    model.fc.bias.data[7] = 1e3
    safetensors.save_file(model.state_dict(), tmp_path / "resnet.safetensors")
    (tmp_path / "labels.txt").write_text("\r\n".join(f"n{i}" for i in range(1000)), "utf-8-sig")
    printed = run_python(f"""
import sys
sys.modules["torch"] = None
from examples import resnet, unet
sys.argv[1:] = "{PHOTO}", "--weights={tmp_path}/resnet.safetensors"
sys.argv.append("--labels={tmp_path}/labels.txt")
resnet.main()
sys.argv[2:] = ["{tmp_path}/classes.png"]
unet.main()
""")
    assert printed.stdout.split()[:2] == ["100.0%", "n7"]
    assert Image.open(tmp_path / "classes.png").size == Image.open(PHOTO).size
