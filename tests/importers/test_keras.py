"""Keras 3 models in memory, on the backend that KERAS_BACKEND names, or else on JAX."""

import os

import jax
import numpy as np
import pytest

from jaxtilt.importers.keras.importing import import_keras, is_keras_model
from jaxtilt.importers.onnx.importing import import_onnx
from jaxtilt.importers.onnx.writing import write_onnx

os.environ.setdefault("KERAS_BACKEND", "jax")
keras = pytest.importorskip("keras")
layers = keras.layers


def shaken(model):
    random = np.random.default_rng(0)
    model.set_weights([w * random.uniform(0.9, 1.1, w.shape) + 0.01 for w in model.get_weights()])
    return model


def check(model, imported, scale=1):
    images = np.random.default_rng(1).random((5, *imported.image_shape), np.float32)
    logits = jax.jit(imported.module.apply)(imported.variables, images)
    expected = keras.ops.convert_to_numpy(model(images.reshape(5, *model.input_shape[1:]) * scale))
    ours = jax.nn.softmax(logits) if imported.activations else logits
    assert abs(ours - expected).max() < 1e-4 * abs(logits).max()
    return images, logits


def test_a_sequential_model_gets_named_layers_and_logits(tmp_path):
    stack = [
        keras.Input((12, 10, 3)),
        layers.Rescaling(1 / 255),
        layers.Conv2D(4, 3, strides=2, padding="same", activation="relu", name="first"),
        layers.BatchNormalization(name="norm"),
        layers.SeparableConv2D(6, 3, padding="same", activation="gelu", name="split"),
        layers.AveragePooling2D(3, 1, "same"),
        layers.MaxPooling2D(),
        layers.Flatten(),
        layers.Dropout(0.5),
        layers.Dense(7, activation="softmax", name="last"),
    ]
    model = shaken(keras.Sequential(stack))
    imported = import_keras(model, std=1 / 255)
    assert is_keras_model(model) and imported.activations == ("Softmax",)
    images, logits = check(model, imported, 255)
    if keras.backend.backend() == "tensorflow":  # Its exporter renames and merges layers.
        assert [name.split(".")[-1] for name in imported.layers[::3]] == ["first", "last"]
        return
    assert imported.layers == ("first", "split.depthwise", "split.pointwise", "last")
    for name in ("first", "last"):
        for role, weight in zip(
            ("kernel", "bias"), model.get_layer(name).get_weights(), strict=True
        ):
            np.testing.assert_array_equal(imported.variables["params"][name][role], weight)
    assert set(imported.variables["batch_stats"]) == {"norm"}

    write_onnx(imported.origin, imported.variables, tmp_path / "net.onnx")
    again = import_onnx(tmp_path / "net.onnx", std=1 / 255)
    np.testing.assert_allclose(again.module.apply(again.variables, images), logits, atol=1e-5)


def test_a_flat_input_is_taken_as_a_square_image():
    model = shaken(keras.Sequential([keras.Input((48,)), layers.Dense(5, "elu"), layers.Dense(3)]))
    imported = import_keras(model)
    assert imported.image_shape == (4, 4, 3)
    check(model, imported)


def test_attention_and_a_subclass():
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.patches = layers.Conv2D(8, 4, strides=4)
            self.norm, self.attention = layers.LayerNormalization(), layers.MultiHeadAttention(2, 4)
            self.head = layers.Dense(3)

        def call(self, images):
            x = self.norm(keras.ops.reshape(self.patches(images), (-1, 4, 8)))
            return self.head((x + self.attention(x, x))[:, 0])

    model = Net()
    with pytest.raises(ValueError, match="no weights yet"):
        import_keras(model, (8, 8, 3))
    images = np.random.default_rng(0).random((2, 8, 8, 3), np.float32)
    expected = keras.ops.convert_to_numpy(model(images))
    with pytest.raises(ValueError, match="give image_shape"):
        import_keras(model)
    imported = import_keras(model, (8, 8, 3))
    np.testing.assert_allclose(
        imported.module.apply(imported.variables, images), expected, atol=1e-5
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("MobileNetV3Small", {"alpha": 0.25}),
        ("MobileNet", {"alpha": 0.25}),
        ("EfficientNetB0", {}),
        ("ResNet50V2", {}),
        ("ConvNeXtTiny", {}),
    ],
)
def test_applications(name, options):
    build = getattr(keras.applications, name)
    model = shaken(build(weights=None, input_shape=(32, 32, 3), classes=10, **options))
    imported = import_keras(model)
    assert imported.class_count == 10 and imported.activations == ("Softmax",)
    check(model, imported)
