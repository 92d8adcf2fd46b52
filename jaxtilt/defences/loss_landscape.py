"""The loss that PGD reaches: as its steps go on, and from many random starts.

These are the two views with which Madry et al. (2018) argue that PGD solves the inner problem.
"""

from collections.abc import Sequence

import jax
import numpy as np

from jaxtilt.attacks import pgd
from jaxtilt.attacks.driver.entry import Job, prepare
from jaxtilt.attacks.goals import max_loss
from jaxtilt.checks import static_integer
from jaxtilt.classifiers.adapters import Classifier
from jaxtilt.core.images import Array
from jaxtilt.core.labels import labelled


def pgd_losses(
    key: jax.Array,
    classifier: Classifier,
    images: Array,
    labels: Array,
    *,
    epsilon: float,
    norm: str = "linf",
    steps: Sequence[int] = (100,),
    step_size: float | None = None,
    restarts: int = 1,
) -> np.ndarray:
    """The highest cross-entropy within each number of `steps`: ``(steps, images, restarts)``.

    A restart follows the same path for every entry of `steps`, so the first axis is a loss curve
    and the last a sample of local maxima. `step_size` defaults to ε/30, as in Madry's MNIST runs.
    """
    restarts = static_integer("restarts", restarts, 1)
    images, labels = labelled(images, labels)
    copies, goal = np.repeat(np.asarray(images), restarts, 0), max_loss(np.repeat(labels, restarts))
    step_size = epsilon / 30 if step_size is None else step_size
    setting, _ = prepare(key, classifier, copies, goal)
    scores = np.zeros((len(steps), len(copies), setting.real.classes), np.float32)
    for count, found in zip(steps, scores, strict=True):
        method = pgd(epsilon, norm, steps=count, step_size=step_size)
        for rows, part in Job(setting, method, copies, goal).in_parts():
            found[rows] = part.logits
    losses = jax.vmap(goal.loss)(jax.device_put(scores))
    return np.asarray(losses).reshape(len(steps), len(images), restarts)
