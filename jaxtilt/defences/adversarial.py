"""Adversarial training, as batch transforms for the training loop.

The inner attack sees the model in evaluation mode: BatchNorm uses its running statistics and
dropout is off. So it attacks the function that will be deployed, an example's perturbation does not
depend on its batch or on the number of devices, and the attack's passes leave the statistics alone.
"""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Bool

from jaxtilt.attacks import Attack, pgd
from jaxtilt.attacks.driver.entry import perturb
from jaxtilt.attacks.goals import max_loss
from jaxtilt.attacks.protocol import PerImage, distance_setting
from jaxtilt.checks import number, static_integer
from jaxtilt.classifiers import programs
from jaxtilt.classifiers.adapters import Classifier, as_classifier
from jaxtilt.classifiers.snapshots import Snapshot, logits, snapshot
from jaxtilt.core.shapes import Images, ImagesLike, Key, LabelsLike, Scalar
from jaxtilt.cpu.rewriting import rewritten
from jaxtilt.training import Batch, Context, Transform

CHECK_STEPS, CHECK_BATCH = 20, 64
# A start this near is as good as none, and lets FGSM share PGD's compiled program.
NEGLIGIBLE_START = 1e-6


def adversarial_training(attack: Attack, *, ramp: float = 0.0, check: bool = True) -> Transform:
    """Solve ``min_θ E[max_δ L(θ, x + δ, y)]``: train on the highest-loss point that `attack` finds.

    Madry et al., "Towards Deep Learning Models Resistant to Adversarial Attacks" (2018).

    Args:
        attack: any attack with an ε. It takes all its steps, whether or not it has succeeded.
            ``pgd(ε)`` is Madry's training and ``fgsm(ε)`` the single-step kind that PGD breaks.
            ``pgd(ε, steps=1, step_size=1.25 * ε)`` is the fast training of Wong et al. (2020).
        ramp: the share of training over which ε rises from zero. Without it, a small network at a
            large ε may never get past predicting one class.
        check: if the attack takes a single step, watch for catastrophic overfitting, as
            `training.epochs` describes.
    """
    return _Adversary.of(attack, ramp, None, check)


def n_fgsm(
    epsilon: float,
    *,
    noise: float = 2.0,
    step_size: float | None = None,
    ramp: float = 0.0,
    check: bool = True,
) -> Transform:
    """Train in L∞ on ``x + η + α sign ∇L(x + η)``, with η uniform in ``[-noise·ε, noise·ε]``.

    A step costs two gradients. The strong noise, and not projecting back onto the ε ball, put off
    catastrophic overfitting to a larger ε than other single-step methods stand. Both points are
    clipped to [0, 1], and L is the cross-entropy.

    de Jorge et al., "Make Some Noise: Reliable and Efficient Single-Step Adversarial Training"
    (2022).

    Args:
        epsilon: the radius to become robust at.
        noise: the radius of the noise, in units of ε.
        step_size: α; by default ε.
        ramp, check: as in `adversarial_training`.
    """
    radius = _one_radius(distance_setting("epsilon", epsilon, "linf"))
    step = radius if step_size is None else number("step_size", step_size, 0, 1)
    return _NoisyStep(radius, number("noise", noise, 0), step, number("ramp", ramp, 0, 1), check)


def trades(
    attack: Attack, beta: float = 6.0, *, ramp: float = 0.0, check: bool = True
) -> Transform:
    """Minimise ``L(x, y) + β max_δ KL(F(x) ‖ F(x + δ))``, which trades accuracy for robustness.

    Zhang et al., "Theoretically Principled Trade-off between Robustness and Accuracy" (2019).

    Args:
        attack: any attack with an ε and a random start, such as ``pgd(ε, random_start=0.01)``. At
            the clean image the divergence is at its minimum, and has no gradient.
        beta: the weight of the divergence.
        ramp, check: as in `adversarial_training`.
    """
    return _Adversary.of(attack, ramp, number("beta", beta, 0), check)


