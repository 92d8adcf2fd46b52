"""One step of training: soft-target cross-entropy at a temperature."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import linen as nn
from jaxtyping import Float, Int

from jaxtilt.classifiers.modes import in_mode
from jaxtilt.classifiers.outputs import as_logits
from jaxtilt.core.shapes import BatchLogits, Count, Images, ImagesLike, Key, PyTree, Scalar
from jaxtilt.cpu.rewriting import rewritten_for_training
from jaxtilt.training.mode import apply_in_training, check_mode, require_linen


class TrainState(NamedTuple):
    """Everything that training changes. `variables` hold ``params`` and any other collection."""

    variables: dict[str, PyTree]
    optimizer: optax.OptState
    step: Count


class Batch(NamedTuple):
    """Examples for one step.

    Attributes:
        images: float32.
        targets: class probabilities.
        weights: each example's share of the loss; 0 for the filling of an epoch's last batch.
        indices: each example's place in the training set.
        neighbours: optionally, an image for each example that the model should classify alike.
            The loss gains ``KL(F(image) ‖ F(neighbour))``, weighted by `neighbour_weights`.
    """

    images: Images
    targets: Float[jax.Array, "batch classes"]
    weights: Float[jax.Array, " batch"]
    indices: Int[jax.Array, " batch"]
    neighbours: Images | None = None
    neighbour_weights: Float[jax.Array, " batch"] | None = None

    @classmethod
    def of(cls, images: Images, labels: Int[jax.Array, " batch"], classes: int) -> "Batch":
        """A batch of equally weighted examples with hard labels."""
        weights = jnp.full(len(images), 1 / len(images), jnp.float32)
        return cls(images, jax.nn.one_hot(labels, classes), weights, jnp.arange(len(images)))


class Totals(NamedTuple):
    """Sums over examples, each by its weight."""

    loss: Scalar
    correct: Scalar
    weight: Scalar


def init_state(
    key: Key, model: nn.Module, optimizer: optax.GradientTransformation, images: ImagesLike
) -> TrainState:
    """Fresh weights for images shaped like these."""
    require_linen(model)
    image = jnp.zeros((1, *images.shape[1:]), jnp.float32)
    with in_mode(model, train=False) as (module, flags):
        variables = dict(module.init(key, image, **flags))
    check_mode(model, variables, image, fresh=True)
    return TrainState(variables, optimizer.init(variables["params"]), jnp.int32(0))


def train_step(
    key: Key,
    model: nn.Module,
    optimizer: optax.GradientTransformation,
    state: TrainState,
    batch: Batch,
    *,
    temperature: float = 1.0,
    label_smoothing: float = 0.0,
    axis_name: str | None = None,
) -> tuple[TrainState, Totals]:
    """Update the weights on one batch, by the gradient of a soft-target cross-entropy.

    The loss is ``Σᵢ wᵢ · H(targetsᵢ, softmax(F(imagesᵢ) / temperature))``, with the batch's weights
    w, and any term that its `neighbours` add.

    >>> from jaxtilt.models import Linear
    >>> key, model, optimizer = jax.random.key(0), Linear(classes=4), optax.sgd(0.1)
    >>> batch = Batch.of(jnp.ones((2, 3, 3, 1)), jnp.array([0, 3]), classes=4)
    >>> state = init_state(key, model, optimizer, batch.images)
    >>> state, totals = jax.jit(train_step, static_argnums=(1, 2))(
    ...     key, model, optimizer, state, batch
    ... )
    >>> int(state.step), round(float(jnp.exp(totals.loss)), 3)  # A guess among four classes.
    (1, 4.0)

    Args:
        key: for dropout and the model's other random streams.
        model, optimizer: a Linen module, and an Optax optimiser such as `Recipe.build` gives.
        state: from `init_state`, or from the step before.
        batch: the examples.
        temperature: divides the logits (Hinton et al. 2015).
        label_smoothing: the share of each target that is spread evenly (Szegedy et al. 2016).
        axis_name: inside a ``pmap``, the axis to average the gradients over.

    Returns:
        The next state, and the totals of the batch before the update.
    """
    images = batch.images
    if batch.neighbours is not None:
        # Interleaved, so that each pair stays on its device.
        images = jnp.stack([images, batch.neighbours], 1).reshape(-1, *images.shape[1:])

    def objective(params: PyTree) -> tuple[Scalar, tuple[BatchLogits, PyTree]]:
        apply = partial(apply_in_training, key, model, state.variables | {"params": params})
        output, changed = rewritten_for_training(apply, images)
        logits, penalty = as_logits(output, len(images)), jnp.float32(0)
        if batch.neighbours is not None:
            own, other = (jax.nn.log_softmax(logits[i::2] / temperature) for i in (0, 1))
            divergences = optax.losses.kl_divergence_with_log_targets(other, own)
            logits, penalty = logits[::2], (divergences * batch.neighbour_weights).sum()
        targets = optax.smooth_labels(batch.targets, label_smoothing)
        losses = optax.softmax_cross_entropy(logits / temperature, targets)
        return (losses * batch.weights).sum() + penalty, (logits, changed)

    params = state.variables["params"]
    (loss, (logits, changed)), gradients = jax.value_and_grad(objective, has_aux=True)(params)
    correct = logits.argmax(-1) == batch.targets.argmax(-1)
    totals = Totals(loss, (correct * batch.weights).sum(), batch.weights.sum())
    if axis_name is not None:
        gradients, changed, totals = jax.lax.pmean((gradients, changed, totals), axis_name)
    updates, moments = optimizer.update(gradients, state.optimizer, params)
    variables = {**changed, "params": optax.apply_updates(params, updates)}
    return TrainState(variables, moments, state.step + 1), totals
