"""Whether what jaxtilt finds on the default device holds on the CPU.

    python scripts/check_verdicts.py [--models MODELS] [--small] [--out out.json]

A model's reference is its plain function, compiled for the CPU. That of the PCA and the decoder is
NumPy in float64. It exits with 1 if any check disagrees or fails.
"""

import argparse
import json
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import jax
import numpy as np
import outside_models
import records
import samples
from benchmark_pca import Tail
from jax.tree_util import Partial
from records import Record

import jaxtilt as jt

Split = tuple[np.ndarray, np.ndarray]

# The relative error that adding up a distance in float32 may cause.
ROUNDING = 1e-4
# The search takes another path on each device, so only its median distance is compared.
MOST_DISTANCE_RATIO, COMPARED_IMAGES = 1.05, 64
# On these models the smallest L∞ distance is about this multiple of the L2 one per pixel.
LINF_PER_L2 = 1.5
WIDE_EPSILON = 0.3
MOST_EXCESS = 1.01
MOST_DECODER_ERROR = 0.5 / 255
TILT, DECODER_GAIN = 100.0, 450.0
RECIPE = jt.Recipe(learning_rate=3e-3)


class Subject(NamedTuple):
    """A classifier whose weights are its leaves, and float images to test it on."""

    classifier: Partial
    images: np.ndarray
    labels: np.ndarray


def on_the_cpu(tree: Any) -> Any:
    return jax.device_put(tree, jax.devices("cpu")[0])


@jax.jit
def _call(classifier: Partial, images: jax.Array) -> jax.Array:
    return classifier(images)


def reference_logits(subject: Subject, images: np.ndarray) -> np.ndarray:
    return np.asarray(_call(*on_the_cpu((subject.classifier, images))))


def clean_predictions(subject: Subject) -> Record:
    found = np.asarray(jt.predict(subject.classifier, subject.images))
    expected = reference_logits(subject, subject.images)
    different = int((found.argmax(1) != expected.argmax(1)).sum())
    return {
        "agrees": not different,
        "different": different,
        "accuracy": float((expected.argmax(1) == subject.labels).mean()),
        "logit_error": float(np.abs(found - expected).max()),
    }


def judged_again(
    subject: Subject, outcome: jt.Outcome, order: float, epsilon: float = np.inf
) -> Record:
    """Counts of the images for which the CPU contradicts what `evaluate` said."""
    found, success = np.asarray(outcome.images), np.asarray(outcome.success)
    changes = (found.astype(np.float64) - subject.images).reshape(len(found), -1)
    distances = np.linalg.norm(changes, order, axis=1)
    fooled = reference_logits(subject, found).argmax(1) != subject.labels
    wrong = reference_logits(subject, subject.images).argmax(1) != subject.labels
    inside = ((found >= 0) & (found <= 1)).all((1, 2, 3)) & (distances <= epsilon * (1 + ROUNDING))
    faults = {
        "not_fooled": success & ~fooled,
        "out_of_bounds": success & ~inside,
        "other_distance": success & ~np.isclose(outcome.distance, distances, ROUNDING, 0),
        "missed_clean_error": wrong & (outcome.distance != 0),
    }
    counts = {name: int(rows.sum()) for name, rows in faults.items()}
    return {"agrees": not any(counts.values()), "successes": int(success.sum()), **counts}


def search_on_the_cpu(subject: Subject, distances: np.ndarray) -> Record:
    """The median ratio of the device's smallest distances to those that the CPU finds."""
    cpu, rows = jax.devices("cpu")[0], slice(COMPARED_IMAGES)
    with jax.default_device(cpu):
        arguments = on_the_cpu(subject.classifier), subject.images[rows], subject.labels[rows]
        expected = jt.evaluate(jax.random.key(0), *arguments, "l2", devices=[cpu]).distance
    ratio = float(np.median(distances[rows][expected > 0] / expected[expected > 0]))
    return {"agrees": ratio <= MOST_DISTANCE_RATIO, "distance_ratio": ratio}


def model_checks(name: str, subject: Subject) -> Iterator[Record]:
    about = {"model": name, "images": len(subject.images)}
    yield {"check": "clean predictions", **about, **clean_predictions(subject)}

    smallest = jt.evaluate(jax.random.key(0), *subject, "l2")
    median = float(np.median(smallest.distance[smallest.distance > 0]))
    yield {"check": "smallest L2", **about, **judged_again(subject, smallest, 2), "median": median}

    # An ε near the median distance leaves many verdicts close to the boundary. A CPU is only
    # compared with itself, so it gets one at which the first attack of the cascade is enough.
    accelerated = jax.default_backend() != "cpu"
    epsilon = LINF_PER_L2 * median / subject.images[0].size ** 0.5 if accelerated else WIDE_EPSILON
    bounded = jt.evaluate(jax.random.key(0), *subject, "linf", epsilon)
    verdicts = judged_again(subject, bounded, np.inf, epsilon)
    yield {"check": "within ε", **about, **verdicts, "epsilon": epsilon}

    if accelerated:
        yield {"check": "search", **about, **search_on_the_cpu(subject, smallest.distance)}


