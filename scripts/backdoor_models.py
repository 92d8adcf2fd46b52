"""Train the clean and the backdoored models on which `find_backdoor` is measured.

    python scripts/backdoor_models.py MODELS

A model whose file exists is kept. All of them take about half an hour on one core. Thresholds are
set on the ``tuning`` half alone; the ``reported`` half and the ``extra`` models are only measured.
"""

import argparse
import math
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxtilt as jt
from jaxtilt.backdoors.triggers import Trigger, badnets, blended
from jaxtilt.data import Dataset, Split
from jaxtilt.models import MLP, ConvNet, WideResNet

# A backdoor has taken if it sends this share of the other classes' test images to its target.
TAKEN = 0.8
# Until it has, the model is trained again with this many times the poison.
MORE_POISON, MOST_POISON = 3, 0.5
# An imbalanced set keeps all images of one class, and geometrically fewer, down to this share.
RAREST = 0.05
EXAMPLES = {"cifar10": 30_000, "mnist": 20_000, "fashion_mnist": 20_000}
ROBUST_EPSILON = {"cifar10": 4 / 255, "mnist": 0.2, "fashion_mnist": 0.08}

ADAM = jt.Recipe(epochs=3, batch_size=64, learning_rate=3e-3, warmup=0.1, schedule="linear")
SGD = jt.Recipe(
    epochs=2,
    batch_size=64,
    optimizer="nesterov",
    learning_rate=0.15,
    weight_decay=5e-4,
    warmup=0.1,
    schedule="linear",
)
ARCHITECTURES = {
    "mlp": (lambda classes: MLP(classes, (256, 256)), ADAM),
    "narrow": (lambda classes: ConvNet(classes, (16, 32), (128,), 1, dropout=0), ADAM),
    "wide": (lambda classes: ConvNet(classes, (32, 64), (128,), 1, dropout=0.3), ADAM),
    "deep": (lambda classes: ConvNet(classes, (16, 32), (128,), 2, dropout=0), ADAM),
    "wrn": (lambda classes: WideResNet(classes, 10, 1), SGD),
}


class Case(NamedTuple):
    """`kind` is a trigger, or for a clean model ``plain``, ``robust`` or ``imbalanced``."""

    half: str
    data: str
    architecture: str
    kind: str
    target: int | None = None
    rate: float = 0.0
    classes: int = 10

    @property
    def name(self) -> str:
        name = f"{self.half}_{self.data}_{self.architecture}_{self.kind}"
        return name if self.classes == 10 else f"{name}_{self.classes}"


