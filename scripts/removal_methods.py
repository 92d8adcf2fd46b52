"""The other ways to remove a backdoor, for removal_study.py.

Each yields models from mild to harsh. They are short versions, of about the cost of
`remove_backdoor`'s own unlearning, and their authors train for longer.
"""

import dataclasses
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxtilt as jt
from jaxtilt.classifiers.layers import with_layers
from jaxtilt.core.images import as_float
from jaxtilt.cpu.rewriting import rewritten_for_training
from jaxtilt.data import Split
from jaxtilt.trojans import Finding

BATCH = 32
Models = Iterator[jt.Model]


def loss(model: jt.Model, images: jax.Array, labels: jax.Array) -> jax.Array:
    logits = rewritten_for_training(jt.Model.__call__, model, images)
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


gradients = jax.jit(jax.grad(loss, (0, 1)))


def batches(clean: Split, count: int) -> Iterator[tuple[jax.Array, np.ndarray]]:
    for rows in np.random.default_rng(0).integers(len(clean.labels), size=(count, BATCH)):
        yield as_float(clean.images[rows]), clean.labels[rows]


def fine_tuned(model: jt.Model, clean: Split, marked: Callable[..., jax.Array]) -> Models:
    """Adam on the labels, with steps of 0.2% of each weight array's root mean square."""
    sizes = jax.tree.map(lambda leaf: jnp.sqrt(jnp.mean(leaf**2)) * (leaf.ndim > 1), model)
    adam = optax.adam(0.002)
    state, update = adam.init(model), jax.jit(adam.update)
    for step, (images, labels) in enumerate(batches(clean, 120), 1):
        change, state = update(gradients(model, marked(model, images, labels), labels)[0], state)
        model = jax.tree.map(lambda leaf, size, move: leaf + size * move, model, sizes, change)
        if step in (15, 30, 60, 120):
            yield model


def neural_cleanse(model: jt.Model, clean: Split, found: Finding) -> Models:
    """Fine-tuning with the recovered trigger on a fifth of the images (Wang et al. 2019)."""

    def marked(_: jt.Model, images: jax.Array, labels: np.ndarray) -> jax.Array:
        return images.at[: BATCH // 5].set(found.trigger.corrupt(images[: BATCH // 5]))

    return fine_tuned(model, clean, marked)


def i_bau(model: jt.Model, clean: Split, found: Finding) -> Models:
    """Fine-tuning against one untargeted pattern that ascends the loss (Zeng et al. 2022).

    It is first-order: the implicit term of the hypergradient is left out.
    """
    pattern = jnp.zeros(clean.images.shape[1:])
    radius = 0.05 * pattern.size**0.5

    def marked(model: jt.Model, images: jax.Array, labels: np.ndarray) -> jax.Array:
        nonlocal pattern
        pull = gradients(model, (images + pattern).clip(0, 1), labels)[1].sum(0)
        pattern += 0.2 * radius * pull / (jnp.linalg.norm(pull) + 1e-20)
        pattern *= jnp.minimum(1, radius / jnp.linalg.norm(pattern))
        return images.at[: BATCH // 5].add(pattern).clip(0, 1)

    return fine_tuned(model, clean, marked)


def scaled(model: jt.Model, factors: dict[str, jax.Array]) -> jt.Model:
    """The model with each unit's weights multiplied by its factor."""
    layers = [model.layer(name) for name in factors]
    layers = [layer._replace(kernel=layer.kernel * factors[layer.name]) for layer in layers]
    return dataclasses.replace(model, variables=with_layers(model.variables, *layers))


def anp(model: jt.Model, clean: Split, found: Finding) -> Models:
    """Prunes the units that adversarial changes to their weights exploit (Wu and Wang 2021)."""

    @jax.jit
    @jax.grad
    def slope(factors: dict[str, jax.Array], images: jax.Array, labels: jax.Array) -> jax.Array:
        return loss(scaled(model, factors), images, labels)

    masks = {name: jnp.ones(model.layer(name).kernel.shape[-1]) for name in model.layers[:-1]}
    sgd = optax.sgd(0.2, momentum=0.9)
    state = sgd.init(masks)
    for batch in batches(clean, 80):
        natural = slope(masks, *batch)
        worst = slope(jax.tree.map(lambda m, g: m + 0.4 * jnp.sign(g), masks, natural), *batch)
        mixed = jax.tree.map(lambda first, second: 0.2 * first + 0.8 * second, natural, worst)
        change, state = sgd.update(optax.clip_by_global_norm(1.0).update(mixed, ())[0], state)
        masks = jax.tree.map(lambda mask, move: (mask + move).clip(0, 1), masks, change)
    for share in (0.01, 0.03, 0.06, 0.12):
        limit = np.quantile(np.concatenate(list(masks.values())), share)
        yield scaled(model, {name: mask > limit for name, mask in masks.items()})


def clp(model: jt.Model, clean: Split, found: Finding) -> Models:
    """Prunes the channels whose kernels have outlying spectral norms (Zheng et al. 2022)."""
    kernels = {name: np.asarray(model.layer(name).kernel) for name in model.layers[:-1]}
    norms = {
        name: np.linalg.norm(kernel.reshape(-1, *kernel.shape[-2:]), 2, axis=(0, 1))
        for name, kernel in kernels.items()
    }
    for deviations in (4, 3, 2, 1.5):
        kept = {name: norm <= norm.mean() + deviations * norm.std() for name, norm in norms.items()}
        yield scaled(model, kept)


def tail_filter(model: jt.Model, clean: Split, found: Finding) -> Models:
    """Projects out the components that hold the last few percent of the variance."""
    basis = jt.fit_pca(clean.images, separable=True)
    for share in (0.001, 0.005, 0.02):
        yield jt.filtered(model, basis, jt.auditing.low_variance(basis, share))


METHODS = {each.__name__: each for each in (neural_cleanse, i_bau, anp, clp, tail_filter)}
