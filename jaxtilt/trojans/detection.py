"""Whether a classifier has a backdoor, from the classifier and a few clean images."""

import math

import numpy as np

from jaxtilt.attacks.driver.entry import traced_setting
from jaxtilt.attacks.goals import max_loss
from jaxtilt.checks import number, tracing
from jaxtilt.classifiers.access import Access
from jaxtilt.classifiers.adapters import Classifier
from jaxtilt.classifiers.model import Model
from jaxtilt.core.images import checked
from jaxtilt.core.shapes import ImagesLike, Key
from jaxtilt.trojans.families import FAMILIES
from jaxtilt.trojans.findings import Finding
from jaxtilt.trojans.screening import screened
from jaxtilt.trojans.trials import Searches, Trials

# Among ten classes, the score above which a model is suspicious.
THRESHOLD = 2.3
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
    """Look for a class that a small trigger favours far more than it can favour any other.

    For each class, the trigger that most raises its margin is fitted to 60% of the images, and is
    tried on the rest. That is done at five sizes in each of four families: sparse (patches and
    scattered pixels), faint (blends and whole-image patterns), smooth, and within the images'
    low-variance directions. A class's score is the product of two ratios to the best other class:
    how much more a trigger of the same size gains, and how much smaller a trigger suffices. So it
    does not depend on the scale of the logits. It is 0 unless some trigger sends 80% of the
    held-out images to the class.

    Of more than ten classes, ten are searched after a brief screening of all. With two or three,
    the verdict is "cannot tell". A pass is no proof: a backdoor that warps images, or that sends
    them to several classes, may leave no class standing out.

    Args:
        key: a JAX random key.
        classifier: any classifier with gradients.
        images: about 100 clean images of several classes, and at least 30. They need no labels.
        effort: multiplies the number of steps. At 1 the search takes 11,000 gradients and 8,000
            further passes. Screening takes 4,000 gradients for each quartering of the classes.

    Returns:
        A `Finding`, with `suspicious`, `target`, `score`, `trigger` and each class's evidence.

    References:
        Wang et al., "Neural Cleanse: Identifying and Mitigating Backdoor Attacks in Neural
        Networks" (2019). Wang et al., "MM-BD: Post-Training Detection of Backdoor Attacks with
        Arbitrary Backdoor Pattern Types Using a Maximum Margin Statistic" (2024).
    """
    if tracing():
        raise TypeError("find_backdoor decides on the host; call it outside jit, vmap and grad")
    effort = float(number("effort", effort, 0, strict=True))
    images = np.asarray(checked(images))
    setting = traced_setting(key, classifier, images, max_loss(np.zeros(len(images), int)), None)
    _check_gradients(setting.classifier.access)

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
    return Finding(classes, gains, successes, pictures, threshold(len(classes)), doubt, names)


def threshold(classes: int) -> float:
    """Among fewer classes the best stands further out by chance, so it must stand out more.

    This is near the 99th percentile of the score over random subsets of clean models' classes.

    >>> [round(threshold(classes), 1) for classes in (4, 6, 10)]
    [4.2, 3.1, 2.3]
    """
    return float(THRESHOLD ** math.sqrt((MOST_CLASSES - 1) / (classes - 1)))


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
