"""How fast imported models are. It needs torch and torchvision, and adv-lib for the comparison.

    python scripts/benchmark_import.py PATH/cifar10_resnet20.npz

It times the import of torchvision's ResNet-50, and that import against the same network written in
Flax. It then finds the smallest L2 distances on a PyTorch ResNet-20 that is passed as it is,
against adv-lib's DDN-100 on the same module. PyTorch judges both.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import attack_cases
import jax
import numpy as np
import peers
import torch
import torch_resnet
import torchvision
from benchmark_attacks import verdict
from outside_models import DEVIATION, MEAN
from peer_contender import CPU_BATCHES, PeerContender

import jaxtilt as jt
from jaxtilt.importers.hub.resnet import ARCHITECTURES, ResNet

BATCH = 4
CASE, PEER = "evaluate l2", "adv-lib DDN-100"


def timed(function: Callable[[], Any]) -> tuple[Any, float]:
    began = time.perf_counter()
    result = jax.block_until_ready(function())
    return result, time.perf_counter() - began


def importing(architecture: str, side: int) -> jt.Model:
    """Each time includes the check against the source, and so one compilation."""
    net, shape = torchvision.models.get_model(architecture), (side, side, 3)
    convert = partial(jt.import_model, net, shape, mean=MEAN, std=DEVIATION)
    (model, first), (_, again) = timed(convert), timed(convert)
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "net.onnx"))
        jax.clear_caches()
        _, from_file = timed(partial(jt.load_model, path, mean=MEAN, std=DEVIATION))
    print(
        f"Importing {architecture}: {first:.1f} s from PyTorch, {again:.2f} s again, "
        f"{from_file:.1f} s from ONNX"
    )
    return model


def against_flax(imported: jt.Model, architecture: str, repeats: int) -> None:
    """The two take turns, and each one's fastest call counts."""
    module = ResNet(1000, *ARCHITECTURES[architecture], tuple(MEAN), tuple(DEVIATION))
    models = imported.classifier, jt.as_classifier(module, imported.variables)
    images = jax.random.uniform(jax.random.key(0), (BATCH, *imported.image_shape))
    passes = {
        "Logits": jax.jit(lambda model, x: model(x)),
        "Gradients": jax.jit(jax.grad(lambda model, x: model(x)[:, 0].sum(), argnums=1)),
    }
    for name, function in passes.items():
        calls = [partial(function, model, images) for model in models]
        ours, flax = (call() for call in calls)
        difference = np.linalg.norm(ours - flax) / np.linalg.norm(flax)
        ours, flax = np.min([[timed(call)[1] for call in calls] for _ in range(repeats)], axis=0)
        print(
            f"{name}: imported {1e3 * ours:.1f} ms, Flax {1e3 * flax:.1f} ms, "
            f"{ours / flax:.2f}× as long; they differ by {difference:.0e}"
        )


def smallest_l2(weights: Path, count: int, repeats: int) -> None:
    images, labels = jt.data.load("cifar10").limit(test=count).test
    images, labels = images / np.float32(255), labels.astype(np.int64)
    case = attack_cases.cases("cifar10_resnet20")[CASE]
    peer = PeerContender(case.peers[PEER], weights)
    net = peer.model.function = torch_resnet.load(weights).to(peer.device)

    def report(name: str, run: dict[str, Any], seconds: float) -> None:
        distances = np.array(
            [np.inf if d is None else d for d in verdict(case, images, labels, run)]
        )
        print(
            f"{name}: median {np.median(distances):.4f}, {np.isfinite(distances).mean():.1%} "
            f"fooled, {seconds:.2f} s"
        )

    attack = partial(case.ours, net, images, labels)
    outcome, first = timed(attack)
    seconds = min(timed(attack)[1] for _ in range(repeats))
    classes = peer.classes(torch.tensor(outcome.images).permute(0, 3, 1, 2))
    report(
        f"jaxtilt (first call {first:.1f} s)",
        {"images": outcome.images, "classes": classes},
        seconds,
    )
    if not peers.installed("adv-lib"):
        print(f"{PEER}: not measured, adv-lib is not installed")
        return
    runs = [peer.run(images, labels, turn) for turn in range(min(repeats, len(CPU_BATCHES)))]
    fastest = min(runs, key=lambda run: run["seconds"])
    report(PEER, fastest, fastest["seconds"])
    print(f"jaxtilt is {fastest['seconds'] / seconds:.1f}× as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help="cifar10_resnet20.npz")
    parser.add_argument("--architecture", choices=ARCHITECTURES, default="resnet50")
    parser.add_argument("--side", type=int, default=224, help="of that network's images")
    parser.add_argument("--images", type=int, default=100, help="how many to attack")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    imported = importing(options.architecture, options.side)
    against_flax(imported, options.architecture, 2 * options.repeats)
    smallest_l2(options.weights, options.images, options.repeats)


if __name__ == "__main__":
    main()
