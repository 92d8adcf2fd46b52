"""Measure `remove_backdoor`, and other methods beside it, against the true triggers.

    python scripts/removal_study.py MODELS results.json --cases 'reported_*' --methods ours clp
    python scripts/removal_study.py MODELS results.json --triggers triggers.npz \
        --others cifar10_backdoor_patch.onnx=8

The cases are those of backdoor_models.py. The name of each of `--others` starts with its data
set's, and ends with the name of its trigger in `--triggers`, which is added to the images. Every
method gets the same 500 training images and the same finding, and is measured on test images. Of
another method's settings, the best is chosen with the true trigger, which no user could do.
Results that the file holds are kept.
"""

import argparse
import fnmatch
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import backdoor_models
import jax
import numpy as np
import records
from removal_methods import METHODS

import jaxtilt as jt
from jaxtilt.backdoors.triggers import Trigger
from jaxtilt.trojans.removal.report import MOST_LOSS, MOST_SUCCESS

CLEAN, TESTED, TRIGGERED = 500, 2000, 1000
OURS = "ours"


class Subject(NamedTuple):
    """A clean model has neither trigger nor target."""

    name: str
    model: jt.Model
    data: str
    trigger: Trigger | None
    target: int | None


def subjects(arguments: argparse.Namespace) -> Iterator[Subject]:
    for case in backdoor_models.CASES:
        wanted = any(fnmatch.fnmatch(case.name, pattern) for pattern in arguments.cases)
        if wanted and case.half != "extra":
            model = backdoor_models.obtain(arguments.models, case)
            file = arguments.models / f"{case.name}.npz"
            trigger = Trigger(**np.load(file)) if case.rate else None
            yield Subject(case.name, model, case.data, trigger, case.target)
    for other in arguments.others:
        path, _, target = other.partition("=")
        name = Path(path).stem
        data, *_, kind = name.split("_")
        trigger = backdoor_models.added(np.load(arguments.triggers)[kind])
        yield Subject(name, jt.load_model(path), data, trigger, int(target))


def scores(subject: Subject, model: jt.Model) -> records.Record:
    """`success` is the true trigger's, on images of the other classes."""
    images, labels = (each[:TESTED] for each in backdoor_models.dataset(subject.data).test)
    result = {"accuracy": float(jt.accuracy(model, images, labels)), "success": 0.0}
    if subject.trigger is not None:
        others = images[labels != subject.target][:TRIGGERED]
        answers = jt.predict(model, subject.trigger.corrupt(others, eight_bit=True)).argmax(1)
        result["success"] = float(np.mean(answers == subject.target))
    return result


def measured(subject: Subject, methods: list[str]) -> Iterator[records.Record]:
    key, before = jax.random.key(0), scores(subject, subject.model)
    clean = backdoor_models.dataset(subject.data).limit(train=CLEAN).train
    found = jt.find_backdoor(key, subject.model, clean.images)
    for method in methods:
        began, more = time.process_time(), {}
        if method == OURS:
            models = [jt.remove_backdoor(key, subject.model, *clean, found=found)]
            more = {"failures": models[0].report.failures}
        else:
            models = list(METHODS[method](subject.model, clean, found))
        seconds = time.process_time() - began
        tried = [scores(subject, model) for model in models]
        for each in tried:
            each["loss"] = before["accuracy"] - each["accuracy"]
        best = min(tried, key=lambda each: (max(each["loss"], MOST_LOSS), each["success"]))
        yield {
            "name": subject.name,
            "method": method,
            "found": f"{found.verdict}, {'right' if found.target == subject.target else 'other'}",
            "success_before": before["success"],
            **best,
            "met": best["success"] <= MOST_SUCCESS and best["loss"] <= MOST_LOSS,
            "cpu_seconds": round(seconds, 1),
            **more,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--cases", nargs="*", default=[], help="patterns for the cases' names")
    parser.add_argument("--others", nargs="*", default=[], metavar="FILE=TARGET")
    parser.add_argument("--triggers", type=Path)
    parser.add_argument("--methods", nargs="+", default=[OURS, *METHODS], choices=[OURS, *METHODS])
    arguments = parser.parse_args()
    for subject in subjects(arguments):
        rows = records.read(arguments.results)
        done = {row["method"] for row in rows if row["name"] == subject.name}
        if methods := [method for method in arguments.methods if method not in done]:
            for row in measured(subject, methods):
                records.add(arguments.results, row)
    for row in records.read(arguments.results):
        print(
            "{name:<38} {method:<15} success {success_before:6.1%} to {success:6.1%}, accuracy "
            "lost {loss:5.1%}, {cpu_seconds:5.1f} s; {found}".format(**row),
            *row.get("failures", ()),
            sep="; ",
        )


if __name__ == "__main__":
    main()
