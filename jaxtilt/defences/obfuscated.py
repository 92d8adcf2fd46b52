"""Defences that only obfuscate gradients, each with its counter. For study, not for use."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.tree_util import Partial

from jaxtilt import transforms
from jaxtilt.checks import integer, number, static_integer
from jaxtilt.classifiers.adapters import Classifier, as_classifier, preprocessed, randomized, scaled
from jaxtilt.core.images import as_float
from jaxtilt.masking import bpda, eot, reparameterize
from jaxtilt.pca.basis import Basis

PURIFIER_STEPS = 100


class Obfuscation(NamedTuple):
    """A defended classifier, and the same one with gradients that an attack can follow.

    Attributes:
        kind: how the gradients are obfuscated.
        counter: the name of the remedy.
        defended: what the defender deploys.
        countered: what the attacker should attack. It makes the same predictions.
    """

    kind: str
    counter: str
    defended: Classifier
    countered: Classifier


def bit_depth(classifier: Classifier, bits: int = 3) -> Obfuscation:
    """Round the input to a few levels, so that its gradient is zero (Xu et al. 2018)."""
    return _shattered(classifier, Partial(transforms.reduce_bits, bits=integer("bits", bits, 1, 8)))


def jpeg_compression(classifier: Classifier, quality: int = 75) -> Obfuscation:
    """Round the input's cosine transform, so that its gradient is zero (Guo et al. 2018)."""
    quality = integer("quality", quality, 1, 100)
    return _shattered(classifier, Partial(transforms.jpeg, quality=quality))


def random_resizing(classifier: Classifier, smallest: float = 0.5, draws: int = 16) -> Obfuscation:
    """Shrink and move the input at random, so that no two gradients agree (Xie et al. 2018).

    Train the classifier on `transforms.resize_and_pad`, or it will lose much of its accuracy.
    """
    smallest = number("smallest", smallest, 0.1, 1)
    defended = randomized(Partial(_resized, as_classifier(classifier), smallest))
    return Obfuscation("stochastic", "EOT", defended, eot(defended, draws))


def random_dither(classifier: Classifier, roughness: float = 8.0, draws: int = 32) -> Obfuscation:
    """Add ``a sin(ωx + φ)`` to every value x, with a random phase φ and ``aω = roughness``.

    The image changes by one grey level at most, but each entry of a gradient is multiplied by
    ``1 + roughness · cos(ωx + φ)``, which is right on average and has the wrong sign nearly half
    of the time.
    """
    roughness = number("roughness", roughness, 0)
    defended = randomized(Partial(_dithered, as_classifier(classifier), roughness))
    return Obfuscation("stochastic", "EOT", defended, eot(defended, draws))


def purification(classifier: Classifier, basis: Basis, components: int = 100) -> Obfuscation:
    """Replace the input by the nearest image that a generator can make, found by iteration.

    This is Defense-GAN (Samangouei et al. 2018) with the first principal components for a
    generator. The search is Adam with a very short memory. It lands close to the best code, but by
    a chaotic path, so that gradients grow exponentially with its steps and point anywhere.
    """
    components = static_integer("components", components, 1, basis.size)
    leading = basis.leading(components)
    return Obfuscation(
        "exploding",
        "reparameterisation",
        preprocessed(classifier, Partial(_purify, leading)),
        preprocessed(classifier, Partial(_purify_in_code_space, leading)),
    )


def saturation(classifier: Classifier, factor: float = 1024.0) -> Obfuscation:
    """Multiply the logits, so that the softmax's gradient underflows, as distillation does.

    With a factor that is no power of two, XLA's fused arithmetic may leave a rounding error in
    place of the zero, along the gradient of the label's logit.
    """
    defended = scaled(classifier, factor := number("factor", factor, 0, strict=True))
    return Obfuscation("vanishing", "rescaled logits", defended, scaled(defended, 1 / factor))


def _shattered(classifier: Classifier, transform: Classifier) -> Obfuscation:
    defended, countered = (preprocessed(classifier, step) for step in (transform, bpda(transform)))
    return Obfuscation("shattered", "BPDA", defended, countered)


def _resized(
    classifier: Classifier, smallest: float, key: jax.Array, images: jax.Array
) -> jax.Array:
    return classifier(transforms.resize_and_pad(key, images, smallest))


def _dithered(
    classifier: Classifier, roughness: jax.Array, key: jax.Array, images: jax.Array
) -> jax.Array:
    images = as_float(images)
    phase = jax.random.uniform(key, images.shape, jnp.float32, 0, 2 * jnp.pi)
    return classifier(images + jnp.sin(255 * roughness * images + phase) / 255)


def _purify(basis: Basis, images: jax.Array) -> jax.Array:
    return _decode(basis, images.shape[1:], _search(basis, images))


def _purify_in_code_space(basis: Basis, images: jax.Array) -> jax.Array:
    decode = Partial(lambda basis, codes: _decode(basis, images.shape[1:], codes), basis)
    return reparameterize(Partial(_search, basis), decode, iterations=1)(images)


def _decode(basis: Basis, shape: tuple[int, ...], codes: jax.Array) -> jax.Array:
    return basis.unproject(codes).reshape(len(codes), *shape)


def _search(basis: Basis, images: jax.Array) -> jax.Array:
    """Minimise ``‖decode(z) - x‖² / 2``. For orthonormal components its gradient is z - Pᵀx."""
    best = basis.project(images)
    rate = optax.exponential_decay(0.5, PURIFIER_STEPS, 0.03)
    adam = optax.adam(rate, b1=0.5, b2=0.1, eps_root=1e-16)

    def step(
        _: jax.Array, carry: tuple[jax.Array, optax.OptState]
    ) -> tuple[jax.Array, optax.OptState]:
        codes, state = carry
        update, state = adam.update(codes - best, state)
        return codes + update, state

    start = jnp.zeros_like(best)
    return jax.lax.fori_loop(0, PURIFIER_STEPS, step, (start, adam.init(start)))[0]
