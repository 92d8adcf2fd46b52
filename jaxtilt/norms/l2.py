"""L2: the Euclidean length."""

import math

import jax.numpy as jnp

from jaxtilt.core import noise
from jaxtilt.core.shapes import Image, Key, Scalar
from jaxtilt.norms.protocol import ConvexNorm
from jaxtilt.norms.vectors import moved, normalize, unblocked

# A projection aims this much inside the sphere, which covers the rounding of a float32 sum.
INSIDE = 1 - 1e-6


class _L2(ConvexNorm):
    name, label = "l2", "L2"

    def length(self, delta: Image) -> Scalar:
        return jnp.sqrt(jnp.sum(delta**2))

    def diameter(self, size: int) -> float:
        return math.sqrt(size)

    def project(self, image: Image, origin: Image, epsilon: Scalar) -> Image:
        length = self.length(image - origin)
        delta = (image - origin) * (epsilon * INSIDE / length)
        return jnp.clip(jnp.where(length > epsilon, moved(origin, delta), image), 0, 1)

    def steepest(self, gradient: Image, image: Image) -> Image:
        return normalize(unblocked(gradient, image))

    def on_sphere(self, key: Key, shape: tuple[int, ...]) -> Image:
        return normalize(noise.normal(key, shape))

    def in_ball(self, key: Key, shape: tuple[int, ...]) -> Image:
        # Dropping two coordinates of a uniform point on a sphere leaves one uniform in a ball.
        return self.on_sphere(key, (math.prod(shape) + 2,))[2:].reshape(shape)


L2 = _L2()
