"""The time and memory of each public function, on inputs of several sizes.

    python scripts/benchmark_functions.py [--functions evaluate] [--inputs 224]

Both options are patterns. The images are generated and the model is an untrained Flax convnet, so
nothing in jaxtilt was tuned to them. Every cell is measured in a process of its own, and reads:
first call / warm call, in seconds (the growth of the process's peak memory, in MB).
"""

import argparse
import multiprocessing
import re
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.ndimage
from flax import linen as nn

import jaxtilt as jt
from jaxtilt import attacks, backdoor_defences, defences, masking, stego, transforms

EPSILON = 2 / 255
PATCH = 8


class Size(NamedTuple):
    images: int
    side: int = 32
    classes: int = 10


SIZES = {
    "1 image": Size(1),
    "1,000": Size(1000),
    "10,000": Size(10_000),
    "73,257": Size(73_257),
    "1,000 classes": Size(1000, classes=1000),
    "224×224": Size(100, side=224),
}


class Net(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.relu(nn.Conv(16, (4, 4), 4, "VALID")(4 * x - 2))
        x = nn.max_pool(nn.relu(nn.Conv(24, (3, 3))(x)), (2, 2), (2, 2))
        x = nn.relu(nn.Dense(64)(x.reshape(len(x), -1)))
        return 10 * nn.Dense(self.classes)(x)


class Input(NamedTuple):
    """Images with the model's own answers as labels. A large image's `basis` is of its patches."""

    key: Any
    images: Any
    labels: Any
    model: Net
    variables: Any
    basis: jt.Basis
    hidden_basis: jt.Basis
    backdoor: jt.Backdoor

    @property
    def classifier(self) -> Any:
        return jt.as_classifier(self.model, self.variables)

    @property
    def data(self) -> tuple[Any, Any]:
        return self.images, self.labels

    @property
    def layer(self) -> tuple[Any, ...]:
        return self.variables, "Dense_1", self.hidden_basis

    @property
    def features(self) -> tuple[Any, Any]:
        return jt.layer_inputs(self.model, self.variables, "Dense_1", self.images), self.labels


def prepare(size: Size) -> Input:
    random, model = np.random.default_rng(0), Net(size.classes)
    count = max(size.images, 4000 if size.side == 32 else 100)
    noise = random.standard_normal((min(count, 4000), size.side, size.side, 3), np.float32)
    smooth = scipy.ndimage.gaussian_filter(noise, (0, 2, 2, 0.5))
    pixels = np.asarray(jt.to_uint8((0.5 + smooth + 0.01 * noise).clip(0, 1)))
    images = np.resize(pixels, (count, *pixels.shape[1:]))
    variables = model.init(jax.random.key(0), noise[:1])
    labels = jt.predict(jt.as_classifier(model, variables), images).argmax(1)
    basis = jt.fit_pca(images[:4000] if size.side == 32 else jt.image_patches(images, PATCH, PATCH))
    hidden = jt.fit_pca(jt.layer_inputs(model, variables, "Dense_1", images[:4000]))
    direction = noise[0] / np.linalg.norm(noise[0])
    backdoor = jt.Backdoor(direction, np.float32(0.3), np.float32(0))
    data = images[: size.images], labels[: size.images]
    return Input(None, *data, model, *jax.device_get((variables, basis, hidden, backdoor)))


def attack(method: attacks.Attack, x: Input) -> Any:
    return jt.attack(x.key, method, x.classifier, x.images, jt.untargeted(x.labels))


def evaluate(norm: str, epsilon: float | None, x: Input) -> Any:
    return jt.evaluate(x.key, x.classifier, *x.data, norm, epsilon)


def train(x: Input, transform: Any = None) -> Any:
    recipe = jt.Recipe(epochs=1, flip=True, shift=2)
    return jt.train(x.key, x.model, *x.data, recipe, transform=transform)


def counter(x: Input) -> Any:
    rounded = jt.classifier.preprocessed(x.classifier, masking.bpda(transforms.reduce_bits))
    return jt.attack(x.key, attacks.pgd(8 * EPSILON), rounded, x.images, jt.untargeted(x.labels))


Function = Callable[[Input], Any]
# The cheap ones, which make a pass or two over the images.
PASSES: dict[str, Function] = {
    "predict": lambda x: jt.predict(x.classifier, x.images),
    "accuracy": lambda x: jt.accuracy(x.classifier, *x.data),
    "calibrate": lambda x: jt.calibrate(x.classifier, x.images),
    "to_uint8": lambda x: jt.to_uint8(x.images),
    "norms.distance": lambda x: jt.norms.distance(x.images, x.images[::-1]),
    "fit_pca": lambda x: jt.fit_pca(x.images),
    "layer_inputs": lambda x: jt.layer_inputs(x.model, x.variables, "Conv_1", x.images),
    "image_patches": lambda x: jt.image_patches(x.images, PATCH, PATCH),
    "tilt": lambda x: jt.tilt(*x.layer, d=4),
    "audit": lambda x: jt.audit(*x.layer),
    "repair": lambda x: jt.repair(jt.tilt(*x.layer, d=4), *x.layer[1:]),
    "audit_model": lambda x: jt.audit_model(x.classifier, x.images, x.basis),
    "filtered": lambda x: jt.predict(
        jt.filtered(x.classifier, x.basis, np.arange(len(x.basis.mean)) > len(x.basis.mean) - 65),
        x.images,
    ),
    "mirror_image": lambda x: jt.mirror_image(x.backdoor.direction, 0.0, x.images),
    "make_backdoor": lambda x: jt.make_backdoor(x.basis, x.images[0], x.images),
    "Backdoor.corrupt": lambda x: x.backdoor.corrupt(x.images, eight_bit=True),
    "threshold_classifier": lambda x: jt.predict(
        jt.threshold_classifier(x.classifier, x.backdoor), x.images
    ),
    "bake": lambda x: jt.bake(x.key, x.backdoor, *x.data, 0.6, 0),
    "train": train,
    "train, poison": lambda x: train(x, jt.poison(x.key, x.backdoor, len(x.images), 0.6, 0)),
    "train, distillation": lambda x: train(x, defences.distillation(x.classifier, 10.0)),
    "stego.decode": lambda x: stego.decode(x.basis, x.images),
    "reduce_bits": lambda x: transforms.reduce_bits(x.images),
    "jpeg": lambda x: transforms.jpeg(x.images),
    "gaussian_noise": lambda x: transforms.gaussian_noise(x.key, x.images),
    "resize_and_pad": lambda x: transforms.resize_and_pad(x.key, x.images),
    "energy_scan": lambda x: backdoor_defences.energy_scan(x.basis, x.images),
    "signal_scan": lambda x: backdoor_defences.signal_scan(x.basis, *x.data),
    "spectral_signatures": lambda x: backdoor_defences.spectral_signatures(*x.features),
    "activation_clustering": lambda x: backdoor_defences.activation_clustering(*x.features),
    "fgsm": partial(attack, attacks.fgsm(EPSILON)),
}
# Those that take many passes for each image, and are spared the largest set.
SEARCHES: dict[str, Function] = {
    "stego.encode": lambda x: stego.encode(x.basis, x.images, x.images[::-1], d=256),
    "strip": lambda x: backdoor_defences.strip(x.key, x.classifier, x.images, x.images[:100]),
    "fine_prune": lambda x: backdoor_defences.fine_prune(
        x.key, x.model, x.variables, "Dense_1", *x.data, jt.Recipe(epochs=1)
    ),
    "strongest_tilt": lambda x: jt.strongest_tilt(x.model, *x.layer, x.images, d=[4], loss=0.1),
    "train, PGD-7": lambda x: train(x, defences.adversarial_training(attacks.pgd(0.03, steps=7))),
    "sensitivity": lambda x: defences.sensitivity(x.classifier, x.images),
    "pgd_losses": lambda x: defences.pgd_losses(
        x.key, x.classifier, *x.data, epsilon=EPSILON, steps=[1, 10]
    ),
    "perturb, PGD": lambda x: jt.perturb(
        x.key, attacks.pgd(EPSILON), x.classifier, x.images, jt.untargeted(x.labels)
    ),
    "pgd": partial(attack, attacks.pgd(EPSILON)),
    "pgd, bpda": counter,
    "apgd, 10 steps": partial(attack, attacks.apgd(EPSILON, steps=10)),
    "square, 20 steps": partial(attack, attacks.square(EPSILON, steps=20)),
    "confidence_ascent": partial(attack, attacks.confidence_ascent()),
    "deepfool": partial(attack, attacks.deepfool()),
    "jsma, 10 steps": partial(attack, attacks.jsma(steps=10)),
    "ddn, 10 steps": partial(attack, attacks.ddn(steps=10)),
    "fmn, 10 steps": partial(attack, attacks.fmn(steps=10)),
    "sigma_zero, 10 steps": partial(attack, attacks.sigma_zero(steps=10)),
    "carlini_wagner, 10 steps": partial(attack, attacks.carlini_wagner(steps=10)),
    "evaluate, L2": partial(evaluate, "l2", None),
    "evaluate, L∞": partial(evaluate, "linf", None),
    "evaluate, L0": partial(evaluate, "l0", None),
    "evaluate, with ε": partial(evaluate, "linf", 4 * EPSILON),
    "diagnose": lambda x: jt.diagnose(
        x.key, x.classifier, *x.data, epsilon=4 * EPSILON, steps=10, queries=20
    ),
}
FUNCTIONS = PASSES | SEARCHES
# Forked processes find the input here, which spares them a copy of it.
current: list[Input] = []


def measure(name: str, patience: float) -> str:
    arrays = dict(zip(Input._fields[4:], jax.device_put(current[-1][4:]), strict=True))
    given = current[-1]._replace(key=jax.random.key(0), **arrays)
    before, times = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, []
    while len(times) < 4 and sum(times[:1]) <= patience and sum(times[1:]) < 0.3:
        began = time.perf_counter()
        try:
            jax.block_until_ready(FUNCTIONS[name](given))
        except ValueError:
            return "refused"
        times.append(time.perf_counter() - began)
    grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    warm = f" / {float(f'{min(times[1:]):.2g}'):g}" if times[1:] else ""
    return f"{times[0]:.1f}{warm} ({grown:,.0f})"


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """This process imports JAX but never starts it, so it is safe to fork."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--functions", default="")
    parser.add_argument("--inputs", default="")
    parser.add_argument("--patience", type=float, default=4, help="time longer calls only once")
    options = parser.parse_args()
    # Import everything now, so that no first call pays for it.
    for name in jt.__all__:
        getattr(jt, name)
    inputs = {n: apart(prepare, size) for n, size in SIZES.items() if re.search(options.inputs, n)}
    print("| Function |", " | ".join(inputs), "|\n" + "|---" * (len(inputs) + 1) + "|")
    for name in filter(re.compile(options.functions).search, FUNCTIONS):
        cells = []
        for given in inputs.values():
            current[:] = [given]
            spared = name in SEARCHES and len(given.images) > 10_000
            cells.append("" if spared else apart(measure, name, options.patience))
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
