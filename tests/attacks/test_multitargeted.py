"""The multi-targeted search, and the smoothed gradients that it follows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtilt as jt
from jaxtilt.classifiers.differentiation import one_image
from jaxtilt.classifiers.snapshots import snapshot

KEY = jax.random.key(0)
WEIGHTS = np.random.default_rng(0).normal(size=(6, 5)).astype(np.float32)


@pytest.mark.parametrize("relu", [jax.nn.relu, lambda x: jnp.maximum(x, 0)])
def test_smoothing_changes_the_derivative_by_its_formula_and_not_the_logits(relu):
    model = snapshot(lambda x: relu(x @ WEIGHTS), (6,))
    image = np.linspace(0, 1, 6, dtype=np.float32)
    inputs = image.astype(np.float64) @ WEIGHTS

    def total(x, width):
        return one_image(model, x, None, width).sum()

    for width in (0.0, 0.3):
        value, gradient = jax.jit(jax.value_and_grad(total))(image, width)
        slopes = (1 + inputs / (width * np.sqrt(np.mean(inputs**2)) + np.abs(inputs))) / 2
        np.testing.assert_allclose(value, np.maximum(inputs, 0).sum(), rtol=1e-6)
        np.testing.assert_allclose(gradient, WEIGHTS @ slopes, atol=1e-6)


def test_it_finds_the_unlikely_class_behind_a_unit_that_is_switched_off():
    """Class 3 is last, and wins only in a corner of the ball that no true gradient points to."""
    corner = np.where(np.arange(64) % 3, 1, -1).astype(np.float32)

    def model(x):
        along = (x - 0.5) @ corner / 6.4
        hidden = jax.nn.relu(jnp.stack([along - 0.8, x.mean(1)], 1))
        return jnp.stack([4 + 0 * along, 3 + hidden[:, 1], 2 + 0 * along, 25 * hidden[:, 0]], 1)

    images, goal = np.full((3, 64), 0.5, np.float32), jt.untargeted(np.zeros(3, int))
    epsilon = np.float32([0.1, 0.095, 0.02])
    outcome = jt.attack(KEY, jt.attacks.multitargeted(epsilon), model, images, goal)
    assert outcome.success.tolist() == [True, False, False]
    assert outcome.logits[0].argmax() == 3
    # The near miss is worth many runs and comes back at its closest; the hopeless image gets few.
    assert outcome.steps[1] > 3 * outcome.steps[2]
    np.testing.assert_allclose(outcome.surplus[1:], [-0.25, -0.48], atol=1e-3)
