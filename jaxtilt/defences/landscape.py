"""The loss that PGD reaches: as its steps go on, and from many random starts.

These are the two views with which Madry et al. (2018) argue that PGD solves the inner problem.
"""

from collections.abc import Sequence

import jax
import numpy as np

from jaxtilt.attacks import pgd
from jaxtilt.attacks.driver import attack
from jaxtilt.checks import static_integer
from jaxtilt.classifier import Classifier
from jaxtilt.goals import as_labels, max_loss
from jaxtilt.images import Array, checked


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
    copies = np.repeat(np.asarray(checked(images)), restarts, 0)
    goal = max_loss(np.repeat(as_labels(labels), restarts))
    step_size = epsilon / 30 if step_size is None else step_size
    methods = [pgd(epsilon, norm, steps=count, step_size=step_size) for count in steps]
    losses = [goal.loss(attack(key, method, classifier, copies, goal).logits) for method in methods]
    return np.reshape(losses, (len(steps), len(images), restarts))
