"""jaxtilt's attacks beside adv-lib, Foolbox, AutoAttack, torchattacks and ART, for docs/speed.md.

    python scripts/benchmark_attacks.py MODELS out.json --cases smallest --counts 1 100 1000
    python scripts/benchmark_attacks.py MODELS out.json --tables

MODELS holds the files that `benchmark_models.py` lists, and photos/, a folder of 224×224 PNG files.
Without --models, the small held-out ones are run. Results are added to the JSON file as
they come, and what it already holds is not run again, so a benchmark can be run in pieces.
A peer that is not installed is reported as not measured.

Every contender runs in a process of its own, on the same weights and test images. One verdict
serves all: the image is classified again, and must lie in [0, 1] and within ε.
"""

import argparse
import multiprocessing
import os
import re
import resource
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import attack_tables
import jax
import numpy as np
import outside_models
import peers
import records
import samples
from attack_cases import ORDERS, Case, cases
from benchmark_models import SUBJECTS
from PIL import Image

import jaxtilt as jt

# A peer's call that takes longer than this, in seconds, is timed once.
LONG = 5.0
OURS = "jaxtilt"
# The photographs' model is too costly for the usual counts, and the digits' has no file.
HELD_OUT = [
    name
    for name, subject in SUBJECTS.items()
    if subject.held_out and name.startswith(("mnist", "cifar10"))
]


class Job(NamedTuple):
    """One contender on one model, for some numbers of images."""

    model: str
    name: str
    case: Case
    counts: list[int]

    @property
    def library(self) -> str:
        return self.name.split()[0]


