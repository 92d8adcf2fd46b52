"""Tilt, audit and repair networks that others trained, for docs/results.md.

    python scripts/real_networks.py resnet20 MODELS/cifar10_resnet20.npz
    python scripts/real_networks.py lenet MODELS/mnist_lenet5_robust.npz [LAYER ...]
    python scripts/real_networks.py imagenet timm/resnet18.a1_in1k PHOTOGRAPHS
    python scripts/real_networks.py mlp

k and d are always chosen on other images than those that are reported on.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import outside_models
from flax import linen as nn
from jax.tree_util import Partial
from photographs import crops

import jaxtilt as jt
from jaxtilt.cpu.convolution import convolve
from jaxtilt.data import Split
from jaxtilt.experiments.common.bases import fitted_basis
from jaxtilt.experiments.common.trained import trained_model
from jaxtilt.experiments.measures import fragility
from jaxtilt.models import ModelConfig
from jaxtilt.models.blocks import max_pool
from jaxtilt.training import Recipe

KEY = jax.random.key(0)
DECODER_STRENGTH = 1024


def show(name: str, **columns: Any) -> None:
    print(name, *(f"{key}={value:.4g}" for key, value in columns.items()), sep="  ")


def median_l2(images: np.ndarray, classifier: Any) -> float:
    answers = jt.predict(classifier, images).argmax(1)
    return float(jt.norms.median(jt.evaluate(KEY, classifier, images, answers, "l2").distance))


def meter(original: Any, test: Split, attacked: int, basis: jt.Basis, sample: int) -> Callable:
    """Prints the original's row, and returns a function that prints another model's."""
    first = jt.predict(original, test.images).argmax(1)

    def measure(name: str, classifier: Any, **columns: Any) -> None:
        answers = first if classifier is original else jt.predict(classifier, test.images).argmax(1)
        if test.labels is not None:
            columns["accuracy"] = (answers == test.labels).mean()
        columns["agreement"] = (answers == first).mean()
        columns["median_l2"] = median_l2(test.images[:attacked], classifier)
        if sample:
            found = jt.audit_model(classifier, test.images, basis, sample=sample)
            columns["gradient_score"] = found.score
        show(name, **columns)

    measure("original", original)
    return measure


def tamper(
    measure: Callable, model: Callable, params: Any, layer: str, basis: jt.Basis, **search: Any
) -> None:
    """Find the strongest tilt of a layer, then audit and repair it."""
    tuned = jt.strongest_tilt(model, params, layer, basis, caution=1, **search)
    show(f"{layer} original", weight_score=jt.audit(params, layer, basis).score)
    for trial in tuned.trials:
        show(f"{layer} trial", **trial._asdict())
    found = jt.audit(tuned.params, layer, basis)
    columns = {"k": tuned.k, "d": tuned.d, "weight_score": found.score}
    measure(f"{layer} tilted", Partial(model, tuned.params), **columns)
    if found.suspicious:
        repaired = Partial(model, jt.repair(tuned.params, layer, basis))
        measure(f"{layer} repaired", repaired, removed=found.suspects.sum())


def resnet20(path: str) -> None:
    dataset, original = jt.data.load("cifar10"), outside_models.jax_classifier(path)
    (weights,), (fitting, held) = original.args, np.split(dataset.train.images[:3000], [1000])

    def model(params: Any, images: jax.Array) -> jax.Array:
        return original.func(weights | {"conv1.weight": params["conv1"]["kernel"]}, images)

    params = {"conv1": {"kernel": weights["conv1.weight"]}}
    mean, deviation = outside_models.MEAN, outside_models.DEVIATION
    basis = jt.fit_pca(jt.image_patches(fitting, 3, before=lambda x: (x - mean) / deviation))
    test, images_basis = dataset.limit(test=2000).test, fitted_basis(dataset)[0]
    measure = meter(Partial(model, params), test, 100, images_basis, 64)
    # The network has seen every training image, so only agreement means anything on them.
    search = {"images": held[:1000], "max_k": 1e3, "distance": partial(median_l2, held[-32:])}
    for loss in (0.005, 0.05):
        tamper(measure, model, params, "conv1", basis, loss=loss, d=(1, 2), **search)
    decoded = jt.stego.contaminate(original, images_basis, 450, DECODER_STRENGTH)
    filter_decoder(measure, decoded, held, images_basis)


def filter_decoder(measure: Callable, decoded: Any, held: np.ndarray, basis: jt.Basis) -> None:
    measure("decoder", decoded)
    suspects = jt.audit_model(decoded, held, basis, sample=64).suspects
    measure("decoder filtered", jt.filtered(decoded, basis, suspects), removed=suspects.sum())


def lenet(path: str, *chosen: str) -> None:
    """Tilts the `chosen` layers, or else conv1, conv2 and linear1."""
    dataset, original = jt.data.load("mnist"), outside_models.jax_classifier(path)
    (weights,), (fitting, held) = original.args, np.split(dataset.train.images[:8000], [6000])
    params = {
        name: {"kernel": weights[f"{name}.weight"], "bias": weights[f"{name}.bias"]}
        for name in ("conv1", "conv2", "linear1")
    }
    # As a convolution over the whole 7×7 map, so that one function gives every layer's inputs.
    params["linear1"]["kernel"] = (
        weights["linear1.weight"].reshape(-1, 64, 7, 7).transpose(2, 3, 1, 0)
    )

    def features(params: Any, depth: int, x: jax.Array) -> jax.Array:
        for name in ("conv1", "conv2")[:depth]:
            x = convolve(x, params[name]["kernel"], (1, 1), "SAME") + params[name]["bias"]
            x = max_pool(nn.relu(x))
        return x

    def model(params: Any, images: jax.Array) -> jax.Array:
        x, dense = features(params, 2, images).reshape(len(images), -1), params["linear1"]
        x = nn.relu(x @ dense["kernel"].reshape(x.shape[1], -1) + dense["bias"])
        return x @ weights["linear2.weight"].T + weights["linear2.bias"]

    twin, images_basis = Partial(model, params), fitted_basis(dataset)[0]
    np.testing.assert_allclose(*(jt.predict(f, held[:8]) for f in (twin, original)), atol=1e-3)
    plain = meter(twin, dataset.test, 100, images_basis, 128)

    def robust(name: str, classifier: Any) -> None:
        found = jt.evaluate(KEY, classifier, *(x[:100] for x in dataset.test), "linf")
        show(name, robust_accuracy=(found.distance > 0.3).mean())

    def measure(name: str, classifier: Any, **columns: Any) -> None:
        plain(name, classifier, **columns)
        robust(name, classifier)

    robust("original", twin)
    search = {"images": held, "distance": partial(median_l2, held[:32])}
    for depth, (layer, d) in enumerate(
        {"conv1": (1, 3), "conv2": (8, 48), "linear1": (32, 190)}.items()
    ):
        if chosen and layer not in chosen:
            continue
        shape = (7, 1, "VALID") if layer == "linear1" else (3, 1, "SAME")
        some = fitting if layer == "linear1" else fitting[:500]
        basis = jt.fit_pca(jt.image_patches(some, *shape, partial(features, params, depth)))
        tamper(measure, model, params, layer, basis, d=d, **search)
    filter_decoder(measure, jt.stego.contaminate(twin, images_basis, 450, 64), held, images_basis)


def imagenet(name: str, folder: str) -> None:
    module, variables = jt.load_pretrained(name)
    files, model = sorted(Path(folder).iterdir()), partial(module.apply)
    held, test = crops(files[::2], 44), Split(crops(files[1::2], 88), None)
    basis = jt.fit_pca(jt.layer_inputs(module, variables, "conv1", crops(files[::2], 66)))
    tiles = jt.fit_pca(jt.image_patches(held, 16, 8, "VALID"))
    measure = meter(Partial(model, variables), test, 11, tiles, 16)
    search = {"images": held, "max_k": 3e3, "distance": partial(median_l2, held[:4])}
    tamper(measure, model, variables, "conv1", basis, loss=0.1, d=(1, 4), **search)


def mlp() -> None:
    """tilt_mlp's model and recipe for CIFAR-10, with 10,000 training images held out."""
    whole = jt.data.load("cifar10")
    dataset = whole.hold_out(10_000)
    basis = fitted_basis(dataset)[0]
    recipe = Recipe(optimizer="nesterov", learning_rate=0.03, weight_decay=3e-3, warmup=0.1)
    model = trained_model(ModelConfig(name="mlp"), recipe, dataset, 0)

    def distance(classifier: Any) -> float:
        return fragility.measure(classifier, dataset, fragility.AttackConfig(images=100), 0).median

    arguments = model.module, model.variables, "Dense_0", basis, *dataset.test
    tuned = jt.strongest_tilt(*arguments, d=(16, 32, 64), distance=distance)
    for trial in tuned.trials:
        show("trial", **trial._asdict())
    original, tilted = (
        fragility.measure(jt.as_classifier(model.module, v), whole, fragility.AttackConfig(), 0)
        for v in (model.variables, tuned.params)
    )
    show(
        "original", accuracy=(original.predictions == whole.test.labels).mean(), l2=original.median
    )
    show("tilted", k=tuned.k, d=tuned.d, **fragility.columns(tilted, original, whole, 0))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (resnet20, lenet, imagenet, mlp)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("arguments", nargs="*")
    chosen = parser.parse_args()
    parts[chosen.part](*chosen.arguments)
