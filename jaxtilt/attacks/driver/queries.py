"""Counting the images that the real model is sent, and keeping each example under its cap."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Int

from jaxtilt.checks import static_integer
from jaxtilt.classifiers.external import images_sent

MOST_QUERIES = 10**8
# The checks of a model are left out if they would take more than this share of a cap.
CHECKS_SHARE = 0.1

Counts = Int[np.ndarray, " batch"]


@dataclass
class Ledger:
    """The queries `spent` on each image. Those of checks that serve all images are shared out.

    Attributes:
        cap: the most for one image, or None.
    """

    spent: Counts
    cap: int | None
    _sent_before: int = field(default_factory=images_sent)

    @staticmethod
    def open(count: int, cap: int | None, fewest: int = 1) -> "Ledger":
        """A ledger for `count` images, from now on."""
        if cap is not None and static_integer("queries", cap, fewest) > MOST_QUERIES:
            raise ValueError(f"queries must be at most {MOST_QUERIES:,}, not {cap:,}")
        return Ledger(np.zeros(count, np.int64), None if cap is None else int(cap))

    @property
    def left(self) -> Counts | None:
        """What each image may still spend."""
        return None if self.cap is None else self.cap - self.spent

    def affords(self, checks: int) -> bool:
        """Whether so many images may go to checks."""
        return self.cap is None or checks <= CHECKS_SHARE * self.cap * len(self.spent)

    def share(self, count: int) -> None:
        """Charge `count` queries to all images alike."""
        if len(self.spent):
            each, rest = divmod(count, len(self.spent))
            self.spent += each + (np.arange(len(self.spent)) < rest)

    def settle(self) -> None:
        """Share out whatever `external` functions were sent beyond what has been charged."""
        self.share(max(images_sent() - self._sent_before - int(self.spent.sum()), 0))

    def closed(self) -> Counts:
        """`Outcome.queries`. Without a cap, gradient tests and padding may still be owed."""
        if self.cap is None:
            self.settle()
        return np.minimum(self.spent, np.iinfo(np.int32).max).astype(np.int32)