class Ours:
    """jaxtilt's attack, from NumPy images to NumPy results."""

    def __init__(self, attack: Callable[..., jt.Outcome], path: Path) -> None:
        self.attack, self.model = attack, outside_models.jax_classifier(path)

    def run(self, images: np.ndarray, labels: np.ndarray, turn: int = 0) -> dict[str, Any]:
        began = time.perf_counter()
        outcome = self.attack(self.model, images, labels)
        seconds = time.perf_counter() - began
        # An attacked image has two more passes than steps: one before them, and the verdict.
        passes = int(outcome.steps.sum()) + 2 * len(images)
        spent = {"passes": passes, "gradients": int(outcome.gradients.sum())}
        classes = jt.predict(self.model, outcome.images).argmax(1)
        return {"images": outcome.images, "classes": classes, "seconds": seconds, **spent}

    def device_memory(self) -> int | None:
        return (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")


def verdict(case: Case, images: np.ndarray, labels: np.ndarray, run: dict[str, Any]) -> list[Any]:
    """Each image's distance, or None where the attack failed."""
    found = run["images"].reshape(len(images), -1).astype(np.float64)
    distances = np.linalg.norm(found - images.reshape(len(images), -1), ORDERS[case.norm], axis=1)
    met = run["classes"] == (labels + 1) % 10 if case.targeted else run["classes"] != labels
    met &= (found.min(1) >= -1e-6) & (found.max(1) <= 1 + 1e-6)
    met &= distances <= (np.inf if case.epsilon is None else case.epsilon * 1.0001)
    return [float(f"{d:.6g}") if ok else None for d, ok in zip(distances, met, strict=True)]


def measure(job: Job, folder: Path, data: Any, parent: Connection) -> None:
    """Make the first calls, wait for the machine, then time the warm ones."""
    peer, path = job.library != OURS, folder / f"{job.model}.npz"
    if peer:
        from peer_contender import PeerContender

        peers.load(job.library)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    contender = PeerContender(job.case.peers[job.name], path) if peer else Ours(job.case.ours, path)
    results = []
    for count in job.counts:
        images, labels = data[0][:count], data[1][:count]
        run = contender.run(images, labels)
        grown = 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
        record = {"model": job.model, "name": job.name, "count": count, "first": run["seconds"]}
        record |= {key: run[key] / count for key in ("passes", "gradients")}
        record |= {"megabytes": (contender.device_memory() or grown) / 1e6}
        results.append(record | {"distances": verdict(job.case, images, labels, run)})
    parent.send("ready")
    shared = parent.recv()
    for record in results:
        # A peer compiles nothing, so a long first call on a quiet machine is as good as warm.
        times, count = [record["first"]], record["count"]
        while not (peer and record["first"] > LONG and not shared) and len(times) < 6:
            times.append(contender.run(data[0][:count], data[1][:count], len(times))["seconds"])
            if sum(times[1:]) > (0.2 if shared else 1):
                break
        record["warm"] = min(times)
    parent.send(results)


def run_together(jobs: list[Job], folder: Path, data: Any, deadline: float) -> Iterator[Any]:
    """The jobs make their first calls side by side, and are then timed one at a time."""
    # The parent has imported JAX but not started it, so it is safe to fork.
    context, workers = multiprocessing.get_context("fork"), []
    for job in jobs:
        ours, theirs = context.Pipe()
        process = context.Process(target=measure, args=(job, folder, data[job.model], theirs))
        process.start()
        theirs.close()
        workers.append((job, process, ours))

    def hear(pipe: Connection, until: float) -> Any:
        try:
            return pipe.recv() if pipe.poll(min(max(until - time.time(), 0), 1e6)) else None
        except EOFError:
            return None

    # A straggler must leave the others some time in which to be timed.
    patience = deadline - (0 if len(jobs) == 1 else 0.25 * min(deadline - time.time(), 1e6))
    ready = [hear(pipe, patience) for _, _, pipe in workers]
    for (_, process, _), heard in zip(workers, ready, strict=True):
        if not heard:
            process.kill()
    for (job, process, pipe), heard in zip(workers, ready, strict=True):
        if heard:
            pipe.send(len(jobs) > 1)
        results = hear(pipe, deadline) if heard else None
        process.kill()
        if results is None:
            print(f"{job.model}: {job.name} failed or ran out of time", flush=True)
        yield from results or []
    for _, process, _ in workers:
        process.join()


def plan(options: argparse.Namespace, done: set[Any]) -> list[Job]:
    """The contenders that the options select and the results lack."""
    jobs = {}
    for model in options.models:
        for title, case in cases(model).items():
            if not re.search(options.cases, f"{case.group}: {title}"):
                continue
            for name in (f"{OURS} {title}", *case.peers):
                counts = sorted({min(count, case.images) for count in options.counts})
                counts = [count for count in counts if (model, name, count) not in done]
                if counts and re.search(options.only, name):
                    jobs.setdefault((model, name), Job(model, name, case, counts))
    # Ours compile for a while and the peers do not, so like goes with like.
    return sorted(jobs.values(), key=lambda job: job.library != OURS)


def test_images(model: str, options: argparse.Namespace) -> tuple[np.ndarray, np.ndarray]:
    name, end = model.split("_")[0], options.skip + max(options.counts)
    if name == "photos":
        images, labels = photographs(options.folder / "photos", end)
    else:
        images, labels = samples.load(name, options.folder).test
    rows = slice(options.skip, end)
    return images[rows] / np.float32(255), labels[rows].astype(np.int64)


def photographs(folder: Path, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The folder's last pictures, labelled by the model."""
    images = np.stack([Image.open(file) for file in sorted(folder.glob("*.png"))[-count:]])
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return images, pool.apply(answers, ("photos_resnet18", images))


def answers(model: str, images: np.ndarray) -> np.ndarray:
    return jt.predict(outside_models.jax_classifier(model), images).argmax(1)


def measured(out: Path) -> set[Any]:
    found = [record for record in records.read(out) if "missing" not in record]
    return {(record["model"], record["name"], record["count"]) for record in found}


def report(out: Path, record: records.Record) -> None:
    records.add(out, record)
    print(attack_tables.line(record), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="the folder of weights")
    parser.add_argument("out", type=Path, help="the JSON file of results")
    parser.add_argument("--models", nargs="+", choices=list(SUBJECTS), default=HELD_OUT)
    parser.add_argument("--cases", default="", help="a pattern for 'table: case'")
    parser.add_argument("--only", default="", help="a pattern for the contenders")
    parser.add_argument("--counts", nargs="+", type=int, default=[1, 100, 1000])
    parser.add_argument("--skip", type=int, default=0, help="start at this test image")
    parser.add_argument("--together", type=int, default=1, help="first calls to make at once")
    parser.add_argument("--seconds", type=float, default=np.inf, help="stop after this long")
    parser.add_argument("--tables", action="store_true", help="only print the results")
    options = parser.parse_args()
    deadline = time.time() + options.seconds
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

    jobs = []
    for job in [] if options.tables else plan(options, measured(options.out)):
        if job.library == OURS or peers.installed(job.library):
            jobs.append(job)
            continue
        for count in job.counts:
            about = {"model": job.model, "name": job.name, "count": count}
            report(options.out, about | {"missing": job.library})
    data = {model: test_images(model, options) for model in {job.model for job in jobs}}
    for first in range(0, len(jobs), options.together):
        if time.time() > deadline:
            break
        group = jobs[first : first + options.together]
        for record in run_together(group, options.folder, data, deadline):
            report(options.out, record)
    if options.tables:
        every_case = {model: cases(model) for model in SUBJECTS}
        print(attack_tables.tables(records.read(options.out), every_case, OURS))
    done = measured(options.out)
    raise SystemExit(any((job.model, job.name, job.counts[0]) not in done for job in jobs))


if __name__ == "__main__":
    main()
