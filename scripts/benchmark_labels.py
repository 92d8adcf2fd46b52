"""The attacks that see only labels beside Foolbox's HopSkipJump: distance against queries.

    python scripts/benchmark_labels.py MODELS out.json --models cifar10_cnn_a_robust --count 32

MODELS holds the files that `benchmark_models.py` lists. Results are added to the JSON file as they
come, what it already holds is not run again, and all of it is drawn in a PNG file beside it.
Foolbox is left out if it is not installed.

All attack the first test images, with the model's prediction as the label and the next class as
the target. A targeted attack starts from the nearest test image of its target. Foolbox's noise
often finds no first success, so untargeted it too starts from an image of another class, for
free. Its curve is the nearest success among all its queries so far. jaxtilt's attacks run afresh
for each budget, which includes their checks and verdicts. Times are CPU seconds, once compiled.
"""

import argparse
import itertools
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import outside_models
import peers
import records
from benchmark_attacks import test_images
from benchmark_models import SUBJECTS
from jax.tree_util import Partial
from matplotlib.figure import Figure

import jaxtilt as jt
from jaxtilt.evaluation.starts import nearest_of_target
from jaxtilt.norms import as_norm

FOOLBOX = "Foolbox HopSkipJump"
# These rounds take Foolbox about 3,200 queries.
FOOLBOX_ROUNDS = 12
# The test images that starts are chosen from.
POOL = 200
OURS: dict[str, dict[str, Callable[[int], jt.attacks.Attack]]] = {
    "l2": {
        "from_labels": partial(jt.attacks.from_labels, "l2"),
        "hop_skip_jump": partial(jt.attacks.hop_skip_jump, "l2"),
        "cgba": jt.attacks.cgba,
    },
    "linf": {
        "from_labels": partial(jt.attacks.from_labels, "linf"),
        "hop_skip_jump": partial(jt.attacks.hop_skip_jump, "linf"),
        "rays": jt.attacks.rays,
    },
}
NAMES = [FOOLBOX, "from_labels", "hop_skip_jump", "cgba", "rays"]
GOALS = ("untargeted", "targeted")


class Task(NamedTuple):
    """Some images, the class that each must leave or reach, and an image that does so for each."""

    path: Path
    classifier: Any
    images: np.ndarray
    classes: np.ndarray
    starts: np.ndarray
    targeted: bool


def labels_only(classifier: Any, images: jax.Array) -> jax.Array:
    logits = classifier(images)
    return 10 * jax.nn.one_hot(logits.argmax(1), logits.shape[1])


def tasks(model: str, folder: Path, count: int) -> dict[str, Task]:
    path = folder / f"{model}.npz"
    classifier = Partial(labels_only, jt.as_classifier(outside_models.jax_classifier(path)))
    pool, _ = test_images(model, argparse.Namespace(folder=folder, skip=0, counts=[POOL, count]))
    labels = jt.predict(classifier, pool).argmax(1)
    present = np.unique(labels)
    targets = present[(np.searchsorted(present, labels) + 1) % len(present)]
    of_target = nearest_of_target(pool, labels, jt.targeted(targets))[:count]
    squares = np.stack([((pool - image) ** 2).sum((1, 2, 3)) for image in pool[:count]])
    of_other = pool[np.where(labels[:count, None] == labels, np.inf, squares).argmin(1)]
    return {
        "untargeted": Task(path, classifier, pool[:count], labels[:count], of_other, False),
        "targeted": Task(path, classifier, pool[:count], targets[:count], of_target, True),
    }


def ours(make: Callable[[int], jt.attacks.Attack], task: Task, budgets: list[int]) -> Iterator[Any]:
    goal = (jt.targeted if task.targeted else jt.untargeted)(task.classes)

    def run(budget: int) -> jt.Outcome:
        arguments = jax.random.key(0), make(budget), task.classifier, task.images, goal
        return jt.attack(*arguments, start=task.starts if task.targeted else None, queries=budget)

    run(min(budgets))
    for budget in budgets:
        began = time.process_time()
        outcome = run(budget)
        yield point(outcome.queries.max(), outcome.distance, time.process_time() - began)


