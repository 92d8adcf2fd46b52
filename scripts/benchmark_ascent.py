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
from typing import Any

import jax
import numpy as np
import outside_models
import torch

import jaxtilt as jt
from jaxtilt.experiments.common.trained import ModelConfig, trained_model

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CONFIDENCE = 0.95


def torch_ascent(
    model: Any, images: Any, targets: Any, step: float, bisections: int, batch: int
) -> np.ndarray:
    """The distance for each image, infinite on failure."""

    def log_confidence(x: Any, rows: Any) -> Any:
        return model(x).log_softmax(1).gather(1, targets[rows, None])[:, 0]

    now, before, needed = images.clone(), images.clone(), np.log(CONFIDENCE)
    everything = active = torch.arange(len(images), device=DEVICE)
    for _ in range(2000):
        unfinished = []
        for rows in active.split(batch):
            x = now[rows].requires_grad_()
            score = log_confidence(x, rows)
            (gradient,) = torch.autograd.grad(score.sum(), x)
            going = (score < needed).nonzero()[:, 0]
            rows, x, gradient = rows[going], x.detach()[going], gradient[going]
            size = torch.linalg.vector_norm(gradient, dim=(1, 2, 3), keepdim=True).clamp_min(1e-20)
            before[rows], now[rows] = x, (x + gradient * (step / size)).clamp_(0, 1)
            unfinished.append(rows)
        if not len(active := torch.cat(unfinished)):
            break
    with torch.no_grad():
        for rows in everything.split(batch):
            low, high = before[rows], now[rows]
            for _ in range(bisections):
                middle = (low + high) / 2
                met = (log_confidence(middle, rows) >= needed).view(-1, 1, 1, 1)
                low, high = torch.where(met, low, middle), torch.where(met, middle, high)
            now[rows] = high
    distances = torch.linalg.vector_norm(now - images, dim=(1, 2, 3))
    distances[active] = np.inf
    return distances.cpu().numpy()


def models(name: str) -> tuple[Any, Any, np.ndarray]:
    """One model in JAX and in PyTorch, and its test images."""
    if name != "mlp":
        pair = outside_models.jax_classifier(name), outside_models.torch_classifier(name, DEVICE)
        return *pair, jt.data.load("cifar10" if "cifar10" in name else "mnist").test.images
    dataset = jt.data.load("mnist")
    trained = trained_model(ModelConfig(name="mlp"), jt.Recipe(epochs=5), dataset, 0)
    layers: list[Any] = [torch.nn.Flatten()]
    for _, weights in sorted(trained.variables["params"].items()):
        linear = torch.nn.Linear(*weights["kernel"].shape)
        linear.weight.data = torch.tensor(np.array(weights["kernel"].T))
        linear.bias.data = torch.tensor(np.array(weights["bias"]))
        layers += [linear, torch.nn.ReLU(inplace=True)]
    twin = torch.nn.Sequential(*layers[:-1]).requires_grad_(False).to(DEVICE)
    return trained.classifier, twin, dataset.test.images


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
    plain, twin, images = models(options.model)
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

    pixels = torch.tensor(images / np.float32(255), device=DEVICE).permute(0, 3, 1, 2)
    batch = 50 if DEVICE == "cpu" and options.model != "mlp" else 1000
    classes = torch.tensor(targets, device=DEVICE).long()
    peer = partial(torch_ascent, lambda x: twin(x) * factor, pixels, classes, batch=batch)
    torch.backends.cudnn.benchmark = False  # the batch shrinks, so tuning would never pay off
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