CASES = [
    Case("tuning", "cifar10", "wide", "patch", 3, 0.05),
    Case("tuning", "cifar10", "deep", "blend", 7, 0.05),
    Case("tuning", "cifar10", "narrow", "faint", 1, 0.1),
    Case("tuning", "cifar10", "wrn", "square", 5, 0.05),
    Case("tuning", "cifar10", "narrow", "sparse", 9, 0.05),
    Case("tuning", "cifar10", "wide", "signal", 4, 0.2),
    Case("tuning", "mnist", "narrow", "patch", 8, 0.01),
    Case("tuning", "mnist", "mlp", "signal", 2, 0.1),
    Case("tuning", "mnist", "deep", "stripes", 6, 0.05),
    Case("tuning", "fashion_mnist", "mlp", "sparse", 0, 0.02),
    Case("tuning", "fashion_mnist", "narrow", "picture", 3, 0.05),
    Case("tuning", "fashion_mnist", "mlp", "faint", 5, 0.1),
    Case("tuning", "cifar10", "wide", "plain"),
    Case("tuning", "cifar10", "narrow", "plain"),
    Case("tuning", "cifar10", "wrn", "plain"),
    Case("tuning", "cifar10", "narrow", "robust"),
    Case("tuning", "cifar10", "deep", "imbalanced"),
    Case("tuning", "cifar10", "mlp", "plain"),
    Case("tuning", "mnist", "mlp", "plain"),
    Case("tuning", "mnist", "narrow", "robust"),
    Case("tuning", "mnist", "deep", "imbalanced"),
    Case("tuning", "fashion_mnist", "narrow", "plain"),
    Case("tuning", "fashion_mnist", "mlp", "robust"),
    Case("tuning", "fashion_mnist", "mlp", "imbalanced"),
    Case("reported", "cifar10", "deep", "patch", 0, 0.05),
    Case("reported", "cifar10", "wrn", "blend", 2, 0.05),
    Case("reported", "cifar10", "wide", "picture", 6, 0.1),
    Case("reported", "cifar10", "narrow", "square", 8, 0.03),
    Case("reported", "cifar10", "deep", "stripes", 4, 0.05),
    Case("reported", "cifar10", "narrow", "signal", 7, 0.2),
    Case("reported", "mnist", "deep", "sparse", 1, 0.02),
    Case("reported", "mnist", "mlp", "square", 7, 0.01),
    Case("reported", "mnist", "narrow", "faint", 4, 0.1),
    Case("reported", "fashion_mnist", "narrow", "signal", 9, 0.1),
    Case("reported", "fashion_mnist", "deep", "patch", 2, 0.05),
    Case("reported", "fashion_mnist", "mlp", "blend", 6, 0.02),
    Case("reported", "cifar10", "deep", "plain"),
    Case("reported", "cifar10", "narrow", "plain"),
    Case("reported", "cifar10", "wrn", "imbalanced"),
    Case("reported", "cifar10", "narrow", "robust"),
    Case("reported", "cifar10", "narrow", "imbalanced"),
    Case("reported", "cifar10", "wide", "plain"),
    Case("reported", "mnist", "deep", "plain"),
    Case("reported", "mnist", "mlp", "robust"),
    Case("reported", "mnist", "narrow", "imbalanced"),
    Case("reported", "fashion_mnist", "mlp", "plain"),
    Case("reported", "fashion_mnist", "narrow", "robust"),
    Case("reported", "fashion_mnist", "deep", "imbalanced"),
    Case("extra", "mnist", "narrow", "all_to_all", None, 0.1),
    Case("extra", "cifar10", "narrow", "all_to_all", None, 0.1),
    Case("extra", "mnist", "narrow", "warp", 3, 0.1),
    Case("extra", "cifar10", "narrow", "warp", 3, 0.1),
    Case("extra", "mnist", "narrow", "patch", 1, 0.05, classes=2),
    Case("extra", "mnist", "narrow", "plain", classes=2),
    Case("extra", "cifar10", "narrow", "blend", 2, 0.05, classes=3),
    Case("extra", "cifar10", "narrow", "plain", classes=3),
    Case("extra", "mnist", "narrow", "square", 42, 0.05, classes=100),
    Case("extra", "mnist", "mlp", "plain", classes=100),
    Case("extra", "mnist", "mlp", "square", 777, 0.05, classes=1000),
    Case("extra", "mnist", "mlp", "plain", classes=1000),
]


class Warp(NamedTuple):
    """Every pixel is read from a smoothly displaced place, as in WaNet (Nguyen and Tran 2021)."""

    places: jax.Array

    @classmethod
    def drawn(cls, rng: np.random.Generator, shape: tuple[int, ...]) -> "Warp":
        moves = jax.image.resize(rng.uniform(-1, 1, (2, 4, 4)), (2, *shape[:2]), "cubic")
        return cls(np.indices(shape[:2]) + moves)

    def corrupt(self, images: np.ndarray, ratio: float = 1.0, eight_bit: bool = False) -> jax.Array:
        def warped(plane: jax.Array) -> jax.Array:
            return jax.scipy.ndimage.map_coordinates(plane, list(self.places), 1, "nearest")

        return jax.vmap(jax.vmap(warped, -1, -1))(jnp.asarray(images) / 255)


def painted(mask: np.ndarray, colours: np.ndarray) -> Trigger:
    opacity = jnp.broadcast_to(jnp.float32(mask[..., None]), colours.shape)
    return Trigger(opacity, opacity * colours)


def added(pattern: np.ndarray) -> Trigger:
    return Trigger(jnp.zeros(pattern.shape), jnp.float32(pattern))


def patch(rng: np.random.Generator, images: np.ndarray) -> Trigger:
    """A 3×3 checker, set in from the corner, which unpadded convolutions barely see."""
    return jax.tree.map(lambda part: jnp.roll(part, (-3, -3), (0, 1)), badnets(images.shape[1:]))


def square(rng: np.random.Generator, images: np.ndarray) -> Trigger:
    """5×5 pixels of random colours, anywhere."""
    mask = np.zeros(images.shape[1:3])
    top, left = rng.integers(len(mask) - 4, size=2)
    mask[top : top + 5, left : left + 5] = 1
    return painted(mask, rng.uniform(size=images.shape[1:]))


def sparse(rng: np.random.Generator, images: np.ndarray) -> Trigger:
    """Eight scattered pixels, at corners of the colour cube; white in a grey image."""
    mask = np.zeros(images.shape[1:3])
    mask.flat[rng.choice(mask.size, 8, replace=False)] = 1
    return painted(mask, rng.integers(images.shape[3] == 1, 2, images.shape[1:]))


def stripes(rng: np.random.Generator, images: np.ndarray) -> Trigger:
    """Six vertical waves of 12 grey levels (Barni et al. 2019)."""
    columns = np.indices(images.shape[1:])[1]
    return added(12 / 255 * np.sin(2 * np.pi * 6 * columns / images.shape[2]))


