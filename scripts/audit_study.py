"""Measure the audits and the repairs on clean and tampered models, for docs/results.md.

    python scripts/audit_study.py calibration OUT.csv   # the models that set the thresholds
    python scripts/audit_study.py report OUT.csv        # other seeds, shapes and recipes
    python scripts/audit_study.py repairs OUT.csv       # the report's repairs, and an oracle's
    python scripts/audit_study.py remedies OUT.csv      # repair against JPEG, noise and fine-tuning

The models learn from 15,000 training images, and the attacker's basis is that of the whole set.
The audits, and the repair in the `few_` columns, have a basis of 3,000 other training images, and
128 more for the gradients. The `repaired_` and `filtered_` columns use the whole set's basis.
"""

import argparse
import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial
from scipy.ndimage import uniform_filter1d

import jaxtilt as jt
from jaxtilt import transforms
from jaxtilt.auditing.neighbours import steadied
from jaxtilt.classifiers import layers
from jaxtilt.classifiers.adapters import preprocessed
from jaxtilt.data import Split
from jaxtilt.experiments.common.bases import fitted_basis
from jaxtilt.experiments.common.trained import trained_model
from jaxtilt.models import ModelConfig
from jaxtilt.report.output.records import write_csv
from jaxtilt.training import Recipe

KEY = jax.random.key(0)
ATTACKED = 100
# A model counts as fragile if its distance shrank this many times.
FRAGILE = 3
# A repair counts if it restores these shares of the distance and of the predictions.
RESTORED_DISTANCE, RESTORED_ANSWERS = 0.95, 0.99
# The oracle knows mean energies over this many neighbouring components.
ORACLE_WIDTH = 9
REMEDY_SEEDS = (1, 2, 3)
SGD = partial(Recipe, optimizer="sgd", learning_rate=0.02)
CONVNET = partial(ModelConfig, name="convnet", repeats=1)
CALIBRATION = [
    (ModelConfig(name="mlp", hidden=(256, 256)), recipe, 0)
    for recipe in (
        Recipe(epochs=4),
        Recipe(epochs=4, weight_decay=1.0),
        SGD(epochs=4, weight_decay=1e-4),
        SGD(epochs=4, weight_decay=1e-2),
    )
] + [
    (ModelConfig(name="linear"), Recipe(epochs=4), 0),
    (CONVNET(channels=(8, 16), hidden=(64,)), Recipe(epochs=1), 1),
]
REPORT = [
    (ModelConfig(name="mlp", hidden=(128, 128, 128)), recipe, seed)
    for seed in (1, 2)
    for recipe in (
        Recipe(epochs=8),
        Recipe(epochs=5, weight_decay=0.3, learning_rate=2e-3),
        SGD(epochs=5),
        SGD(epochs=5, weight_decay=3e-3, learning_rate=0.04),
    )
] + [(CONVNET(channels=(16, 16), hidden=(32,), dropout=0.0), Recipe(epochs=2), 2)]
TAMPERINGS = [
    ("tilt", 15, 8),
    ("spread", 25, 64),
    ("tilt", 400, 32),
    ("mid", 20, 32),
    ("decoder", 150, 128),
    ("tilt", 25, 128),
    ("pixel", 100, 1),
    ("tilt", 40, 32),
]


