"""One audit, from its settings to its result."""

from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

from jaxtilt.classifiers.prediction import predict
from jaxtilt.experiments.audit import table, verdict
from jaxtilt.experiments.audit.checks import RECEIVED, Examination
from jaxtilt.experiments.audit.images import audit_data, image_basis
from jaxtilt.experiments.audit.settings import Config
from jaxtilt.experiments.common.effort import Effort
from jaxtilt.experiments.common.trained import reused
from jaxtilt.experiments.figures import audit as figures
from jaxtilt.report import Figure, Result

SHOWN_IMAGES = 8


def run(config: Config) -> Result:
    """Check for tilts, decoders and backdoors, and remedy what is found."""
    dataset = audit_data(config)
    subject = config.subject(dataset)
    effort = Effort.of(subject.classifier, dataset.test.images.shape[1:])
    dataset = effort.limited(dataset, config.data.max_test)
    basis, basis_reused = image_basis(dataset)
    exam = Examination(config.for_effort(effort), subject, dataset, basis)
    exam.carry_out()
    rows = table.rows(exam)
    return Result(
        title=f"Audit of {subject.name}",
        summary=verdict.summary(exam, rows) + config.advice(),
        threat_model="Whoever supplied the model may have made it obey faint patterns or a trigger "
        "that natural images lack, so that it passes its tests all the same. The audit has no "
        f"clean copy of the model, only {len(dataset.train.images)} images of {dataset.name} to "
        f"learn what is natural and {len(dataset.test.images)} to measure on. The distances come "
        "from an attacker who knows the model, and any repair or filter.",
        rows=rows,
        labels=["model"],
        metrics=["gradient_score"],
        percent=["accuracy", "agreement", "trigger_success"],
        glossary=table.GLOSSARY,
        figures=_figures(exam),
        reused=reused([subject.model], basis_reused),
        files=exam.files | _trigger_file(exam),
    )


def _figures(exam: Examination) -> list[Figure]:
    """Those of whatever was found come first."""
    versions, key = exam.versions, jax.random.key(exam.config.seed)
    spectra = figures.spectra(
        {name: version.gradients for name, version in versions.items()},
        versions[RECEIVED].weights,
        exam.dataset.test.images.shape[1:],
    )
    if exam.searched is None or exam.searched.backdoor is None:
        return spectra
    left = None if exam.removal is None else exam.removal.left
    backdoor = [figures.backdoor_evidence(exam.searched.backdoor, left)]
    if (found := exam.backdoor) is None:
        return spectra + backdoor
    if len(clean := exam.others(found.target, SHOWN_IMAGES)):
        marked = np.asarray(found.trigger.corrupt(clean, eight_bit=True))
        shown = {"clean": (RECEIVED, clean)} | {
            f"triggered,\n{name}": (name, marked) for name in versions
        }
        answered = {
            label: (images, predict(versions[name].classifier, images, key).argmax(1))
            for label, (name, images) in shown.items()
        }
        backdoor += figures.triggered(answered, found.names)
    return backdoor + spectra


def _trigger_file(exam: Examination) -> dict[str, Callable[[Path], object]]:
    if exam.backdoor is None:
        return {}
    opacity, added = exam.backdoor.trigger
    return {"trigger.npz": lambda path: np.savez(path, opacity=opacity, added=added)}
