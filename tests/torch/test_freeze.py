"""A frozen model gives the model's answers, whatever its forward does."""

import copy
import pickle
from collections import OrderedDict, deque
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, parametrize

import nbdnn.torch
from benchmarks.networks import ResNet, UNet, with_statistics
from benchmarks.other_networks import densenet
from nbdnn.torch import explain, freeze
from nbdnn.torch.stages import Stage

pytestmark = pytest.mark.filterwarnings("error:.* is not fused")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def no_replays(monkeypatch):
    """A stage that nbdnn refuses would hide behind PyTorch's answer."""
    monkeypatch.setattr(Stage, "replaced", property(None, lambda *_: None), raising=False)


def assert_same(frozen, model, *inputs):
    with torch.no_grad():
        expected = model(*map(torch.clone, inputs))
    result = frozen(*map(torch.clone, inputs))
    torch.testing.assert_close(result, expected, atol=1e-4, rtol=1e-4)
    assert type(result) is type(expected)
    return result


@pytest.mark.parametrize(
    ("make", "shapes", "left"),
    [
        (lambda: ResNet(18), [(1, 3, 64, 64), (2, 3, 37, 50)], {"flatten"}),
        (lambda: UNet(2, (1, 16, 32, 64), 2), [(1, 1, 32, 32), (2, 1, 8, 20)], set()),
        (densenet, [(1, 3, 32, 32), (2, 3, 40, 33)], {"69.1"}),
        (lambda: UNet(3, (2, 16, 32), 3), [(1, 2, 8, 6, 10)], set()),
    ],
)
def test_networks_of_any_size(make, shapes, left, no_replays):
    model = with_statistics(make()).train()
    state = copy.deepcopy(model.state_dict())
    frozen = freeze(model)
    assert model.training and not explain(model).taken
    torch.testing.assert_close(model.state_dict(), state)
    assert set(explain(frozen).left) == left
    for shape in shapes:
        assert assert_same(frozen, model.eval(), torch.randn(shape)).is_contiguous()


