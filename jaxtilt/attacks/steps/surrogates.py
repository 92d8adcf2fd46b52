"""What attacks for transfer need of a surrogate: gradients of transformed copies, and a scale."""

from collections.abc import Callable
from dataclasses import replace

import jax.numpy as jnp

from jaxtilt.attacks.protocol import Probe, Problem
from jaxtilt.core.shapes import Image, Logits, Scalar

# A class whose logit trails by this much is masked, as with -1e9 or minus infinity.
MASKED_GAP = 1e8


def probe_through(
    problem: Problem,
    transform: Callable[[Image], Image],
    function: Callable[[Logits], Scalar],
    image: Image,
    width: Scalar | None = None,
) -> Probe:
    """`problem.probe` of the model behind `transform`. The gradient is with respect to `image`."""

    def model(image: Image) -> Logits:
        assert problem.direct is not None
        return problem.direct(transform(image), width)

    return replace(problem, model=model).probe(function, image)


def area(image: Image) -> tuple[int, int]:
    """The numbers of rows and columns."""
    if image.ndim < 2:
        raise ValueError(
            f"this attack moves pixels about, so images need rows and columns, not the shape "
            f"{image.shape}; use adaptive_warp() or mi_fgsm()"
        )
    return image.shape[0], image.shape[1]


def extent(logits: Logits) -> Scalar:
    """The range of one image's logits, without the classes that are masked; 1 if they are equal."""
    gaps = logits.max() - logits
    widest = jnp.max(jnp.where(gaps < MASKED_GAP, gaps, 0))
    return jnp.where(widest > 0, widest, 1)
