"""Small models in the Hub's formats, against float64 transcriptions of PyTorch's forward passes."""

import json
import os

import jax
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import save_file
from scipy.special import erf, softmax

import jaxtilt as jt
from jaxtilt.data import Framing
from jaxtilt.importers.hub import resnet
from jaxtilt.importers.hub.framings import processor_framing, timm_framing

IMAGES = np.random.default_rng(1).random((2, 8, 8, 3), np.float32)


class Weights(dict):
    """Draws each weight when a transcription first asks for it."""

    def __call__(self, name, *shape):
        draw = np.random.default_rng(len(self)).normal(size=shape) / np.prod(shape[1:]) ** 0.5
        return self.setdefault(name, (abs(draw) + 0.5 if "var" in name else draw).astype("f"))

    def linear(self, x, name, outputs):
        return x @ self(f"{name}.weight", outputs, x.shape[-1]).T + self(f"{name}.bias", outputs)

    def affine(self, x, name):
        return x * self(f"{name}.weight", x.shape[-1]) + self(f"{name}.bias", x.shape[-1])

    def conv(self, x, name, outputs, size, stride, pad):
        kernel = self(f"{name}.weight", outputs, x.shape[-1], size, size)
        return np.einsum("nhwcij,ocij->nhwo", windows(x, size, stride, pad), kernel)


def windows(x, size, stride, pad):
    x = np.pad(x, [(0, 0), (pad, pad), (pad, pad), (0, 0)])
    return sliding_window_view(x, (size, size), (1, 2))[:, ::stride, ::stride]


def torch_resnet(w, x, bottleneck):
    def unit(x, conv, norm, outputs, size, stride=1):
        x = w.conv(x, conv, outputs, size, stride, size // 2) - w(f"{norm}.running_mean", outputs)
        return w.affine(x / np.sqrt(w(f"{norm}.running_var", outputs) + 1e-5), norm)

    x = windows(unit((x - 0.4) / 0.2, "conv1", "bn1", 64, 7, 2).clip(0), 3, 2, 1).max((4, 5))
    for at, width, stride in (("layer1.0", 64, 1), ("layer2.0", 128, 2)):
        names = [(f"{at}.conv{i}", f"{at}.bn{i}") for i in (1, 2, 3)]
        if bottleneck:
            y = unit(unit(x, *names[0], width, 1).clip(0), *names[1], width, 3, stride)
            y = unit(y.clip(0), *names[2], 4 * width, 1)
        else:
            y = unit(unit(x, *names[0], width, 3, stride).clip(0), *names[1], width, 3)
        if bottleneck or stride == 2:
            x = unit(x, f"{at}.downsample.0", f"{at}.downsample.1", y.shape[-1], 1, stride)
        x = (x + y).clip(0)
    return w.linear(x.mean((1, 2)), "fc", 3)


def torch_vit(w, x):
    def norm(x, name):
        return w.affine((x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True), name)

    name, at = "vit.embeddings.patch_embeddings.projection", "vit.encoder.layer.0"
    x = w.conv((x - 0.4) / 0.2, name, 6, 4, 4, 0).reshape(2, 4, 6) + w(f"{name}.bias", 6)
    x = np.concatenate([w("vit.embeddings.cls_token", 1, 1, 6).repeat(2, 0), x], 1)
    x = x + w("vit.embeddings.position_embeddings", 1, 5, 6)
    y = norm(x, f"{at}.layernorm_before")
    q, k, v = (
        w.linear(y, f"{at}.attention.attention.{role}", 6).reshape(2, 5, 2, 3).swapaxes(1, 2)
        for role in ("query", "key", "value")
    )
    y = (softmax(q @ k.mT / 3**0.5, -1) @ v).swapaxes(1, 2).reshape(2, 5, 6)
    x = x + w.linear(y, f"{at}.attention.output.dense", 6)
    y = w.linear(norm(x, f"{at}.layernorm_after"), f"{at}.intermediate.dense", 7)
    x = x + w.linear(y * (1 + erf(y / 2**0.5)) / 2, f"{at}.output.dense", 6)
    return w.linear(norm(x, "vit.layernorm")[:, 0], "classifier", 3)


@pytest.fixture
def vit(tmp_path):
    weights = Weights()
    expected = torch_vit(weights, IMAGES.astype(float))
    config = {
        "architectures": ["ViTForImageClassification"],
        "hidden_act": "gelu",
        "id2label": {"2": "emu", "0": "cat", "1": "dog"},
        "image_size": 8,
        "patch_size": 4,
        "hidden_size": 6,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 7,
        "layer_norm_eps": 1e-12,
    }
    pixels = {"image_mean": [0.4] * 3, "image_std": [0.2] * 3}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(pixels))
    save_file(weights, tmp_path / "model.safetensors")
    return weights, expected


@pytest.mark.parametrize("bottleneck", [False, True])
def test_resnet(tmp_path, monkeypatch, bottleneck):
    monkeypatch.setitem(resnet.ARCHITECTURES, "small", ((1, 1), bottleneck))
    weights = Weights()
    expected = torch_resnet(weights, IMAGES.astype(float), bottleneck)
    pixels = {"mean": [0.4] * 3, "std": [0.2] * 3, "input_size": [3, 8, 8]}
    config = {"architecture": "small", "num_classes": 3, "pretrained_cfg": pixels}
    (tmp_path / "config.json").write_text(json.dumps(config))
    save_file(weights, tmp_path / "model.safetensors")
    classifier = jt.as_classifier(*jt.load_pretrained(tmp_path))
    np.testing.assert_allclose(jt.predict(classifier, IMAGES), expected, atol=1e-3)
    model = jt.load_model(tmp_path)
    state = jt.training.start(jax.random.key(0), model, IMAGES, jt.Recipe())
    assert state.variables.keys() == {"params", "batch_stats"}
    with pytest.raises(ValueError, match="3 channels"):
        jt.predict(classifier, IMAGES[..., :1])
    save_file(weights | {"layer1.1.conv1.weight": np.ones(1)}, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=r"unused, such as layer1\.1"):
        jt.load_pretrained(tmp_path)


