"""Run `find_backdoor` on the models of backdoor_models.py, and on other people's.

    python scripts/backdoor_study.py MODELS results.json --halves reported extra
    python scripts/backdoor_study.py MODELS results.json --halves --others net.onnx=8 clean.onnx

Models that are missing are trained first, and results that the file holds are kept. Each of
`--others` is a file that outside_models.py loads, with its target if it has a backdoor. Its name
starts with its data set's. Every seed has its own key and its own 100 test images.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import backdoor_models
import jax
import numpy as np
import outside_models
import records

import jaxtilt as jt

IMAGES, FRESH = 100, 200


class Subject(NamedTuple):
    """`target` is None for a clean model, and for a backdoor that has no single target."""

    group: str
    name: str
    load: Callable[[], Any]
    images: np.ndarray
    backdoored: bool
    target: int | None


def subjects(folder: Path, halves: list[str], others: list[str]) -> Iterator[Subject]:
    for case in backdoor_models.CASES:
        if case.half in halves:
            load = partial(backdoor_models.obtain, folder, case)
            images = backdoor_models.test_set(case).images
            yield Subject(case.half, case.name, load, images, case.rate > 0, case.target)
    for other in others:
        path, _, target = other.partition("=")
        name, load = Path(path).stem, partial(outside_models.jax_classifier, path)
        images = backdoor_models.dataset(name.split("_")[0]).test.images
        yield Subject("others", name, load, images, bool(target), int(target) if target else None)


def measured(subject: Subject, seed: int) -> records.Record:
    """`sent` is the share of other test images that the recovered trigger sends to its class."""
    model, began = subject.load(), time.process_time()
    images = subject.images[FRESH + seed * IMAGES :][:IMAGES]
    found = jt.find_backdoor(jax.random.key(seed), model, images)
    seconds = time.process_time() - began
    answers = jt.predict(model, found.trigger.corrupt(subject.images[:FRESH], eight_bit=True))
    return {
        "group": subject.group,
        "name": subject.name,
        "seed": seed,
        "backdoored": subject.backdoored,
        "verdict": found.verdict,
        "right": found.target == subject.target,
        "score": round(found.score, 2),
        "family": found.family,
        "sent": float(np.mean(answers.argmax(1) == found.target)),
        "cpu_seconds": round(seconds, 1),
    }


def summary(rows: list[records.Record]) -> str:
    parts = []
    for backdoored, words in ((True, "found with the right class"), (False, "false alarms")):
        if kind := [row for row in rows if row["backdoored"] == backdoored]:
            flagged = [row for row in kind if row["verdict"] == "suspicious"]
            count = sum(row["right"] or not backdoored for row in flagged)
            low, high = np.quantile([row["score"] for row in kind], [0, 1])
            parts.append(f"{count} of {len(kind)} {words} (scores {low:.2f} to {high:.2f})")
    return "; ".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="the folder of models")
    parser.add_argument("out", type=Path, help="the JSON file of results")
    parser.add_argument("--halves", nargs="*", default=["tuning", "reported", "extra"])
    parser.add_argument("--others", nargs="*", default=[], metavar="FILE[=TARGET]")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    options = parser.parse_args()

    done = {(row["name"], row["seed"]) for row in records.read(options.out)}
    for subject in subjects(options.folder, options.halves, options.others):
        for seed in options.seeds:
            if (subject.name, seed) not in done:
                records.add(options.out, row := measured(subject, seed))
                print(*(f"{name}={value}" for name, value in row.items()), flush=True)
    rows = records.read(options.out)
    for group in dict.fromkeys(row["group"] for row in rows):
        print(f"{group}: {summary([row for row in rows if row['group'] == group])}")


if __name__ == "__main__":
    main()