@dataclass(frozen=True)
class _Check:
    """FGSM and PGD at the full ε, for `training.collapse`."""

    epsilon: jax.Array
    norm: str
    ramp: jax.Array

    def accuracies(
        self, key: Key, classifier: Classifier, images: ImagesLike, labels: LabelsLike
    ) -> tuple[float, float]:
        bounded = partial(pgd, float(self.epsilon), self.norm)
        methods = bounded(steps=1, random_start=NEGLIGIBLE_START), bounded(steps=CHECK_STEPS)
        traced = snapshot(classifier, images.shape[1:], exact=False)
        one, several = jax.device_get([_stands(key, m, traced, images, labels) for m in methods])
        return float(one.mean()), float((one & several).mean())


@programs.jit
def _stands(
    key: Key, method: Attack, classifier: Snapshot, images: ImagesLike, labels: LabelsLike
) -> Bool[jax.Array, " batch"]:
    """As the attack inside training does, this takes any model: a refusal would end the run."""
    goal = max_loss(labels)
    return ~perturb(key, method, classifier, images, goal, batch_size=CHECK_BATCH).success


@struct.dataclass
class _Adversary:
    """`steps` is static, so that an accelerator runs the attack's loop without asking the host."""

    attack: Attack
    ramp: jax.Array
    beta: jax.Array | None
    steps: int = struct.field(pytree_node=False)
    checked: bool = struct.field(pytree_node=False)

    @staticmethod
    def of(attack: Attack, ramp: float, beta: jax.Array | None, check: bool) -> "_Adversary":
        if not isinstance(attack, Attack) or attack.epsilon is None:
            raise TypeError("training needs an attack with an epsilon, such as attacks.pgd(0.3)")
        _one_radius(attack.epsilon)
        steps = static_integer("the attack's steps", attack.steps, 1)
        return _Adversary(attack, number("ramp", ramp, 0, 1), beta, steps, check and steps == 1)

    @property
    def check(self) -> _Check | None:
        return _Check(self.attack.epsilon, self.attack.norm, self.ramp) if self.checked else None

    def __call__(self, context: Context, batch: Batch) -> Batch:
        classifier = as_classifier(context.model, context.variables)
        share = _share(context, self.ramp)
        attack = self.attack.replace(epsilon=share * self.attack.epsilon, steps=self.steps)  # type: ignore[attr-defined]
        if self.beta is None:
            goal = max_loss(batch.targets.argmax(-1))
        else:
            goal = max_loss(jax.nn.softmax(logits(classifier, batch.images)))
        worst = perturb(context.key, attack, classifier, batch.images, goal).images
        if self.beta is None:
            return batch._replace(images=worst)
        return batch._replace(neighbours=worst, neighbour_weights=self.beta * batch.weights)


@struct.dataclass
class _NoisyStep:
    epsilon: jax.Array
    noise: jax.Array
    step_size: jax.Array
    ramp: jax.Array
    checked: bool = struct.field(pytree_node=False)

    @property
    def check(self) -> _Check | None:
        return _Check(self.epsilon, "linf", self.ramp) if self.checked else None

    def __call__(self, context: Context, batch: Batch) -> Batch:
        classifier = as_classifier(context.model, context.variables)

        def loss(images: Images) -> Scalar:
            scores = rewritten(partial(logits, classifier), images)
            return optax.softmax_cross_entropy(scores, batch.targets).sum()

        share = _share(context, self.ramp)
        noise = jax.random.uniform(context.key, batch.images.shape, batch.images.dtype, -1, 1)
        noisy = jnp.clip(batch.images + share * self.noise * self.epsilon * noise, 0, 1)
        step = share * self.step_size * jnp.sign(jnp.nan_to_num(jax.grad(loss)(noisy)))
        return batch._replace(images=jnp.clip(noisy + step, 0, 1))


def _share(context: Context, ramp: jax.Array) -> Scalar:
    """How much of ε applies at this point of training."""
    return jnp.where(context.progress < ramp, jnp.divide(context.progress, ramp), 1)


def _one_radius(epsilon: jax.Array | PerImage) -> jax.Array:
    if isinstance(epsilon, PerImage):
        raise ValueError("training needs one epsilon for all images")
    return epsilon