def test_vit_and_the_name_of_its_patch_embedding(tmp_path, vit):
    model = jt.load_pretrained(str(tmp_path))
    np.testing.assert_allclose(jt.predict(jt.as_classifier(*model), IMAGES), vit[1], atol=1e-4)
    patches = jt.layer_inputs(*model, "projection", IMAGES)
    np.testing.assert_allclose(patches[1], (IMAGES[0, :4, 4:].ravel() - 0.4) / 0.2, atol=1e-5)


def change(file, **settings):
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


@pytest.mark.parametrize(
    ("settings", "mean", "deviation"),
    [
        ({"do_rescale": False, "image_mean": 102, "image_std": 51}, 0.4, 0.2),
        ({"rescale_factor": 2 / 255, "image_mean": [0.8] * 3, "image_std": 0.4}, 0.4, 0.2),
        ({"do_rescale": False, "do_normalize": False}, 0, 1 / 255),
        ({"image_mean": None, "image_std": None}, 0.5, 0.5),
    ],
)
def test_a_processors_own_scaling(tmp_path, vit, settings, mean, deviation):
    change(tmp_path / "preprocessor_config.json", **settings)
    change(tmp_path / "config.json", image_size=[8, 8], patch_size=[4, 4])
    model = jt.load_pretrained(tmp_path)
    assert model.module.mean == pytest.approx([mean] * 3)
    assert model.module.deviation == pytest.approx([deviation] * 3)
    assert model.classes == ("cat", "dog", "emu")


def test_a_vit_with_no_qkv_bias_and_an_idle_pooler(tmp_path, vit):
    biases = [key for key in vit[0] if "attention.attention" in key and key.endswith("bias")]
    change(tmp_path / "config.json", qkv_bias=False)
    with pytest.raises(ValueError, match=r"3 of its weights unused, such as .*key\.bias"):
        jt.load_pretrained(tmp_path)
    kept = {key: value for key, value in vit[0].items() if key not in biases}
    save_file(kept | {"vit.pooler.dense.bias": np.ones(6)}, tmp_path / "model.safetensors")
    expected = torch_vit(Weights(kept | dict.fromkeys(biases, 0)), IMAGES.astype(float))
    classifier = jt.as_classifier(*jt.load_pretrained(tmp_path))
    np.testing.assert_allclose(jt.predict(classifier, IMAGES), expected, atol=1e-4)
    with pytest.raises(ValueError, match=r"height and width \(8, 8\)"):
        jt.predict(classifier, IMAGES[:, :4])


def test_faulty_folders_name_their_cause(tmp_path, vit):
    del vit[0]["classifier.bias"]
    save_file(vit[0], tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=r"classifier\.bias is missing"):
        jt.load_pretrained(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"half a download")
    with pytest.raises(ValueError, match="damaged"):
        jt.load_pretrained(tmp_path)
    (tmp_path / "config.json").write_text('{"architecture": "convnext_tiny"}')
    with pytest.raises(ValueError, match="supported architectures"):
        jt.load_pretrained(tmp_path)


@pytest.mark.skipif("JAXTILT_TEST_HUB" not in os.environ, reason="downloads 47 MB")
def test_resnet18_from_the_hub():
    variables = jt.load_pretrained("timm/resnet18.a1_in1k").variables
    assert sum(leaf.size for leaf in jax.tree.leaves(variables["params"])) == 11_689_512


def test_a_changed_model_opens_again_with_its_names_and_framing(tmp_path, vit):
    model = jt.load_model(f"hf://{tmp_path}")
    model.save(tmp_path / "copy.safetensors")
    for again in (jt.load_model(tmp_path / "copy.safetensors"), jt.load_model(tmp_path)):
        assert (again.module, again.classes) == (model.module, ("cat", "dog", "emu"))
        assert again.framing == Framing((8, 8), stretch=True, round_margins=False)
        assert jax.tree.all(jax.tree.map(np.array_equal, again.variables, model.variables))


@pytest.mark.parametrize(
    ("kind", "settings", "scaled", "stretch", "resample"),
    [
        ("ConvNextFeatureExtractor", {"size": 224, "crop_pct": 0.875}, 256, False, 3),
        ("ConvNextImageProcessor", {"size": {"shortest_edge": 224}, "resample": 2}, 256, False, 2),
        ("ViTImageProcessor", {"size": {"height": 224, "width": 224}}, 224, True, 2),
        ("DeiTImageProcessor", {}, 256, True, 3),
    ],
)
def test_a_processors_own_framing(kind, settings, scaled, stretch, resample):
    found = processor_framing({"image_processor_type": kind, **settings}, None)
    assert found == Framing((224, 224), (scaled, scaled), stretch, resample, round_margins=False)


def test_timms_own_framing():
    assert timm_framing({"crop_pct": 0.95}, (224, 224)) == Framing((224, 224), (235, 235), False, 3)
