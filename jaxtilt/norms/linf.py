"""L∞: the largest change of any value."""

import jax.numpy as jnp

from jaxtilt.core import noise
from jaxtilt.core.shapes import Image, Key, Scalar
from jaxtilt.norms.protocol import ConvexNorm


class _Linf(ConvexNorm):
    name, label = "linf", "L∞"

    def length(self, delta: Image) -> Scalar:
        return jnp.max(jnp.abs(delta))

    def diameter(self, size: int) -> float:
        return 1.0

    def project(self, image: Image, origin: Image, epsilon: Scalar) -> Image:
        image = jnp.clip(image, origin - epsilon, origin + epsilon)
        # The bounds themselves are rounded, sometimes outwards.
        image = jnp.where(jnp.abs(image - origin) > epsilon, jnp.nextafter(image, origin), image)
        return jnp.clip(image, 0, 1)

    def steepest(self, gradient: Image, image: Image) -> Image:
        return jnp.sign(gradient)

    def on_sphere(self, key: Key, shape: tuple[int, ...]) -> Image:
        return noise.signs(key, shape)

    def in_ball(self, key: Key, shape: tuple[int, ...]) -> Image:
        return 2 * noise.uniform(key, shape) - 1


LINF = _Linf()
