"""A new norm is one class and one entry."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtilt as jt


class L4(jt.norms.ConvexNorm):
    name, label = "l4", "L4"

    def length(self, delta):
        return jnp.sum(delta**4) ** 0.25

    def diameter(self, size):
        return size**0.25

    def project(self, image, origin, epsilon):
        shrink = jnp.minimum(0.99999 * epsilon / (self.length(image - origin) + 1e-30), 1)
        return jnp.clip(origin + shrink * (image - origin), 0, 1)

    def steepest(self, gradient, image):
        return jnp.cbrt(gradient) / (self.length(jnp.cbrt(gradient)) + 1e-30)

    def on_sphere(self, key, shape):
        return self.steepest(jax.random.normal(key, shape), None)

    def in_ball(self, key, shape):
        return self.on_sphere(key, shape) / 2


@pytest.mark.slow
def test_evaluate_finds_the_exact_distances_in_a_norm_that_it_has_never_seen(monkeypatch):
    monkeypatch.setitem(jt.norms.NORMS, "l4", L4())
    random = np.random.default_rng(0)
    weights, images = random.normal(size=12).astype("f"), random.uniform(0.4, 0.6, (8, 12))
    scores = (images - 0.5) @ weights
    exact = np.abs(scores) / np.linalg.norm(weights, 4 / 3)
    arguments = jax.random.key(0), lambda x: (x - 0.5) @ weights, images, scores > 0, "l4"
    np.testing.assert_allclose(jt.evaluate(*arguments).distance, exact, rtol=0.005)
    epsilon = np.median(exact)
    np.testing.assert_array_equal(jt.evaluate(*arguments, epsilon).success, exact <= epsilon)