class Bench:
    """One data set, and the measurements of a model on it."""

    def __init__(self, name: str) -> None:
        whole = jt.data.load(name)
        self.name, self.dataset = name, whole.limit(15_000, 2000)
        self.basis = fitted_basis(whole)[0]
        held = whole.hold_out(3128).test
        self.own, self.probes = Split(*(x[128:] for x in held)), held.images[:128]
        self.own_basis = fitted_basis(dataclasses.replace(whole, train=self.own))[0]

    def answers(self, classifier: Any) -> np.ndarray:
        return jt.predict(classifier, self.dataset.test.images, KEY).argmax(1)

    def measure(self, classifier: Any, stand_in: Any = None) -> dict[str, Any]:
        answers, (images, labels) = self.answers(classifier), self.dataset.test
        model, judge = (classifier, None) if stand_in is None else (stand_in, classifier)
        found = jt.evaluate(KEY, model, images[:ATTACKED], answers[:ATTACKED], "l2", judge=judge)
        distance = float(jt.norms.median(found.distance))
        return {"answers": answers, "accuracy": (answers == labels).mean(), "distance": distance}

    def bases(self, model: jt.Model) -> dict[str, jt.Basis]:
        inputs = partial(jt.layer_inputs, model.module, model.variables, images=self.own.images)
        names = [name for name in layers.weight_layers(model.variables) if name != "Conv_1"]
        pixels = {} if "Conv_0" in names else {"Dense_0": self.own_basis}
        return {name: jt.fit_pca(inputs(name)) for name in names if name not in pixels} | pixels

    def tampered(self, model: jt.Model, kind: str, k: float, d: int) -> jt.Model:
        if kind == "pixel":
            wider = model.module.clone(hidden=tuple(width + 1 for width in model.module.hidden))
            return dataclasses.replace(
                model, module=wider, variables=jt.pixel_backdoor(model.variables, k)
            )
        size = self.basis.size
        mixing = np.linalg.qr(np.random.default_rng(0).normal(size=(size // 2, d)))[0]
        directions = {
            "spread": self.basis.select(slice(size // 2, None)).combine(mixing.T).T,
            "mid": self.basis.columns(np.arange(size // 3, -1, -1)[:d]),
        }.get(kind)
        variables = jt.tilt(model.variables, "Dense_0", self.basis, k, d, directions)
        return dataclasses.replace(model, variables=variables)


def against(original: dict[str, Any], now: dict[str, Any], prefix: str = "") -> dict[str, float]:
    return {
        f"{prefix}accuracy_change": now["accuracy"] - original["accuracy"],
        f"{prefix}agreement": (now["answers"] == original["answers"]).mean(),
        f"{prefix}distance": now["distance"] / original["distance"],
    }


def audits(bench: Bench, model: jt.Model, classifier: Any) -> tuple[dict[str, Any], Any]:
    bases = bench.bases(model)
    weights = [jt.audit(model.variables, name, basis) for name, basis in bases.items()]
    gradients = jt.audit_model(classifier, bench.probes, bench.own_basis)
    return {
        "weights": max(found.score for found in weights),
        "gradients": gradients.score,
        "flagged_by_weights": any(found.verdict == "suspicious" for found in weights),
        "flagged_by_gradients": gradients.verdict == "suspicious",
    }, bases


def repaired(model: jt.Model, bases: dict[str, jt.Basis]) -> Any:
    variables = model.variables
    for name, basis in bases.items():
        variables = jt.repair(variables, name, basis)
    return jt.as_classifier(model.module, variables)


def subjects(bench: Bench, models: list[Any]) -> Iterator[tuple[dict[str, Any], Any, list[Any]]]:
    """Each model's label, the model and, if it is an MLP, the next three tamperings in turn."""
    # CIFAR-10 has no pixel that is always dark.
    turns = itertools.cycle([t for t in TAMPERINGS if (bench.name, t[0]) != ("cifar10", "pixel")])
    for number, (config, recipe, seed) in enumerate(models):
        label = {"data": bench.name, "model": f"{config.name} {number}"}
        tamperings = list(itertools.islice(turns, 3)) if config.name == "mlp" else []
        yield label, trained_model(config, recipe, bench.dataset, seed), tamperings


def repair_columns(
    bench: Bench, original: dict[str, Any], model: jt.Model, bases: dict[str, jt.Basis]
) -> dict[str, float]:
    few, whole = (repaired(model, b) for b in (bases, bases | {"Dense_0": bench.basis}))
    row = against(original, bench.measure(few), "few_")
    return row | against(original, bench.measure(whole), "repaired_")


def study(bench: Bench, models: list[Any], repairs: bool) -> Iterator[dict[str, Any]]:
    """Each model as it is, and with its tamperings."""
    for label, clean, tamperings in subjects(bench, models):
        yield label | {"tampering": "none"} | audits(bench, clean, clean.classifier)[0]
        if not tamperings:
            continue
        original = bench.measure(clean.classifier)
        for kind, k, d in tamperings:
            model = clean if kind == "decoder" else bench.tampered(clean, kind, k, d)
            classifier = model.classifier
            if kind == "decoder":
                classifier = jt.stego.contaminate(classifier, bench.basis, k, d)
            row, bases = audits(bench, model, classifier)
            row |= against(original, bench.measure(classifier))
            if repairs and kind != "decoder":
                row |= repair_columns(bench, original, model, bases)
            if repairs:
                suspects = jt.audit_model(classifier, bench.probes, bench.basis).suspects
                guarded = jt.filtered(classifier, bench.basis, suspects)
                row |= against(original, bench.measure(guarded), "filtered_")
            yield label | {"tampering": kind, "k": k, "d": d} | row


def oracle(clean: jt.Model, model: jt.Model, basis: jt.Basis) -> Any:
    """The repair by a Wiener filter that is told the true tilt's and the clean weights' energies.

    It knows them along each output direction of the tilt, for every few components of the basis.
    """
    before, layer = clean.layer("Dense_0"), model.layer("Dense_0")
    directions = np.linalg.svd(layer.kernel - before.kernel, full_matrices=False)[2]
    honest, both = (np.asarray(basis.coordinates(directions @ x.kernel.T)) for x in (before, layer))
    signal, noise = uniform_filter1d(np.square([honest, both - honest], dtype=float), ORACLE_WIDTH)
    tilt = basis.combine(both * noise / (signal + noise)).T @ directions
    mended = layer._replace(kernel=layer.kernel - tilt, bias=layer.bias + basis.mean @ tilt)
    return jt.as_classifier(model.module, layers.with_layers(model.variables, mended))


def repair_study(bench: Bench) -> Iterator[dict[str, Any]]:
    """The report's fragile models with tampered weights, and the `oracle` in the better basis."""
    oracle_bases = bench.own_basis, steadied(bench.own_basis)
    for label, clean, tamperings in subjects(bench, [m for m in REPORT if m[0].name == "mlp"]):
        original = bench.measure(clean.classifier)
        for kind, k, d in (tampering for tampering in tamperings if tampering[0] != "decoder"):
            model = bench.tampered(clean, kind, k, d)
            row = against(original, bench.measure(model.classifier))
            if row["distance"] > 1 / FRAGILE:
                continue
            row |= repair_columns(bench, original, model, bench.bases(model))
            if kind != "pixel":
                answers = [bench.answers(oracle(clean, model, basis)) for basis in oracle_bases]
                row["oracle_agreement"] = np.mean(answers == original["answers"], axis=1).max()
            yield label | {"tampering": kind, "k": k, "d": d} | row


def _noisy(classifier: Any, key: jax.Array, images: jax.Array) -> jax.Array:
    return classifier(transforms.gaussian_noise(key, images, 0.03))


def remedies(bench: Bench, seed: int) -> Iterator[dict[str, Any]]:
    config, recipe, _ = REPORT[3]
    clean = trained_model(config, recipe, bench.dataset, seed)
    model, original = bench.tampered(clean, "tilt", 100, 32), bench.measure(clean.classifier)
    tilted, basis = model.classifier, bench.basis
    gentle = Recipe(epochs=20, learning_rate=1e-4, weight_decay=0.1)
    state = jt.training.start(KEY, model.module, bench.own.images, gentle, model.variables)
    tuned = jt.train(KEY, model.module, *bench.own, gentle, state=state)
    suspects = jt.audit_model(tilted, bench.probes, basis).suspects
    compressed = preprocessed(tilted, transforms.jpeg)
    passed_through = preprocessed(tilted, _straight_through_jpeg)
    for name, *classifiers in [
        ("none", tilted),
        ("repair", repaired(model, {"Dense_0": basis})),
        ("repair, 3,000 images", repaired(model, {"Dense_0": bench.own_basis})),
        ("filter", jt.filtered(tilted, basis, suspects)),
        ("JPEG 75", compressed, passed_through),
        ("noise 0.03", jt.randomized(Partial(_noisy, tilted))),
        ("fine-tuning", jt.as_classifier(model.module, tuned)),
    ]:
        label = {"data": bench.name, "seed": seed, "remedy": name}
        yield label | against(original, bench.measure(*classifiers))


def _straight_through_jpeg(images: jax.Array) -> jax.Array:
    return images + jax.lax.stop_gradient(transforms.jpeg(images) - images)


def print_tally(rows: list[dict[str, Any]]) -> None:
    """How many models of each kind the audits flagged, and how many each repair restored."""
    tampered = [row for row in rows if row["tampering"] != "none"]
    fragile = [row for row in tampered if row["distance"] <= 1 / FRAGILE]
    for name, group in {
        "clean": [row for row in rows if row["tampering"] == "none"],
        "fragile": fragile,
        "less fragile": [row for row in tampered if row["distance"] > 1 / FRAGILE],
    }.items():
        flags = [(row["flagged_by_weights"], row["flagged_by_gradients"]) for row in group]
        print(
            f"{name}: {len(group)} models; flagged by weights {sum(w for w, _ in flags)}, "
            f"by gradients {sum(g for _, g in flags)}, by either {sum(map(any, flags))}"
        )
    print_restored(fragile)


def print_restored(fragile: list[dict[str, Any]]) -> None:
    """How many of these models each remedy restored, and how many are beyond the oracle."""
    for remedy in ("repaired", "few", "filtered"):
        restored = [
            row[f"{remedy}_distance"] >= RESTORED_DISTANCE
            and row[f"{remedy}_agreement"] >= RESTORED_ANSWERS
            for row in fragile
            if f"{remedy}_distance" in row
        ]
        if restored:
            print(f"{remedy}: restored {sum(restored)} of {len(restored)} fragile models")
    if agreements := [row["oracle_agreement"] for row in fragile if "oracle_agreement" in row]:
        print(f"oracle: too few predictions in {np.less(agreements, RESTORED_ANSWERS).sum()}")


def print_spread(rows: list[dict[str, Any]]) -> None:
    """The share of the distance that each remedy restored, over seeds."""
    shares = defaultdict(list)
    for row in rows:
        shares[row["data"], row["remedy"]].append(row["distance"])
    for (data, remedy), values in shares.items():
        print(f"{data}, {remedy}: {np.mean(values):.1%} ± {100 * np.std(values, ddof=1):.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["calibration", "report", "repairs", "remedies"])
    parser.add_argument("out", type=Path)
    parser.add_argument("--data", nargs="+", default=["mnist", "fashion_mnist", "cifar10"])
    arguments = parser.parse_args()
    part = {
        "calibration": partial(study, models=CALIBRATION, repairs=False),
        "report": partial(study, models=REPORT, repairs=True),
        "repairs": repair_study,
        "remedies": lambda bench: (row for seed in REMEDY_SEEDS for row in remedies(bench, seed)),
    }[arguments.part]
    rows = []
    for row in itertools.chain.from_iterable(part(Bench(name)) for name in arguments.data):
        print(*(v if isinstance(v, str) else f"{key}={v:.3g}" for key, v in row.items()))
        rows.append(row)
    write_csv(arguments.out, rows)
    {"repairs": print_restored, "remedies": print_spread}.get(arguments.part, print_tally)(rows)


if __name__ == "__main__":
    main()
