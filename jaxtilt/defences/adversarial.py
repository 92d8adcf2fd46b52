"""Adversarial training, as batch transforms for the training loop.

The inner attack sees the model in evaluation mode: BatchNorm uses its running statistics and
dropout is off. So it attacks the function that will be deployed, an example's perturbation does not
depend on its batch or on the number of devices, and the attack's passes leave the statistics alone.
"""

import jax
import jax.numpy as jnp
from flax import struct

from jaxtilt.attacks import Attack
from jaxtilt.attacks.driver.entry import perturb
from jaxtilt.attacks.goals import max_loss
from jaxtilt.attacks.protocol import PerImage
from jaxtilt.checks import number, static_integer
from jaxtilt.classifiers.adapters import as_classifier
from jaxtilt.classifiers.snapshots import logits
from jaxtilt.training import Batch, Context, Transform


def adversarial_training(attack: Attack, *, ramp: float = 0.0) -> Transform:
    """Solve ``min_θ E[max_δ L(θ, x + δ, y)]``: train on the highest-loss point that `attack` finds.

    Madry et al., "Towards Deep Learning Models Resistant to Adversarial Attacks" (2018).

    Args:
        attack: any attack with an ε. It takes all its steps, whether or not it has succeeded.
            ``pgd(ε)`` is Madry's training and ``fgsm(ε)`` the single-step kind that PGD breaks.
            ``pgd(ε, steps=1, step_size=1.25 * ε)`` is the fast training of Wong et al. (2020).
        ramp: the share of training over which ε rises from zero. Without it, a small network at a
            large ε may never get past predicting one class.
    """
    return _Adversary.of(attack, ramp, None)


def trades(attack: Attack, beta: float = 6.0, *, ramp: float = 0.0) -> Transform:
    """Minimise ``L(x, y) + β max_δ KL(F(x) ‖ F(x + δ))``, which trades accuracy for robustness.

    Zhang et al., "Theoretically Principled Trade-off between Robustness and Accuracy" (2019).

    Args:
        attack: any attack with an ε and a random start, such as ``pgd(ε, random_start=0.01)``. At
            the clean image the divergence is at its minimum, and has no gradient.
        beta: the weight of the divergence.
        ramp: as in `adversarial_training`.
    """
    return _Adversary.of(attack, ramp, number("beta", beta, 0))


@struct.dataclass
class _Adversary:
    """`steps` is static, so that an accelerator runs the attack's loop without asking the host."""

    attack: Attack
    ramp: jax.Array
    beta: jax.Array | None
    steps: int = struct.field(pytree_node=False)

    @staticmethod
    def of(attack: Attack, ramp: float, beta: jax.Array | None) -> "_Adversary":
        if not isinstance(attack, Attack) or attack.epsilon is None:
            raise TypeError("training needs an attack with an epsilon, such as attacks.pgd(0.3)")
        if isinstance(attack.epsilon, PerImage):
            raise ValueError("training needs one epsilon for all images")
        steps = static_integer("the attack's steps", attack.steps, 1)
        return _Adversary(attack, number("ramp", ramp, 0, 1), beta, steps)

    def __call__(self, context: Context, batch: Batch) -> Batch:
        classifier = as_classifier(context.model, context.variables)
        share = jnp.where(context.progress < self.ramp, jnp.divide(context.progress, self.ramp), 1)
        attack = self.attack.replace(epsilon=share * self.attack.epsilon, steps=self.steps)  # type: ignore[attr-defined]
        if self.beta is None:
            goal = max_loss(batch.targets.argmax(-1))
        else:
            goal = max_loss(jax.nn.softmax(logits(classifier, batch.images)))
        worst = perturb(context.key, attack, classifier, batch.images, goal).images
        if self.beta is None:
            return batch._replace(images=worst)
        return batch._replace(neighbours=worst, neighbour_weights=self.beta * batch.weights)
