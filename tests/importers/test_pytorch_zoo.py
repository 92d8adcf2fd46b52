"""Narrow members of the usual families: logits, gradients and both ways back."""

from functools import partial

import jax
import numpy as np
import pytest

from jaxtilt.importers.onnx.importing import import_onnx
from jaxtilt.importers.onnx.writing import with_variables
from jaxtilt.importers.pytorch.importing import import_torch, state_dict

torch = pytest.importorskip("torch")
models = pytest.importorskip("torchvision.models")
timm = pytest.importorskip("timm")

pytestmark = pytest.mark.slow


def efficientnet():
    stage = partial(models.efficientnet.MBConvConfig, num_layers=2)
    return models.EfficientNet([stage(1, 3, 1, 8, 8), stage(4, 5, 2, 8, 16)], 0.2, num_classes=10)


def convnext():
    stage = models.convnext.CNBlockConfig
    return models.ConvNeXt([stage(8, 16, 2), stage(16, None, 1)], 0.1, num_classes=10)


def vgg():
    net = models.VGG(models.vgg.make_layers([8, "M", 8, "M", 8, "M"], True), init_weights=False)
    net.classifier = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(8 * 49, 10))
    return net


class RobustNet(torch.nn.Module):
    """As RobustBench's wide ResNets: its own normalisation, pre-activations and uneven padding."""

    def __init__(self):
        super().__init__()
        self.mean, self.std = torch.full((3, 1, 1), 0.5), torch.full((3, 1, 1), 0.25)
        self.stem, self.norm = torch.nn.Conv2d(3, 8, 3, padding=1), torch.nn.BatchNorm2d(8)
        self.conv, self.shortcut = torch.nn.Conv2d(8, 16, 3, 2), torch.nn.Conv2d(8, 16, 1, 2)
        self.logits = torch.nn.Linear(16, 10)

    def forward(self, x):
        functional = torch.nn.functional
        x = functional.interpolate((x - self.mean) / self.std, 16, mode="bicubic")
        x = functional.silu(self.norm(self.stem(x)))
        x = self.conv(functional.pad(x, (0, 1, 0, 1))) + self.shortcut(x)
        return self.logits(
            functional.max_pool2d(functional.avg_pool2d(x, x.size(3) // 2), 2).view(-1, 16)
        )


def from_timm(name, **options):
    return lambda: timm.create_model(name, num_classes=10, **options)


SWIN = {"patch_size": [2, 2], "embed_dim": 8, "depths": [2, 2], "num_heads": [2, 2]}
ZOO = {
    "resnet": lambda: models.ResNet(models.resnet.BasicBlock, [1, 1, 1, 1], 10),
    "robustbench": RobustNet,
    "vgg": vgg,
    "densenet": lambda: models.DenseNet(4, (2, 2), 8, num_classes=10),
    "mobilenet_v2": lambda: models.MobileNetV2(10, 0.25, [[1, 16, 1, 1], [6, 24, 2, 2]]),
    "mobilenet_v3": lambda: models.mobilenet_v3_small(width_mult=0.25, num_classes=10),
    "efficientnet": efficientnet,
    "convnext": convnext,
    "vit": lambda: models.VisionTransformer(32, 8, 2, 2, 16, 32, num_classes=10),
    "swin": lambda: models.SwinTransformer(**SWIN, window_size=[5, 5], num_classes=10),
    "shufflenet": lambda: models.ShuffleNetV2([2, 2, 2], [8, 8, 16, 16, 32], 10),
    "squeezenet": lambda: models.squeezenet1_1(num_classes=10),
    "timm_resnet": from_timm("test_resnet"),
    "timm_wide_resnet": from_timm("wide_resnet50_2", layers=(1,) * 4, channels=(8, 8, 16, 16)),
    "timm_efficientnet": from_timm("test_efficientnet", pad_type="same"),
    "timm_group_norm": from_timm("test_efficientnet_gn"),
    "timm_nfnet": from_timm("test_nfnet"),
    "timm_convnext": from_timm("convnextv2_atto", depths=(1, 1, 1, 1), dims=(8, 8, 16, 16)),
    "timm_vit": from_timm("test_vit", img_size=32, depth=2),
    "timm_swin": from_timm("swin_tiny_patch4_window7_224", img_size=32, window_size=4, **SWIN),
}


def built(name):
    """With every weight and statistic off its initial value, which is often zero or one."""
    torch.manual_seed(0)
    net = ZOO[name]().train()
    with torch.no_grad():
        for weight in net.parameters():
            weight += 0.1 * torch.randn_like(weight)
        for module in net.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
        net(torch.rand(16, 3, 32, 32))
    return net.eval()


def error(ours, theirs):
    return abs(np.asarray(ours) - np.asarray(theirs)).max() / abs(np.asarray(theirs)).max()


def check(imported, net, record_property):
    images = np.random.default_rng(1).random((2, 32, 32, 3), np.float32)
    x = torch.tensor(images, requires_grad=True)
    expected = net(x.permute(0, 3, 1, 2))
    expected.square().sum().backward()

    def loss(variables, images):
        logits = imported.module.apply(variables, images)
        return (logits**2).sum(), logits

    gradient, logits = jax.jit(jax.grad(loss, 1, has_aux=True))(imported.variables, images)
    errors = error(logits, expected.detach()), error(gradient, x.grad)
    record_property("errors", errors)
    assert errors[0] < 1e-4 and errors[1] < 1e-3
    return images


@pytest.mark.parametrize("name", ZOO)
def test_a_module_in_and_out(name, record_property):
    runtime = pytest.importorskip("onnxruntime")
    net = built(name)
    imported = import_torch(net, (32, 32, 3))
    planes = check(imported, net, record_property).transpose(0, 3, 1, 2).copy()
    own = {n for n, each in net.named_modules() if type(each) in (torch.nn.Linear, torch.nn.Conv2d)}
    assert own <= set(imported.layers)

    variables = jax.tree.map(lambda leaf: np.asarray(leaf) * 1.01, imported.variables)
    with torch.no_grad():
        saved = state_dict(imported.origin, variables)
        for key, weight in net.named_parameters():
            torch.testing.assert_close(saved[key], weight * 1.01)
        net.load_state_dict(saved, strict=True)
        expected = net(torch.tensor(planes))
    session = runtime.InferenceSession(
        with_variables(imported.origin, variables).SerializeToString()
    )
    assert error(session.run(None, {"images": planes})[0], expected) < 1e-4


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize(
    "name", ["efficientnet", "convnext", "vit", "swin", "timm_vit", "timm_swin"]
)
@pytest.mark.filterwarnings("ignore")
def test_a_file_as_pytorch_writes_it(name, dynamo, tmp_path, record_property):
    if dynamo:
        pytest.importorskip("onnxscript")
    net = built(name)
    torch.onnx.export(net, (torch.zeros(1, 3, 32, 32),), tmp_path / "net.onnx", dynamo=dynamo)
    check(import_onnx(tmp_path / "net.onnx"), net, record_property)