class Net(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.a, self.b, self.c = (nn.Conv2d(4, 4, 3, padding=1) for _ in range(3))
        self.up, self.norm = nn.ConvTranspose2d(4, 4, 2, 2, groups=2), nn.BatchNorm2d(4)
        self.body, self.calls = body, 0
        self.memory = {"frames": deque(maxlen=2), "count": torch.zeros(())}

    def forward(self, x, extra=None):
        y = self.body(self, x)
        return y if extra is None else y + extra


def adds_to_an_alias(m, x):
    y = z = m.a(x)
    y += m.b(x)
    return y * z


def ignores_a_result(m, x):
    y = m.a(x)
    F.relu(y, inplace=True)
    return y + 1


def writes_through_a_view(m, x):
    y = m.a(x)
    y.view(-1).zero_()
    return y


def changes_a_join(m, x):
    y = m.a(x)
    return torch.cat([y, m.b(x)], 1).relu_(), y


def counts_its_calls(m, x):
    m.calls += 1
    return m.a(x) * m.calls


def fills_a_constant(m, x):
    padded = torch.zeros(2, 4, 8, 8)
    padded[:, :, :4] = m.a(x)[:, :, :4]
    return padded * 2


def narrows_a_mask(m, x):
    mask = kept = m.a(x) > 0
    mask &= x > 0
    return x * kept


def replaces_data(m, x):
    y = m.a(x)
    y.data = y * 2
    return y


def remembers_a_frame(m, x):
    m.memory["frames"].append(m.a(x).mean())
    m.memory["count"] += 1
    return x * sum(m.memory["frames"]) * m.memory["count"]


def adds_to_an_activation(m, x):
    y = F.silu(m.norm(m.a(x)))
    y += x
    return y


class Output(OrderedDict):
    pass


TRACED = {
    "linear": lambda m, x: F.linear(m.a(x).permute(0, 2, 3, 1), m.b.weight[:, :, 0, 0], m.b.bias),
    "linear along width": lambda m, x: F.linear(m.a(x), torch.eye(8)[:3]).view(-1),
    "ordered": lambda m, x: OrderedDict(y=m.a(x)),
    "has no such attribute": lambda m, x: m.a(x.tensors if hasattr(x, "tensors") else x),
    "fields": lambda m, x: m.a(x).max(1).values.to(x.device),
    "nearest by a fraction": lambda m, x: F.interpolate(m.a(x), scale_factor=2.1),
    "added in place": adds_to_an_activation,
    "deconvolution": lambda m, x: F.gelu(m.norm(m.up(x)), approximate="tanh"),
    "norm after relu": lambda m, x: m.norm(m.a(x).relu()),
    "norm first": lambda m, x: m.a(m.norm(x).relu_() + x),
    "nested joins": lambda m, x: torch.cat([torch.cat([m.norm(x), y := m.a(x)], 1), m.b(y)], 1),
    "shared result": lambda m, x: (m.norm(y := m.a(x)) + y, y + y),
    "view": lambda m, x: m.a(x).view(x.size(0), -1),
    "operand grows the result": lambda m, x: m.a(F.adaptive_avg_pool2d(x, 1)) + x,
    "operand of another type": lambda m, x: m.a(x) + x.double(),
    "operand is a conjugate": lambda m, x: m.a(x) + torch.complex(x, x).conj(),
    "operand is sparse": lambda m, x: m.a(x) + x.to_sparse(),
    "operand is a number": lambda m, x: m.a(x) + x.size(2),
    "joins": lambda m, x: torch.cat([y := m.a(x), torch.cat([m.b(x), y], 1), m.c(y), x], dim=1),
    "join changed": changes_a_join,
    "upsampling": lambda m, x: F.interpolate(m.a(x), scale_factor=1.5, mode="bilinear"),
    "upsampling to a size": lambda m, x: F.interpolate(F.max_pool2d(m.a(x), 2), x.shape[2:]),
    "derived weights": lambda m, x: F.conv2d(x, m.a.weight - m.a.weight.mean(), None, 2),
    "weights from the input": lambda m, x: F.conv2d(m.a(x), x),
    "structures": lambda m, x: {"y": [F.dropout(m.a(x), training=m.training)], "z": x.chunk(2)},
    "activations": lambda m, x: F.hardtanh(F.leaky_relu(F.elu(m.a(x), 2), 0.3), -0.1, 0.5),
}
UNTRACED = {
    "cannot be traced": lambda m, x: m.a(x) * len(x),
    "looks up": lambda m, x: m.a(x) * {6: 2}.get(x.shape[2], 1),
    "makes text": lambda m, x: m.a(x) * (1 + (str(x.device) == "cpu")),
    "code of its own": lambda m, x: Output(y=m.a(x)),
    "setitem__ changes": fills_a_constant,
    "iand changes": narrows_a_mask,
    "sets a tensor's data": replaces_data,
    "changes its own": remembers_a_frame,
    "branches": lambda m, x: m.a(x).view(-1) if x.shape[2] > 4 else m.b(x),
    "type of a tensor": lambda m, x: m.a(x) if isinstance(x, torch.Tensor) else m.b(x),
    "iadd changes": adds_to_an_alias,
    "relu changes": ignores_a_result,
    "zero_ changes": writes_through_a_view,
    "its own state": counts_its_calls,
    "random numbers": lambda m, x: m.a(x) + 0 * torch.rand(1),
}


@pytest.mark.parametrize("case", TRACED | UNTRACED)
def test_unusual_forwards(case):
    model = with_statistics(Net((TRACED | UNTRACED)[case]))
    frozen = freeze(model)
    assert (case in explain(frozen).left.get("", "")) == (case in UNTRACED)
    assert explain(frozen).taken
    for size in (6, 4, 4):
        assert_same(frozen, model, torch.randn(2, 4, size, 8))


def test_calls_that_the_graph_was_not_made_for():
    model, x = with_statistics(Net(lambda m, x: m.a(x).relu())), torch.randn(2, 4, 6, 6)
    frozen = freeze(model)
    assert_same(frozen, model, x[0])
    assert_same(frozen, model, x, x)
    torch.testing.assert_close(frozen(x=x), frozen(x))
    last = assert_same(frozen, model, x.to(memory_format=torch.channels_last))
    assert last.is_contiguous(memory_format=torch.channels_last)
    x.requires_grad_()
    torch.testing.assert_close(*(torch.autograd.grad(m(x).sum(), x) for m in (frozen, model)))
    assert_same(frozen.double(), model.double(), x.detach().double())


def test_it_is_a_snapshot_that_pickles_and_loads():
    def make():
        return with_statistics(nn.Sequential(nn.Conv1d(4, 4, 3), nn.BatchNorm1d(4), nn.SiLU()))

    model, other, x = make(), make(), torch.randn(1, 4, 9)
    frozen, kept = freeze(model), copy.deepcopy(model)
    model[0].weight.data.zero_()
    for each in (frozen.train(), pickle.loads(pickle.dumps(frozen)), copy.deepcopy(frozen)):
        assert_same(each, kept, x)
        assert explain(each).taken == {"0": "frozen", "1": "fused", "2": "fused"}
    frozen.load_state_dict(freeze(other).state_dict())
    assert_same(frozen, other, x)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_hooks_run_and_weight_norms_fold():
    seen, x = [], torch.randn(1, 4, 8, 8)
    model = nn.Sequential(nn.utils.weight_norm(nn.Conv2d(4, 4, 3)), nn.Conv2d(4, 4, 1))
    model[0].weight_g.data.mul_(3)
    model[1].register_forward_hook(lambda _, __, y: seen.append(y.view(-1)))
    frozen = freeze(nbdnn.torch.accelerate(model))
    assert_same(frozen, model, x)
    assert len(seen) == 2
    assert explain(frozen).taken == {"0": "frozen", "1": "live, not frozen, since it has hooks"}


@pytest.mark.parametrize(
    "body",
    [
        lambda m, x: m.a(x) * (1 + (x.dtype is torch.float32)),
        lambda m, x: m.a(x) * (1 + (type(x) is torch.Tensor)),
        lambda m, x: torch.view_as_complex(m.a(x).reshape(2, 4, 6, 3, 2)),
    ],
)
def test_a_graph_that_answers_otherwise_is_withdrawn(body):
    model, x = Net(body).eval(), torch.randn(2, 4, 6, 6)
    frozen = freeze(model)
    with pytest.warns(UserWarning, match="another answer"):
        assert_same(frozen, model, x)
    assert_same(frozen, model, x)
    assert explain(frozen).taken["a"] == "frozen" and "another answer" in explain(frozen).left[""]


def test_parametrized_weights_fold_and_the_model_keeps_its_class():
    layer, x = parametrizations.weight_norm(nn.Conv2d(4, 4, 3)), torch.randn(1, 4, 8, 8)
    frozen = freeze(model := nn.Sequential(layer, nn.ReLU()))
    assert explain(frozen).taken == {"0": "frozen", "1": "fused"}
    nbdnn.torch.accelerate(copy.deepcopy(model))
    assert not explain(model).taken
    parametrize.remove_parametrizations(layer, "weight")
    assert_same(frozen.double(), model.double(), x.double())


def test_closures_follow_the_copy():
    model, x = with_statistics(Net(None)).train(), torch.randn(2, 4, 6, 6)
    model.body = lambda _, x: model.norm(model.a(x))
    model.kept = [model.b(x)]
    with torch.inference_mode():
        frozen = freeze(model)
    result = frozen(x)
    assert model.norm.num_batches_tracked == 0
    torch.testing.assert_close(result, model.eval()(x), atol=1e-4, rtol=1e-4)


def test_other_threads_carry_on_while_it_traces():
    other, x = nn.Sequential(nn.ReLU()), torch.randn(2, 4, 6, 6)
    with ThreadPoolExecutor() as pool:
        model = Net(lambda m, y: m.a(y) + pool.submit(other, x).result())
        frozen = freeze(model)
        assert "" not in explain(frozen).left
        assert_same(frozen, model, x)


def test_integer_inputs_constants_and_shared_blocks(no_replays):
    class Timed(nn.Module):
        def __init__(self, block):
            super().__init__()
            self.block, self.last = block, nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect")

        def forward(self, x, step):
            return self.last(self.block(x) * step), torch.zeros(1)

    block = nn.Sequential(nn.Conv2d(4, 4, 1), nn.ReLU())
    model, inputs = nn.ModuleList([block, Timed(block)]), (torch.randn(1, 4, 6, 6), torch.tensor(3))
    frozen = freeze(model)
    assert set(explain(frozen).left) == {"1:mul", "1.last:pad"}
    for _ in range(3):
        assert_same(frozen.model[1], model[1], *inputs)[1].add_(1)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_scripted_child_runs_as_it_is():
    model = nn.Sequential(nn.Conv2d(4, 4, 1), torch.jit.script(nn.Linear(6, 3)))
    assert_same(frozen := freeze(model), model, torch.randn(1, 4, 6, 6))
    assert explain(frozen).taken == {"0": "frozen"}
