"""The three counters to obfuscated gradients: BPDA, EOT and reparameterisation.

A counter changes derivatives only. Called plainly, what it returns computes the real defence, so
every attack, and `evaluate`, judges success on the real defended model with no further argument.

Athalye, Carlini and Wagner, "Obfuscated Gradients Give a False Sense of Security" (2018).
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from flax import struct
from jax.tree_util import Partial

from jaxtilt.checks import static_integer
from jaxtilt.classifiers.adapters import Classifier, Randomized, as_classifier
from jaxtilt.core.images import as_float
from jaxtilt.core.shapes import (
    Images,
    Key,
    PyTree,
)

Function = Callable[..., jax.Array]


def bpda(function: Function, approximation: Function | None = None) -> Function:
    """Backward pass differentiable approximation: `function`, with another's derivative.

    Args:
        function: a step of a defence, or a whole defended classifier; `randomized` or not. It is
            never differentiated, so it may be a callback to NumPy.
        approximation: a differentiable function with outputs of the same shape. The default, the
            identity, suits a step that changes its input little. If it is `randomized`, it gets
            the same key as `function`.

    >>> rounding = bpda(jnp.round)
    >>> value, slope = jax.value_and_grad(lambda x: rounding(x) ** 2)(jnp.float32(0.8))
    >>> float(value), float(slope)
    (1.0, 2.0)
    """
    smooth = None if approximation is None else as_classifier(approximation)
    result = Partial(_bpda, as_classifier(function), smooth)
    if isinstance(smooth, Randomized) and not isinstance(function, Randomized):
        raise TypeError("only a randomised function can have a randomised approximation")
    return Randomized(result) if isinstance(function, Randomized) else result


def eot(classifier: Classifier, draws: int = 16) -> Randomized:
    """Expectation over transformation, for a `randomized` classifier.

    Where an attack differentiates the result, it gets the mean logits of `draws` fresh draws, and
    their gradient. A plain call, such as the one that judges success, is one draw of `classifier`.
    """
    if not isinstance(classifier, Randomized):
        raise TypeError("eot needs a random classifier: randomized(fn), for fn(key, images)")
    return Randomized(_Expectation(classifier, static_integer("draws", draws, 1)))


def reparameterize(encode: Function, decode: Function, iterations: int = 10) -> Function:
    """The purifier ``decode(encode(images))``, differentiated in the space of its codes.

    A purifier searches for the code z whose image ``x = decode(z)`` is nearest its input, and
    gradients vanish or explode on their way through that search. But it leaves ``decode(z)`` as it
    is, so the attack can take z for its variable and differentiate the decoder alone. With J the
    decoder's Jacobian, a change δ of the pixels moves the code by ``J⁺δ``, and so the purified
    image by ``JJ⁺δ``. That is the derivative that this returns. The attack's ε and distances stay
    in pixel units.

    Args:
        encode: images to codes; the purifier's search. It is never differentiated.
        decode: codes to images, differentiable.
        iterations: the most conjugate-gradient steps for J⁺. One is exact for orthonormal J.
    """
    iterations = static_integer("iterations", iterations, 1)
    return _Reparameterized(as_classifier(encode), as_classifier(decode), iterations)


def _bpda(function: Function, approximation: Function | None, *arguments: jax.Array) -> jax.Array:
    key, x = arguments[:-1], arguments[-1]
    x = as_float(x) if x.dtype == jnp.uint8 else x
    real = jax.lax.stop_gradient(function)(*key, jax.lax.stop_gradient(x))
    if approximation is not None:
        x = approximation(key[0], x) if isinstance(approximation, Randomized) else approximation(x)
    if x.shape != real.shape:
        name = "the identity" if approximation is None else "its approximation"
        raise ValueError(
            f"bpda's function returns shape {real.shape}, but {name} {x.shape}; "
            "give it an approximation that returns the same"
        )
    return with_derivative_of(real, x)


@jax.custom_jvp
def with_derivative_of(value: jax.Array, smooth: jax.Array) -> jax.Array:
    """`value` to the last bit, which ``smooth + stop_gradient(value - smooth)`` is not."""
    return value


@with_derivative_of.defjvp
def _with_derivative_of_jvp(
    primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]
) -> tuple[jax.Array, jax.Array]:
    return primals[0], tangents[1].astype(primals[0].dtype)


@struct.dataclass
class _Expectation:
    classifier: Randomized
    draws: int = struct.field(pytree_node=False)

    def __call__(self, key: Key, images: jax.Array) -> jax.Array:
        return _draw(self.draws, self.classifier, key, images)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _draw(draws: int, classifier: Randomized, key: Key, images: jax.Array) -> jax.Array:
    return classifier(key, images)


@_draw.defjvp
def _draw_jvp(
    draws: int, primals: tuple[Randomized, Key, Images], tangents: PyTree
) -> tuple[jax.Array, jax.Array]:
    classifier, key, images = primals

    def mean(x: jax.Array) -> jax.Array:
        return jax.vmap(lambda k: classifier(k, x))(jax.random.split(key, draws)).mean(0)

    return jax.jvp(mean, (images,), (tangents[2],))


@struct.dataclass
class _Reparameterized:
    encode: Function
    decode: Function
    iterations: int = struct.field(pytree_node=False)

    def __call__(self, images: jax.Array) -> jax.Array:
        images = as_float(images)
        encode, decode = jax.lax.stop_gradient((self.encode, self.decode))
        codes = encode(jax.lax.stop_gradient(images))
        purified, pull = jax.vjp(decode, codes)
        push = jax.linear_transpose(pull, purified)
        if purified.shape != images.shape:
            raise ValueError(f"decode returns shape {purified.shape} for images of {images.shape}")

        def pseudo_inverse(x: Images) -> PyTree:
            return jax.scipy.sparse.linalg.cg(
                lambda z: pull(*push(z)), pull(x), maxiter=self.iterations
            )[0]

        return with_derivative_of(purified, *push(pseudo_inverse(images)))