def foolbox(norm: str, task: Task) -> Iterator[Any]:
    import torch
    from peer_contender import Twin

    library, twin = peers.load("Foolbox"), Twin(task.path, "cpu")
    x, starts = (torch.tensor(a.transpose(0, 3, 1, 2).copy()) for a in (task.images, task.starts))
    classes = torch.tensor(task.classes.astype(np.int64))
    seen, spent_counting = [], 0.0

    def count(_: Any, inputs: Any, logits: Any) -> None:
        nonlocal spent_counting
        began = time.process_time()
        lengths = (inputs[0] - x).flatten(1).norm(p=2 if norm == "l2" else np.inf, dim=1)
        met = (logits.argmax(1) == classes) == task.targeted
        seen.append(np.where(met, lengths, np.inf))
        spent_counting += time.process_time() - began

    twin.register_forward_hook(count)
    criterion = library.TargetedMisclassification if task.targeted else library.Misclassification
    attack = library.attacks.HopSkipJumpAttack(steps=FOOLBOX_ROUNDS, constraint=norm)
    torch.manual_seed(0)
    began = time.process_time()
    attack.run(
        library.PyTorchModel(twin, (0, 1), "cpu"), x, criterion(classes), starting_points=starts
    )
    seconds = time.process_time() - began - spent_counting
    nearest = np.minimum.accumulate(seen)
    for queries in np.geomspace(50, len(seen), 40).round().astype(int):
        yield point(queries, nearest[queries - 1], seconds * queries / len(seen))


def point(queries: Any, distances: np.ndarray, seconds: float) -> dict[str, Any]:
    median, failures = float(np.median(distances)), int(np.isinf(distances).sum())
    return {"queries": int(queries), "median": median, "failures": failures, "seconds": seconds}


def line(record: records.Record) -> str:
    points = record["curve"][-1:] if record["name"] == FOOLBOX else record["curve"]
    form = "{median:.4g} at {queries} ({seconds:.1f} s, {failures} failed)"
    title = "{model} {norm} {goal}, {name}, {count} images: ".format(**record)
    return title + "; ".join(form.format(**each) for each in points)


def draw(results: list[records.Record], file: Path) -> None:
    """A row for each model, and a column for each norm and goal."""
    models = list(dict.fromkeys(record["model"] for record in results))
    columns = list(itertools.product(OURS, GOALS))
    figure = Figure(figsize=(3.4 * len(columns), 0.4 + 2.8 * len(models)), layout="constrained")
    axes, lines = figure.subplots(len(models), len(columns), squeeze=False, sharex=True), {}
    for record in results:
        name, norm, goal = record["name"], record["norm"], record["goal"]
        panel = axes[models.index(record["model"]), columns.index((norm, goal))]
        curve = [[each[key] for each in record["curve"]] for key in ("queries", "median")]
        style = "k--" if name == FOOLBOX else f"C{NAMES.index(name) - 1}o-"
        [lines[name]] = panel.semilogx(*curve, style, markersize=4)
        panel.set_title(f"{record['model']}, {goal}", fontsize="medium")
        panel.set_ylabel(f"median {as_norm(norm).label} distance")
    for panel in axes.flat:
        panel.set_ylim(bottom=0)
    figure.supxlabel("queries for each image", fontsize="medium")
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=len(lines))
    figure.savefig(file, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="the folder of weights")
    parser.add_argument("out", type=Path, help="the JSON file of results")
    parser.add_argument("--models", nargs="+", choices=list(SUBJECTS), required=True)
    parser.add_argument("--count", type=int, default=32, help="the number of images")
    parser.add_argument("--budgets", nargs="+", type=int, default=[100, 400, 1600])
    parser.add_argument("--only", default="", help="a pattern for 'norm goal contender'")
    options = parser.parse_args()

    keys = ("model", "norm", "goal", "name", "count")
    done = {tuple(record[key] for key in keys) for record in records.read(options.out)}
    for model in options.models:
        for goal, task in tasks(model, options.folder, options.count).items():
            for norm, methods in OURS.items():
                curves = {name: ours(make, task, options.budgets) for name, make in methods.items()}
                if peers.installed("Foolbox"):
                    curves[FOOLBOX] = foolbox(norm, task)
                for name, curve in curves.items():
                    case = (model, norm, goal, name, options.count)
                    if case not in done and re.search(options.only, f"{norm} {goal} {name}"):
                        record = dict(zip(keys, case, strict=True)) | {"curve": list(curve)}
                        records.add(options.out, record)
                        print(line(record), flush=True)
    if results := records.read(options.out):
        draw(results, options.out.with_suffix(".png"))


if __name__ == "__main__":
    main()
