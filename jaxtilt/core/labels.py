"""Class numbers, as users give them."""

import numpy as np
from jaxtyping import Int

from jaxtilt.checks import traced
from jaxtilt.core.images import checked
from jaxtilt.core.shapes import AnyArray, ImagesLike, LabelsLike


def as_labels(labels: AnyArray, name: str = "labels") -> Int[AnyArray, " batch"]:
    """Whole class numbers of shape ``(N,)`` or ``(N, 1)``, as an int32 vector."""
    if not traced(labels):
        labels = np.asarray(labels)
        if labels.dtype.kind not in "biuf":
            raise TypeError(f"{name} must be class numbers, not {labels.dtype}")
        if not np.all(labels % 1 == 0 if labels.dtype.kind == "f" else True) or np.any(labels < 0):
            raise ValueError(f"{name} must be whole numbers from 0 up")
    if labels.ndim not in (1, 2) or labels.shape[1:] not in ((), (1,)):
        advice = "; for one-hot rows, pass their argmax(1)" if labels.ndim == 2 else ""
        raise ValueError(
            f"{name} must hold one class per image, not have shape {labels.shape}{advice}"
        )
    return labels.reshape(-1).astype(np.int32)


def labelled(images: ImagesLike, labels: LabelsLike) -> tuple[AnyArray, Int[AnyArray, " batch"]]:
    """Checked images, and as many labels."""
    images, labels = checked(images), as_labels(labels)
    if len(images) != len(labels):
        raise ValueError(f"there are {len(images)} images but {len(labels)} labels")
    return images, labels


def check_classes(labels: LabelsLike, classes: int, name: str = "labels") -> None:
    """Refuse class numbers that a model with this many does not have."""
    if not traced(labels) and (highest := np.asarray(labels).max(initial=0)) >= classes:
        raise ValueError(f"the {name} go up to {highest}, but the model has {classes} classes")