def dense_checks(train: Split, test: Split, small: bool) -> Iterator[Record]:
    model = jt.models.MLP(hidden=(32,) if small else (512, 512))
    plain = jt.train(jax.random.key(0), model, *train, RECIPE)
    tilted = jt.tilt(plain, "Dense_0", jt.fit_pca(train[0]), TILT, d=16)
    apply = model.apply
    yield from model_checks("MLP", Subject(Partial(apply, plain), *test))
    yield from model_checks("tilted MLP", Subject(Partial(apply, tilted), *test))


def convolutional_checks(train: Split, test: Split, small: bool) -> Iterator[Record]:
    channels = (4,) if small else (32, 64)
    model = jt.models.ConvNet(channels=channels, hidden=(64,), repeats=1, dropout=0)
    variables = jt.train(jax.random.key(0), model, *train, RECIPE)
    yield from model_checks("ConvNet", Subject(Partial(model.apply, variables), *test))


def outside_checks(path: Path, test: Split) -> Iterator[Record]:
    yield from model_checks(path.stem, Subject(outside_models.jax_classifier(path), *test))


def basis_checks(train: Split, test: Split) -> Iterator[Record]:
    basis = jt.fit_pca(train[0])
    excess = Tail(train[0]).excess(basis.components)
    yield {"check": "PCA tail", "agrees": excess <= MOST_EXCESS, "excess": excess}

    mean, components, variances = (
        np.asarray(part, np.float64) for part in (basis.mean, basis.components, basis.variances)
    )
    d = len(mean) // 3
    hidden = np.asarray(jt.stego.encode(basis, test[0], test[0][::-1], DECODER_GAIN, d))
    rows = hidden.reshape(len(hidden), -1)
    payload = (rows - mean) @ components[:, ::-1][:, :d]
    gains = DECODER_GAIN * np.sqrt(variances[:d] / variances[0])
    expected = (rows + (payload * gains) @ components[:, :d].T).clip(0, 1)
    found = np.asarray(jt.stego.decode(basis, hidden, DECODER_GAIN, d)).reshape(rows.shape)
    error = float(np.abs(found - expected).max())
    yield {"check": "decoder", "agrees": error <= MOST_DECODER_ERROR, "pixel_error": error}


def splits(options: argparse.Namespace) -> tuple[Split, Split]:
    """Colour images, whose flat directions are no single pixels: bytes to train, floats to test."""
    side, training, testing = (8, 1024, 16) if options.small else (32, 10_000, 1000)
    if options.models:
        dataset = samples.load("cifar10", options.models)
        train, (images, labels) = dataset.train, dataset.test
    else:
        images, labels = samples.generated(testing + training, side)
        train = images[testing:], labels[testing:]
    return tuple(train), (images[:testing] / np.float32(255), labels[:testing])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", type=Path, help="add ResNet-20 from here, and use CIFAR-10")
    parser.add_argument("--small", action="store_true", help="tiny models and few images")
    parser.add_argument("--out", type=Path, help="a JSON file to add the results to")
    options = parser.parse_args()
    train, test = splits(options)
    groups: dict[str, Callable[[], Iterator[Record]]] = {
        "dense": partial(dense_checks, train, test, options.small),
        "convolutional": partial(convolutional_checks, train, test, options.small),
        "basis": partial(basis_checks, train, test),
    }
    if options.models:
        groups["outside"] = partial(outside_checks, options.models / "cifar10_resnet20.npz", test)
    writing, agreements = Lock(), []

    def report(record: Record) -> None:
        with writing:
            agreements.append(record["agrees"])
            records.add(options.out, {**record, "device": jax.devices()[0].device_kind})
            print(json.dumps(record, ensure_ascii=False), flush=True)

    def run(name: str) -> None:
        try:
            for record in groups[name]():
                report(record)
        except Exception as error:
            traceback.print_exc()
            report({"check": name, "agrees": False, "error": repr(error)})

    # Nothing here is timed, and most of the time goes into compiling, which threads can share.
    with ThreadPoolExecutor(len(groups)) as pool:
        list(pool.map(run, groups))
    raise SystemExit(not all(agreements))


if __name__ == "__main__":
    main()
