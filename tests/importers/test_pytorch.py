"""PyTorch modules in memory: left as they were, never stale, and given back."""

import gc
import weakref

import jax
import numpy as np
import pytest

from jaxtilt.importers.pytorch.importing import import_torch, is_torch_module, state_dict

torch = pytest.importorskip("torch")
nn = torch.nn

SHAPE = (4, 6, 3)
IMAGES = np.random.default_rng(0).random((5, *SHAPE), np.float32)


class Net(nn.Module):
    temperature = 1.0

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4)
        self.act, self.drop, self.head = nn.LeakyReLU(), nn.Dropout(0.25), nn.Linear(96, 3)
        self.register_buffer("mean", torch.full((3, 1, 1), 0.5))
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        x = self.act(self.norm(self.conv(x - self.mean)))
        return self.head(self.drop(x.view(x.size(0), -1))) / self.temperature


def assert_agree(imported, net, variables=None, images=IMAGES):
    x = torch.tensor(images).permute(0, 3, 1, 2).contiguous().to(next(net.parameters()).dtype)
    ours = jax.jit(imported.module.apply)(variables or imported.variables, IMAGES)
    np.testing.assert_allclose(ours, net.eval()(x).detach(), atol=1e-4)


def test_the_module_is_left_as_it_was():
    net = Net().double()
    net.drop.eval()
    modes, random = [each.training for each in net.modules()], torch.get_rng_state()
    before = {name: value.clone() for name, value in net.state_dict().items()}
    imported = import_torch(net, SHAPE, mean=0.5, std=(1, 2, 4))
    assert [each.training for each in net.modules()] == modes and net.calls == 0
    assert torch.equal(random, torch.get_rng_state())
    torch.testing.assert_close(dict(net.state_dict()), before, rtol=0, atol=0)
    assert is_torch_module(net) and imported.layers == ("conv", "head")
    assert set(imported.variables["params"]) == {"conv", "norm", "head"}
    assert "Dropout" in [node.op for node in imported.module.graph.nodes]
    assert_agree(imported, net, images=(IMAGES - 0.5) / (1, 2, 4))


def test_an_unchanged_module_is_not_imported_again():
    net = Net()
    first = import_torch(net, SHAPE)
    first.variables["params"].clear()
    second = import_torch(net.eval(), SHAPE)
    assert second.origin is first.origin and second.variables["params"]
    assert import_torch(Net(), SHAPE).module == first.module


@pytest.mark.parametrize(
    "change",
    [
        lambda net, patch: net.head.weight.data.mul_(2),
        lambda net, patch: net.norm.running_var.numpy().fill(4),
        lambda net, patch: setattr(net, "act", nn.Tanh()),
        lambda net, patch: setattr(net.act, "negative_slope", 0.5),
        lambda net, patch: patch.setattr(Net, "temperature", 3.0),
        lambda net, patch: net.head.register_forward_hook(lambda module, x, y: -y),
    ],
)
def test_a_changed_module_is_never_stale(change, monkeypatch):
    net = Net()
    import_torch(net, SHAPE)
    change(net, monkeypatch)
    assert_agree(import_torch(net, SHAPE), net)


def test_an_import_inside_jit_can_be_used_outside():
    net = Net()
    jax.jit(lambda: import_torch(net, SHAPE).variables)()
    assert_agree(import_torch(net, SHAPE), net)


def test_torch_export_serves_where_tracing_fails(capfd):
    pytest.importorskip("onnxscript")
    net = Net()
    net.head.register_forward_hook(lambda module, x, y: torch.sinh(y).expm1())
    imported = import_torch(net, SHAPE)
    assert imported.layers == ("conv", "head") and not capfd.readouterr().out
    assert_agree(imported, net)
    torch.testing.assert_close(
        dict(state_dict(imported.origin, imported.variables)), dict(net.state_dict())
    )


def test_a_window_may_be_sized_by_its_input(capfd):
    net = nn.Sequential(nn.Conv2d(3, 2, 1), nn.Flatten(), nn.Linear(2, 3))
    net[0].register_forward_hook(lambda module, x, y: nn.functional.max_pool2d(y, y.shape[2:]))
    assert_agree(import_torch(net, SHAPE), net)
    assert not capfd.readouterr().out


def test_a_dropped_module_is_freed():
    net = Net()
    imported = import_torch(net, SHAPE)
    references = weakref.ref(net), weakref.ref(imported.origin)
    del net, imported
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def tied():
    first, second = nn.Linear(8, 8), nn.Linear(8, 8)
    return nn.Sequential(nn.Flatten(), nn.Linear(72, 8), first, nn.Tanh(), second, first)


@pytest.mark.parametrize(
    "build",
    [
        Net,
        tied,
        lambda: nn.DataParallel(Net()),
        lambda: (
            nn.Sequential(nn.Linear(72, 3, bias=False)).append(nn.Tanh()).insert(0, nn.Flatten())
        ),
        lambda: nn.Sequential(nn.BatchNorm2d(3, affine=False), nn.Flatten(), nn.Linear(72, 3)),
        lambda: torch.jit.script(nn.Sequential(nn.Conv2d(3, 2, 3), nn.Flatten(), nn.Linear(16, 3))),
    ],
)
def test_changed_variables_load_into_the_users_class(build):
    imported = import_torch(build(), SHAPE, mean=0.5, std=(1, 2, 4))
    variables = jax.tree.map(lambda x: x * 1.5 + 0.01, imported.variables)
    net = build()
    net.load_state_dict(state_dict(imported.origin, variables), strict=True)
    assert_agree(imported, net, variables, (IMAGES - 0.5) / (1, 2, 4))


def test_a_module_that_mixes_its_batch_is_refused():
    net = Net()
    net.head.register_forward_hook(lambda module, x, y: y - y.mean(0))
    with pytest.raises(ValueError, match="differs from PyTorch"):
        import_torch(net, SHAPE)


def test_a_wrong_image_shape_is_named():
    with pytest.raises(ValueError, match=r"fails on images .* \(8, 8, 3\)"):
        import_torch(Net(), (8, 8, 3))
