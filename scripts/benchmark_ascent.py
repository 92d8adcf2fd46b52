"""Algorithm 1 in jaxtilt and in careful PyTorch, with the same weights, images and targets.

    python scripts/benchmark_ascent.py mlp
    python scripts/benchmark_ascent.py PATH/cifar10_resnet20.npz

The PyTorch version drops finished examples, runs channels last in batches that suit the device,
and can bisect its last step. Its step is halved until its median is within 1% of jaxtilt's, and
every setting is printed. That search is not counted in its time.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import jax
import numpy as np
import outside_models

import jaxtilt as jt
from jaxtilt.experiments.common.trained import trained_model
from jaxtilt.models import ModelConfig

CONFIDENCE = 0.95


def load(name: str) -> tuple[Any, Any, np.ndarray]:
    """A classifier, its weights' file or its parameters, and its test images."""
    dataset = jt.data.load("cifar10" if "cifar10" in name else "mnist")
    if name != "mlp":
        return outside_models.jax_classifier(name), name, dataset.test.images
    trained = trained_model(ModelConfig(name="mlp"), jt.Recipe(epochs=5), dataset, 0)
    return trained.classifier, trained.variables["params"], dataset.test.images


def timed(function: Callable[[], Any]) -> tuple[Any, float]:
    """The result and the best time, of up to five calls in about two seconds."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < 2:
        began = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - began)
    return result, min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="mlp, or the weights of an outside model")
    parser.add_argument("--images", type=int, default=1000)
    options = parser.parse_args()
    plain, weights, images = load(options.model)
    images, key = images[: options.images], jax.random.key(0)
    classifier = jt.calibrate(plain, images)
    factor = float(
        np.ptp(jt.predict(classifier, images[:8])) / np.ptp(jt.predict(plain, images[:8]))
    )
    targets = np.array(jt.other_classes(key, jt.predict(classifier, images).argmax(1), 10))

    method, goal = jt.attacks.confidence_ascent(), jt.targeted(targets, CONFIDENCE)
    ours = partial(jt.attack, key, method, classifier, images, goal)
    began = time.perf_counter()
    ours()
    first = time.perf_counter() - began
    outcome, seconds = timed(ours)
    median = np.median(outcome.distance)
    print(
        f"jaxtilt: median {median:.4f}, {seconds:.3f} s (first call {first:.1f} s), "
        f"{outcome.steps.mean():.1f} gradients per image, {outcome.success.mean():.1%} succeed"
    )

    if not find_spec("torch"):
        print("PyTorch: not measured, torch is not installed")
        return
    import torch_ascent

    peer = torch_ascent.prepared(weights, factor, images, targets, CONFIDENCE)
    peer(10 * median, 1)
    for bisections in (0, 4):
        for parts in (4, 8, 16, 32, 64, 128):
            distances, spent = timed(partial(peer, median / parts, bisections))
            print(
                f"PyTorch, step {median / parts:.4f}, {bisections} bisections: "
                f"median {np.median(distances):.4f}, {spent:.3f} s, {spent / seconds:.1f}× as long"
            )
            if np.median(distances) <= 1.01 * median:
                break


if __name__ == "__main__":
    main()
