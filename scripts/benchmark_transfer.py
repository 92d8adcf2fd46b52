"""`jt.transfer` against torchattacks' MI-FGSM and DI-FGSM.

    python scripts/benchmark_transfer.py MODELS

MODELS holds the files of `benchmark_models.py`, I-BAU's backdoored CIFAR-10 networks, and a folder
`photos` with a `labels.csv`. The dense models are trained into it, in pairs: from one seed, on the
two halves of the training set. Each figure is the share of a victim's correctly classified test
images that fool it, as a mean over the pairs of a row. The default attack was tuned on other
pairs, except for those of the photographs.

The peers have their default settings, with a step of ε/4 where that is longer than their 2/255.
Seconds are CPU time for the row's surrogates, with jaxtilt's programs compiled beforehand.
"""

import argparse
import time
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import outside_models
import peers
import torch
from peer_contender import PeerContender
from train_benchmark_models import Recipe, mlp, plain, trained

import jaxtilt as jt
from jaxtilt.evaluation.transfer import Builder

PEER_STEP = 2 / 255
PEERS = ("MIFGSM", "DIFGSM")
OURS = {
    "10 steps": partial(jt.attacks.adaptive_warp, steps=10),
    "default": jt.attacks.adaptive_warp,
}
BASELINES = {
    "mi_fgsm": jt.attacks.mi_fgsm,
    "di_fgsm": jt.attacks.di_fgsm,
    "bsr, 20 gradients": partial(jt.attacks.bsr, copies=2),
}
HUB = {"photos_resnet50": "microsoft/resnet-50", "photos_vit": "google/vit-base-patch16-224"}
DENSE = {
    "linear": lambda shape: torch.nn.Sequential(
        torch.nn.Flatten(), torch.nn.Linear(int(np.prod(shape)), 10)
    ),
    "mlp": partial(mlp, torch.nn.ReLU),
}
DENSE_STEPS, DENSE_RATE = 1000, 1e-3


class Pairs(NamedTuple):
    """Each of the surrogates against each other victim. Names leave out the data set's."""

    data: str
    levels: float
    surrogates: str
    victims: str


ROWS = {
    "MNIST CNNs": Pairs("mnist", 38, "lenet5 cnn_distilled", "lenet5 cnn_distilled mlp_b"),
    "MNIST robust": Pairs("mnist", 76, "lenet5_robust cnn_gelu", "lenet5_robust cnn_gelu lenet5"),
    "MNIST MLP": Pairs("mnist", 20, "mlp_a", "mlp_b mlp_distilled lenet5"),
    "MNIST linear": Pairs("mnist", 13, "linear_a", "linear_b"),
    "CIFAR-10 CNNs": Pairs(
        "cifar10", 4, "resnet32 backdoor_faint", "resnet32 resnet20 backdoor_faint"
    ),
    "CIFAR-10 robust": Pairs("cifar10", 8, "cnn_a_robust", "cnn_certified resnet32"),
    "CIFAR-10 MLP": Pairs("cifar10", 4, "mlp_a", "mlp_b cnn_a_robust"),
    "CIFAR-10 linear": Pairs("cifar10", 2, "linear_a", "linear_b"),
    "Photographs": Pairs("photos", 8, "resnet18", "resnet50 vit"),
}


@cache
def dataset(folder: Path, name: str) -> jt.data.Dataset:
    if name != "photos":
        return jt.data.load(name)
    photos = folder / "photos"
    return jt.data.load("folder", path=photos, labels=photos / "labels.csv", model_classes=1000)


def model_file(folder: Path, data: str, name: str) -> Path:
    """Where `outside_models` finds the model. A dense one that is missing is trained."""
    path = folder / f"{data}_{name}.npz"
    kind, _, half = name.partition("_")
    if kind in DENSE and half in ("a", "b") and not path.with_suffix(".onnx").exists():
        images, labels = (array["ab".index(half) :: 2] for array in dataset(folder, data).train)
        recipe = Recipe(DENSE[kind], plain, DENSE_STEPS, DENSE_RATE)
        trained(recipe, images, labels).save(path.with_suffix(".onnx"))
    return path


@cache
def classifier(path: Path) -> Any:
    if path.stem in HUB:
        return jt.as_classifier(*jt.load_pretrained(HUB[path.stem]))
    return outside_models.jax_classifier(path)


def built(path: Path, side: str, epsilon: float, *split: np.ndarray) -> tuple[np.ndarray, float]:
    """One side's images from a surrogate, and its CPU seconds."""
    images, labels = split
    if side in PEERS:
        step = max(PEER_STEP, epsilon / 4)
        (attack,) = peers.from_torchattacks(side, eps=epsilon, alpha=step).values()
        contender = PeerContender(attack, path)
        peers.load("torchattacks")
        began = time.process_time()
        return contender.run(images, labels, turn=1)["images"], time.process_time() - began
    key, goal, make = jax.random.key(0), jt.untargeted(labels), (OURS | BASELINES)[side]
    Builder(key, [classifier(path)], images, goal, make(epsilon, steps=1)).build()
    began = time.process_time()
    outcome = Builder(key, [classifier(path)], images, goal, make(epsilon)).build()
    return outcome.images, time.process_time() - began


def measure(folder: Path, pairs: Pairs, sides: list[str], count: int) -> list[str]:
    """A cell of the table for each side."""
    images, labels = (array[:count] for array in dataset(folder, pairs.data).test)
    images, labels = images / np.float32(255), labels.astype(np.int64)
    path = partial(model_file, folder, pairs.data)

    def right(victim: str, shown: np.ndarray) -> np.ndarray:
        return jt.predict(classifier(path(victim)), shown).argmax(1) == labels

    correct, cells = {victim: right(victim, images) for victim in pairs.victims.split()}, []
    for side in sides:
        shares, seconds = [], 0.0
        for surrogate in pairs.surrogates.split():
            found, spent = built(path(surrogate), side, pairs.levels / 255, images, labels)
            victims = correct.keys() - {surrogate}
            shares += [1 - right(victim, found)[correct[victim]].mean() for victim in victims]
            seconds += spent
        cells.append(f"{np.mean(shares):.1%} ({seconds:.2g} s)")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="the folder of weights")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS), metavar="ROW")
    parser.add_argument("--images", type=int, default=256)
    parser.add_argument("--photographs", type=int, default=16)
    parser.add_argument("--baselines", action="store_true", help="add jaxtilt's other methods")
    arguments = parser.parse_args()
    sides = [*PEERS, *(BASELINES if arguments.baselines else ()), *OURS]
    print("| Models | ε |", " | ".join(sides), "|\n" + "|---" * (2 + len(sides)) + "|")
    for name in arguments.rows:
        pairs = ROWS[name]
        count = arguments.photographs if pairs.data == "photos" else arguments.images
        cells = measure(arguments.folder, pairs, sides, count)
        print(f"| {name} | {pairs.levels}/255 |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
