"""The momentum iterative method."""

from jax.tree_util import Partial

from jaxtilt.attacks.protocol import Attack, Distance
from jaxtilt.attacks.steps.momentum import with_momentum
from jaxtilt.core.shapes import Image, Key


def mi_fgsm(
    epsilon: Distance,
    norm: str = "linf",
    *,
    steps: int = 10,
    step_size: Distance | None = None,
    decay: float = 1.0,
) -> Attack:
    """MI-FGSM, for transfer: ``g ← μ g + ∇L(x) / ‖∇L(x)‖₁``, then ``x ← Π(x + α sign g)``.

    It takes all its steps and returns the last point, since an image just past one model's boundary
    seldom fools another. In other norms, their steepest direction takes the place of the sign.

    Dong et al., "Boosting Adversarial Attacks with Momentum" (2018).

    Args:
        epsilon: the ball's radius, in pixel units; or one for each image.
        norm: any but "l0".
        steps: their number.
        step_size: α; by default ε/4, or ε/steps if that is more.
        decay: μ.

    >>> import jax, numpy as np
    >>> from jaxtilt import attack, untargeted
    >>> brightness = lambda x: 10 * (x.mean((1, 2, 3)) - 0.5)
    >>> images = np.full((1, 4, 4, 1), 0.49)
    >>> outcome = attack(jax.random.key(0), mi_fgsm(0.1), brightness, images, untargeted([0]))
    >>> round(float(outcome.distance[0]), 3)
    0.1
    """
    return with_momentum(
        Partial(_unchanged), epsilon, norm, steps=steps, copies=1, step_size=step_size, decay=decay
    )


def _unchanged(key: Key, image: Image) -> Image:
    return image
