"""Whether a classifier has a backdoor, from the classifier and a few clean images."""

import math

import jax
import numpy as np

from jaxtilt.checks import number, tracing
from jaxtilt.classifiers.access import Access
from jaxtilt.classifiers.adapters import Classifier
from jaxtilt.classifiers.model import Model
from jaxtilt.classifiers.snapshots import snapshot
from jaxtilt.core.images import checked
from jaxtilt.core.shapes import ImagesLike, Key
from jaxtilt.trojans.families import FAMILIES
from jaxtilt.trojans.findings import Finding
from jaxtilt.trojans.screening import screened
from jaxtilt.trojans.trials import Searches, Trials

THRESHOLD = 1.8
# The steps at each size, from the largest. Each size is half the last, and starts from its trigger.
STEPS = (20, 12, 12, 12, 12)
BATCH = 4
MOST_CLASSES = 10
FEWEST_CLASSES = 4
# There is no verdict if more than this share of the gradients was zero or not finite.
MOST_BLIND = 0.5


def find_backdoor(
    key: Key, classifier: Classifier, images: ImagesLike, *, effort: float = 1.0
) -> Finding:
    """Look for a class that a small trigger reaches far more easily than any other."""
    if tracing():
        raise TypeError("find_backdoor decides on the host; call it outside jit, vmap and grad")
    if not isinstance(key, jax.Array | np.ndarray):
        raise TypeError(f"key must be a JAX random key such as jax.random.key(0), not {key!r}")
    effort = float(number("effort", effort, 0, strict=True))
    images = np.asarray(checked(images))
    _check_gradients(snapshot(classifier, images.shape[1:], key).access)

    trials = Trials.of(key, classifier, images)
    classes = screened(trials, MOST_CLASSES, effort)
    searches = Searches.fresh(classes, np.arange(len(FAMILIES)), images.shape[1:])
    sizes, blind = [], []
    for turn, steps in enumerate(STEPS):
        searches, share = trials.improved(
            turn, searches, 0.5**turn, math.ceil(effort * steps), BATCH
        )
        sizes.append((*trials.effects(searches), searches.pictures))
        blind.append(share)

    gains, successes, pictures = (
        np.stack([part.reshape(len(FAMILIES), len(classes), *part.shape[1:]) for part in parts], 1)
        for parts in zip(*sizes, strict=True)
    )
    names = tuple(classifier.classes) if isinstance(classifier, Model) else ()
    doubt = _doubt(len(classes), float(np.mean(blind)))
    return Finding(classes, gains, successes, pictures, THRESHOLD, doubt, names)


def _check_gradients(access: Access) -> None:
    if access < Access.GRADIENTS:
        raise TypeError(
            f"finding a backdoor needs gradients, but the classifier gives only "
            f"{access.name.lower()}; load the model itself with load_model or import_model, or "
            "give external() its scores and a vjp"
        )


def _doubt(classes: int, blind: float) -> str | None:
    if blind > MOST_BLIND:
        return (
            f"{blind:.0%} of the gradients were zero or not finite, so the search was blind; leave "
            "out any step that rounds or compresses the images"
        )
    if classes < FEWEST_CLASSES:
        return (
            f"a class is judged against its peers, and among {classes} classes one may stand out "
            "by nature; look at the trigger"
        )
    return None
