import jax
import numpy as np
import pytest

from jaxtilt import norms

RANDOM = np.random.default_rng(0)
ORIGINS = RANDOM.uniform(-0.3, 1.3, (200, 12)).clip(0, 1).astype(np.float32)
MOVED = (ORIGINS + RANDOM.standard_normal((200, 12)) * (RANDOM.random((200, 12)) < 0.7)).astype("f")


@pytest.mark.parametrize(("norm", "order"), [("l0", 0), ("l1", 1), ("l2", 2), ("linf", np.inf)])
@pytest.mark.parametrize("epsilon", [0, 0.1, 3])
def test_projection_lands_in_the_ball_and_the_box_and_then_stays(norm, order, epsilon):
    expected = np.linalg.norm(MOVED - ORIGINS, order, axis=1)
    np.testing.assert_allclose(norms.distance(MOVED, ORIGINS, norm), expected, rtol=1e-6)

    project = jax.vmap(lambda x, origin: norms.project(x, origin, norm, np.float32(epsilon)))
    inside = project(MOVED, ORIGINS)
    assert 0 <= inside.min() <= inside.max() <= 1
    assert norms.distance(inside, ORIGINS, norm).max() <= np.float32(epsilon)
    np.testing.assert_array_equal(project(inside, ORIGINS), inside)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_normalising_survives_any_scale(scale):
    np.testing.assert_allclose(norms.normalize(np.float32([3, -4]) * scale), [0.6, -0.8], rtol=1e-6)
    assert norms.normalize(np.zeros(2, "f")).tolist() == [0, 0]


def test_failures_count_as_infinite_in_a_median():
    assert norms.median(np.array([1, np.inf, np.inf])) == np.inf
    assert norms.median(np.array([1, 2, 4, np.inf])) == 3
