"""L1 inside the pixel box, against float64 solvers."""

import jax
import numpy as np
import pytest
from scipy import optimize, stats

from jaxtilt.norms.l1 import L1

RANDOM = np.random.default_rng(0)
# A third of the values sit at 0 or 1.
ORIGINS = RANDOM.uniform(-0.25, 1.25, (8, 6, 5, 3)).clip(0, 1).astype(np.float32)
NOISE = RANDOM.normal(size=ORIGINS.shape).astype(np.float32)
_project = jax.jit(jax.vmap(L1.project, (0, 0, None)))
_first_stride = jax.jit(jax.vmap(lambda g, x, size: L1.stride(g, x, x, size), (0, 0, None)))


def nearest(image, origin, epsilon):
    """By the multiplier of the ball's constraint, which Brent's method finds."""
    image, origin = np.float64(image), np.float64(origin)

    def point(multiplier):
        delta = image - origin
        return np.clip(origin + np.sign(delta) * np.maximum(np.abs(delta) - multiplier, 0), 0, 1)

    def excess(multiplier):
        return np.abs(point(multiplier) - origin).sum() - epsilon

    return point(optimize.brentq(excess, 0, 1e3, xtol=1e-14) if excess(0) > 0 else 0)


def most_gain(gradient, origin, size):
    """The linear programme over each value's rise and fall."""
    gradient, origin = np.float64(gradient).ravel(), np.float64(origin).ravel()
    bounds = [(0, room) for room in (*(1 - origin), *origin)]
    slopes = np.concatenate([gradient, -gradient])
    return -optimize.linprog(-slopes, np.ones((1, len(slopes))), [size], bounds=bounds).fun


@pytest.mark.parametrize("scale", [1e-3, 0.3, 30])
@pytest.mark.parametrize("epsilon", [0, 1e-3, 0.5, 7, 100])
@pytest.mark.parametrize("moves", [NOISE, np.sign(NOISE)], ids=["distinct", "tied"])
def test_the_projection_is_the_nearest_point_of_the_ball_and_the_box(moves, scale, epsilon):
    images = ORIGINS + np.float32(scale) * moves
    found = np.asarray(_project(images, ORIGINS, np.float32(epsilon)))
    expected = np.array([nearest(*pair, epsilon) for pair in zip(images, ORIGINS, strict=True)])
    np.testing.assert_allclose(found, expected, atol=2e-5 * max(scale, 1))
    assert 0 <= found.min() <= found.max() <= 1
    assert np.abs(np.float64(found) - ORIGINS).sum((1, 2, 3)).max() <= epsilon

    # The nearest point is the one from which no point of the set lies further along the residual.
    residual = images[0] - expected[0]
    gain = np.sum(residual * (expected[0] - ORIGINS[0]))
    assert gain == pytest.approx(most_gain(residual, ORIGINS[0], epsilon), rel=1e-4, abs=1e-9)


@pytest.mark.parametrize("size", [0.2, 5, 200])
@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_the_first_step_gains_as_much_as_a_linear_programme(size, scale):
    moves = np.asarray(_first_stride(np.float32(scale) * NOISE, ORIGINS, np.float32(size)))
    assert 0 <= (ORIGINS + moves).min() <= (ORIGINS + moves).max() <= 1
    expected = [most_gain(*pair, size) for pair in zip(NOISE, ORIGINS, strict=True)]
    np.testing.assert_allclose((NOISE * moves).sum((1, 2, 3)), expected, rtol=1e-5)


def test_a_later_step_moves_a_third_as_many_values_as_have_changed():
    origin, gradient = np.full(90, 0.5, np.float32), NOISE[0].ravel()
    move = np.asarray(
        jax.jit(L1.stride)(gradient, origin + 0.01 * (np.arange(90) < 30), origin, 1.0)
    )
    assert set(np.flatnonzero(move)) == set(np.argsort(-np.abs(gradient))[:10])
    assert np.abs(move).sum() == pytest.approx(1, rel=1e-5) and (move * gradient >= 0).all()


def test_random_points_are_uniform_in_the_ball_or_its_corners():
    draw = jax.jit(jax.vmap(lambda key: (L1.in_ball(key, (3,)), L1.on_sphere(key, (3,)))))
    inside, corners = map(np.asarray, draw(jax.random.split(jax.random.key(0), 2000)))
    assert stats.kstest(np.abs(inside).sum(1) ** 3, "uniform").pvalue > 0.01
    assert np.abs(inside.mean(0)).max() < 0.03
    assert len(np.unique(corners, axis=0)) == 6 and (np.abs(corners).sum(1) == 1).all()
