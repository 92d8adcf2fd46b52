"""What an attack returns."""

from enum import IntEnum
from typing import TYPE_CHECKING

import jax
import numpy as np
from flax import struct
from jaxtyping import Bool, Float, Int

from jaxtilt.core.shapes import (
    AnyArray,
)

if TYPE_CHECKING:
    import pandas as pd


class Status(IntEnum):
    """How an example ended. Only the first two are successes."""

    SUCCESS = 0
    ALREADY_MET = 1
    OUT_OF_STEPS = 2
    GAVE_UP = 3
    ZERO_GRADIENT = 4
    NON_FINITE = 5
    NOT_CONFIRMED = 6
    SKIPPED = 7
    INVALID_INPUT = 8
    MIXES_BATCH = 9
    RETURNS_PROBABILITIES = 10
    INVALID_LOGITS = 11


# An example that starts in one of these is left as it is, and is never a success.
NOT_ATTACKED = (
    Status.SKIPPED,
    Status.INVALID_INPUT,
    Status.MIXES_BATCH,
    Status.RETURNS_PROBABILITIES,
    Status.INVALID_LOGITS,
)


@struct.dataclass
class Outcome:
    """One entry per image.

    Attributes:
        images: float32; the best point found or, on failure, the last one.
        success: whether the judge found the goal met when it classified `images` afresh.
        distance: from the clean image, in the attack's norm; infinite on failure.
        steps: the steps taken, each with one forward pass.
        gradients: the backward passes spent.
        status: a `Status` code, which says why an example failed.
        logits: the judge's logits for `images`; the mean over draws if it is randomised.
        surplus: by how many logit units those exceed the goal; negative while they fall short.
        blind: how many of the backward passes gave a gradient that was zero or not finite.
        queries: how many images the model, or its judge, was sent for this one. For a model
            outside JAX that is all of them, with a share of the checks that serve every image.
            For one in JAX it is those of the attacks alone.
        notes: what `evaluate` did about gradients that it could not use, in sentences.
    """

    images: Float[AnyArray, " batch *image"]
    success: Bool[AnyArray, " batch"]
    distance: Float[AnyArray, " batch"]
    steps: Int[AnyArray, " batch"]
    gradients: Int[AnyArray, " batch"]
    status: Int[AnyArray, " batch"]
    logits: Float[AnyArray, "batch classes"]
    surplus: Float[AnyArray, " batch"]
    blind: Int[AnyArray, " batch"]
    queries: Int[AnyArray, " batch"]
    notes: tuple[str, ...] = struct.field(pytree_node=False, default=())

    @staticmethod
    def skipped(images: np.ndarray, classes: int) -> "Outcome":
        """The outcome of attacking none of these images, in new NumPy arrays."""
        count, scale = len(images), np.float32(255 if images.dtype == np.uint8 else 1)
        return Outcome(
            images=np.divide(images, scale, dtype=np.float32, order="C"),
            success=np.zeros(count, bool),
            distance=np.full(count, np.inf, np.float32),
            steps=np.zeros(count, np.int32),
            gradients=np.zeros(count, np.int32),
            status=np.full(count, Status.SKIPPED, np.int32),
            logits=np.full((count, classes), np.nan, np.float32),
            surplus=np.full(count, np.nan, np.float32),
            blind=np.zeros(count, np.int32),
            queries=np.zeros(count, np.int32),
        )

    def take(self, rows: np.ndarray | slice) -> "Outcome":
        """The outcome of some of the images, chosen by indices, a mask or a slice."""
        return jax.tree.map(lambda field: field[rows], self)

    def put(self, rows: np.ndarray | slice, part: "Outcome") -> None:
        """Overwrite some of the images' entries, in an outcome of NumPy arrays."""
        for whole, piece in zip(jax.tree.leaves(self), jax.tree.leaves(part), strict=True):
            whole[rows] = piece

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each image, with its status by name and its `prediction`, or -1 for none."""
        from jaxtilt.attacks.display import columns
        from jaxtilt.report.output.notebook import frame

        return frame(columns(self))

    def _repr_html_(self) -> str | None:
        from jaxtilt.attacks.display import as_result
        from jaxtilt.report.output.notebook import html

        return html(as_result(self)) if np.ndim(self.success) == 1 else None