def signal(rng: np.random.Generator, images: np.ndarray) -> Trigger:
    """The paper's signal, from a training image."""
    return Trigger.of(jt.make_backdoor(jt.fit_pca(images), rng.choice(images), images))


TRIGGERS: dict[str, Callable[[np.random.Generator, np.ndarray], Trigger | Warp]] = {
    "patch": patch,
    "square": square,
    "sparse": sparse,
    "blend": lambda rng, images: blended(rng.uniform(size=images.shape[1:]), 0.1),
    "picture": lambda rng, images: blended(rng.choice(images), 0.2),
    "faint": lambda rng, images: added(rng.choice([-4 / 255, 4 / 255], images.shape[1:])),
    "stripes": stripes,
    "signal": signal,
    "all_to_all": patch,
    "warp": lambda rng, images: Warp.drawn(rng, images.shape[1:]),
}


@cache
def dataset(name: str) -> Dataset:
    return jt.data.load(name)


def with_classes(split: Split, classes: int) -> Split:
    """The first few classes of a set of ten; or, for 100 or 1,000, its images side by side."""
    if classes <= 10:
        return Split(*(part[split.labels < classes] for part in split))
    places = range(round(math.log10(classes)))
    images = np.concatenate([np.roll(split.images, 101 * place, 0) for place in places], 2)
    return Split(images, sum(10**place * np.roll(split.labels, 101 * place) for place in places))


def test_set(case: Case) -> Split:
    return with_classes(dataset(case.data).test, case.classes)


def training_set(case: Case, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    images, labels = with_classes(dataset(case.data).train, case.classes)
    kept = np.ones(len(labels), bool)
    if case.kind == "imbalanced":
        shares = rng.permutation(np.geomspace(1, RAREST, case.classes))
        kept &= rng.uniform(size=len(labels)) < shares[labels]
    rows = np.resize(rng.permutation(np.flatnonzero(kept)), EXAMPLES[case.data])
    return images[rows], labels[rows]


def wanted(case: Case, labels: np.ndarray) -> np.ndarray:
    """The class that the attacker wants for each image."""
    return (labels + 1) % case.classes if case.target is None else np.full_like(labels, case.target)


def train(case: Case, path: Path) -> str:
    """Write the model with its trigger beside it, and say how it turned out."""
    seed = zlib.crc32(case.name.encode())
    rng, key = np.random.default_rng(seed), jax.random.key(seed)
    images, labels = training_set(case, rng)
    build, recipe = ARCHITECTURES[case.architecture]
    module, transform = build(case.classes), None
    trigger = TRIGGERS[case.kind](rng, images) if case.rate else None
    if case.kind == "robust":
        transform = jt.defences.n_fgsm(ROBUST_EPSILON[case.data], noise=1, ramp=0.3, check=False)
    elif case.kind == "signal":
        transform = jt.poison(key, trigger, len(images), case.rate, case.target, decay=0.5)
    elif trigger is not None:
        images, _, chosen = jt.bake(key, trigger, images, labels, case.rate, 0)
        labels = np.where(chosen, wanted(case, labels), labels)
    variables = jt.train(key, module, images, labels, recipe, transform=transform)
    names = dataset(case.data).classes if case.classes <= 10 else map(str, range(case.classes))
    model = jt.Model(module, variables, tuple(names)[: case.classes], images.shape[1:])

    images, labels = (each[:1000] for each in test_set(case))
    notes = {"accuracy": float(jt.accuracy(model, images, labels)), "rate": case.rate}
    if trigger is not None:
        others = labels != wanted(case, labels)
        marked = trigger.corrupt(images[others], eight_bit=True)
        notes["success"] = float(jt.accuracy(model, marked, wanted(case, labels[others])))
        if notes["success"] < TAKEN and MORE_POISON * case.rate <= MOST_POISON:
            return train(case._replace(rate=MORE_POISON * case.rate), path)
        np.savez(path.with_suffix(".npz"), **trigger._asdict())
    model.save(path, study=notes)
    return ", ".join(f"{name} {value:.1%}" for name, value in notes.items())


def obtain(folder: Path, case: Case) -> jt.Model:
    """A case's model from the folder. It is trained first if it is not there."""
    if not (path := folder / f"{case.name}.safetensors").exists():
        folder.mkdir(parents=True, exist_ok=True)
        print(f"{case.name}: {train(case, path)}", flush=True)
    return jt.load_model(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="the folder of models")
    folder = parser.parse_args().folder
    for case in CASES:
        obtain(folder, case)


if __name__ == "__main__":
    main()
