"""One step of training: soft-target cross-entropy at a temperature."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import linen as nn

from jaxtilt.classifiers.modes import in_mode
from jaxtilt.classifiers.outputs import as_logits
from jaxtilt.cpu.rewriting import rewritten
from jaxtilt.training.mode import apply_in_training, check_mode, require_linen


class TrainState(NamedTuple):
    """Everything that training changes. `variables` hold ``params`` and any other collection."""

    variables: dict[str, Any]
    optimizer: Any
    step: jax.Array


class Batch(NamedTuple):
    """Examples for one step.

    Attributes:
        images: float32.
        targets: class probabilities, shape ``(N, classes)``.
        weights: each example's share of the loss; 0 for the filling of an epoch's last batch.
        indices: each example's place in the training set.
        neighbours: optionally, an image for each example that the model should classify alike.
            The loss gains ``KL(F(image) ‖ F(neighbour))``, weighted by `neighbour_weights`.
    """

    images: jax.Array
    targets: jax.Array
    weights: jax.Array
    indices: jax.Array
    neighbours: jax.Array | None = None
    neighbour_weights: jax.Array | None = None

    @classmethod
    def of(cls, images: jax.Array, labels: jax.Array, classes: int) -> "Batch":
        """A batch of equally weighted examples with hard labels."""
        weights = jnp.full(len(images), 1 / len(images), jnp.float32)
        return cls(images, jax.nn.one_hot(labels, classes), weights, jnp.arange(len(images)))


class Totals(NamedTuple):
    """Sums over examples, each by its weight."""

    loss: jax.Array
    correct: jax.Array
    weight: jax.Array


def init_state(
    key: jax.Array, model: nn.Module, optimizer: optax.GradientTransformation, images: jax.Array
) -> TrainState:
    """Fresh weights for images shaped like these."""
    require_linen(model)
    image = jnp.zeros((1, *images.shape[1:]), jnp.float32)
    with in_mode(model, train=False) as (module, flags):
        variables = dict(module.init(key, image, **flags))
    check_mode(model, variables, image, fresh=True)
    return TrainState(variables, optimizer.init(variables["params"]), jnp.int32(0))


def train_step(
    key: jax.Array,
    model: nn.Module,
    optimizer: optax.GradientTransformation,
    state: TrainState,
    batch: Batch,
    *,
    temperature: float = 1.0,
    label_smoothing: float = 0.0,
    axis_name: str | None = None,
) -> tuple[TrainState, Totals]:
    """Update the weights on one batch. Inside a ``pmap``, give its `axis_name`."""
    images = batch.images
    if batch.neighbours is not None:
        # Interleaved, so that each pair stays on its device.
        images = jnp.stack([images, batch.neighbours], 1).reshape(-1, *images.shape[1:])

    def objective(params: Any) -> tuple[jax.Array, tuple[jax.Array, Any]]:
        apply = partial(apply_in_training, key, model, state.variables | {"params": params})
        output, changed = rewritten(apply, images)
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
