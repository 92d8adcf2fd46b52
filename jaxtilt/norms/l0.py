"""L0: the number of values that changed. A colour pixel can count three times."""

import jax.numpy as jnp

from jaxtilt.core.shapes import Image, Scalar
from jaxtilt.norms.protocol import Norm
from jaxtilt.norms.vectors import ranks


class _L0(Norm):
    name, label = "l0", "L0"

    def length(self, delta: Image) -> Scalar:
        return jnp.count_nonzero(delta).astype(jnp.float32)

    def diameter(self, size: int) -> float:
        return float(size)

    def project(self, image: Image, origin: Image, epsilon: Scalar) -> Image:
        clipped = jnp.clip(image, 0, 1)
        gain = (image - origin) ** 2 - (image - clipped) ** 2
        return jnp.where(ranks(gain) + 1 <= epsilon, clipped, origin)


L0 = _L0()
