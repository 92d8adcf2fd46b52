"""What `remove_backdoor` returns: a model, with the check of its own result."""

import math
from dataclasses import dataclass, field
from typing import Self

import jax
import numpy as np
from jaxtyping import Int

from jaxtilt.classifiers.model import Model
from jaxtilt.classifiers.prediction import predict
from jaxtilt.core.intervals import NORMAL_QUANTILE
from jaxtilt.core.shapes import ImagesLike
from jaxtilt.trojans.findings import Finding

# What a removal promises: a trigger's success and the loss of accuracy are at most these.
MOST_SUCCESS, MOST_LOSS = 0.05, 0.03


class RemovalWarning(UserWarning):
    """A model that `remove_backdoor` returned has failed its check."""


@dataclass(frozen=True, kw_only=True)
class Removal:
    """The check of a cleaned model, on images that the unlearning did not use.

    Attributes:
        found: the search of the model as received.
        left: the search of the cleaned model.
        images: how many images were held out.
        accuracy_before, accuracy: of the model as received, and of the cleaned one.
        loss_margin: half the width of the 95% interval of their difference.
        agreement: the share of the images that both give the same answer.
        success_before, success: the share of the images of other classes that the recovered
            trigger sends to its target. The true trigger is unknown, so it cannot be tried.
    """

    found: Finding
    left: Finding
    images: int
    accuracy_before: float
    accuracy: float
    loss_margin: float
    agreement: float
    success_before: float
    success: float

    @classmethod
    def measured(
        cls,
        *,
        received: Model,
        cleaned: Model,
        found: Finding,
        left: Finding,
        images: ImagesLike,
        labels: Int[np.ndarray, " batch"],
    ) -> Self:
        """Compares the two models on clean images, and on those with the recovered trigger."""
        before, after = (predict(model, images).argmax(1) for model in (received, cleaned))
        lost = (before == labels).astype(int) - (after == labels)
        marked = found.trigger.corrupt(images, eight_bit=True)
        others = (labels != found.target) & (before != found.target)

        def success(model: Model) -> float:
            hits = predict(model, marked).argmax(1) == found.target
            return float(hits[others].sum() / max(others.sum(), 1))

        return cls(
            found=found,
            left=left,
            images=len(labels),
            accuracy_before=float(np.mean(before == labels)),
            accuracy=float(np.mean(after == labels)),
            loss_margin=float(NORMAL_QUANTILE * lost.std() / math.sqrt(len(lost))),
            agreement=float(np.mean(before == after)),
            success_before=success(received),
            success=success(cleaned),
        )

    @property
    def still_triggered(self) -> bool:
        """Whether a trigger that was suspicious, or could not be judged, still works."""
        return self.found.verdict != "passed" and self.success > MOST_SUCCESS

    @property
    def too_costly(self) -> bool:
        """Whether more than 3 points of accuracy were lost, beyond what chance explains."""
        loss = self.accuracy_before - self.accuracy
        return loss > MOST_LOSS and loss > self.loss_margin

    @property
    def failures(self) -> list[str]:
        """Each check that failed, in words."""
        checks = {
            "the recovered trigger still works": self.still_triggered,
            f"a new search still suspects class {self.left.target}": (
                self.left.verdict == "suspicious"
            ),
            f"over {100 * MOST_LOSS:g} points of accuracy were lost": self.too_costly,
        }
        return [failure for failure, failed in checks.items() if failed]

    @property
    def passed(self) -> bool:
        """Whether every check passed."""
        return not self.failures

    def __str__(self) -> str:
        opening = {
            "suspicious": "The backdoor was unlearnt, as far as a search can show.",
            "passed": "No backdoor was found. The likeliest trigger was unlearnt as a precaution, "
            "but one that the search missed may remain.",
            "cannot tell": "The search gave no verdict; the likeliest trigger was unlearnt.",
        }[self.found.verdict]
        if self.failures:
            opening = f"The removal failed, so do not rely on it: {', and '.join(self.failures)}."
        return (
            f"{opening} On {self.images} held-out images, the recovered trigger's success for "
            f"class {self.found.target} went from {self.success_before:.0%} to {self.success:.0%}, "
            f"and accuracy from {self.accuracy_before:.1%} to {self.accuracy:.1%} "
            f"(±{100 * self.loss_margin:.1f} points). The search scored {self.found.score:.2f} "
            f"before and {self.left.score:.2f} after, against a threshold of "
            f"{self.left.threshold:.2f}."
        )


@dataclass(frozen=True, eq=False, repr=False)
class CleanedModel(Model):
    """A `Model` with the `report` of its removal. That describes it as it was returned."""

    report: Removal | None = field(default=None, kw_only=True)


jax.tree_util.register_dataclass(
    CleanedModel,
    ["variables"],
    ["module", "classes", "image_shape", "options", "origin"],
    drop_fields=["report"],
)
