"""L1: the sum of all changes. Its short perturbations are sparse, and run into the pixel box.

Croce and Hein, "Mind the Box: l1-APGD for Sparse Adversarial Attacks on Image Classifiers" (2021).
"""

import math

import jax.numpy as jnp

from jaxtilt.core import noise
from jaxtilt.core.shapes import Image, Key, Scalar
from jaxtilt.norms.protocol import ConvexNorm
from jaxtilt.norms.thresholds import shared_out
from jaxtilt.norms.vectors import moved, normalize, room

# A projection aims this much inside the sphere, which covers the rounding of two float32 sums.
INSIDE = 1 - 2e-6
# A step is spread over the number of changed values divided by this. With the paper's 1.5, ten
# steps of a fixed size do not get rid of a random start.
THINNING = 3.0


class _L1(ConvexNorm):
    name, label = "l1", "L1"

    def length(self, delta: Image) -> Scalar:
        return jnp.sum(jnp.abs(delta))

    def diameter(self, size: int) -> float:
        return float(size)

    def project(self, image: Image, origin: Image, epsilon: Scalar) -> Image:
        """The nearest point of both the ball and the box: every change shrinks by one amount.

        Clipping after a projection onto the ball alone would leave part of ε unspent.
        """
        delta, clipped = image - origin, jnp.clip(image, 0, 1)
        limit = room(delta, origin)
        size = jnp.where(limit > 0, jnp.abs(delta), 0)
        kept = shared_out(lambda left, most: jnp.clip(left, 0, most), size, limit, INSIDE * epsilon)
        shrunk = jnp.clip(moved(origin, jnp.sign(delta) * kept), 0, 1)
        return jnp.where(self.length(clipped - origin) > epsilon, shrunk, clipped)

    def steepest(self, gradient: Image, image: Image) -> Image:
        return best_move(gradient, room(gradient, image), jnp.float32(1))

    def stride(self, gradient: Image, image: Image, origin: Image, size: Scalar) -> Image:
        """A move of the steepest values alone, which are fewer the fewer have changed so far.

        From the clean image it is the best move of this length within the box.
        """
        changed = jnp.count_nonzero(image - origin)
        part = size / jnp.maximum(changed / THINNING, 1)
        best = best_move(gradient, jnp.minimum(room(gradient, image), part), size)
        # Each is pushed by its slope, even beyond its bound, so the projection spares the steepest.
        slopes = jnp.abs(normalize(gradient))
        least = jnp.where(best != 0, slopes, jnp.inf).min()
        mean = jnp.sum(slopes * jnp.abs(best)) / self.length(best)
        push = jnp.where(slopes >= least, part * jnp.sign(gradient) * slopes / mean, 0)
        return jnp.where(changed == 0, best, push)

    def on_sphere(self, key: Key, shape: tuple[int, ...]) -> Image:
        draws = noise.normal(key, (math.prod(shape),))
        chosen = jnp.arange(len(draws)) == jnp.abs(draws).argmax()
        return jnp.where(chosen, jnp.sign(draws), 0).reshape(shape)

    def in_ball(self, key: Key, shape: tuple[int, ...]) -> Image:
        # Dropping one coordinate of a uniform point on a simplex leaves one uniform beneath it.
        draws = 2 * noise.uniform(key, (math.prod(shape) + 1,)) - (1 - 2**-noise.FRACTION_BITS)
        laplace = jnp.sign(draws) * jnp.log(jnp.abs(draws))
        return (laplace / self.length(laplace))[1:].reshape(shape)


def best_move(gradient: Image, limit: Image, size: Scalar) -> Image:
    """The move of L1 length `size` that gains most, if no value may go further than its `limit`.

    The steepest values go all the way, until the length is spent.
    """
    slope = jnp.abs(normalize(jnp.where(limit > 0, gradient, 0)))
    lengths = shared_out(lambda excess, most: jnp.where(excess > 0, most, 0), slope, limit, size)
    return jnp.sign(gradient) * lengths


L1 = _L1()
