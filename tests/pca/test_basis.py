import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtilt as jt

RANDOM = np.random.default_rng(0)
P = np.linalg.qr(RANDOM.normal(size=(6, 6)))[0]
MEAN, ROWS = RANDOM.random(6), RANDOM.random((4, 6))
VARIANCES = np.array([16, 8, 4, 2, 2, 0]) / 32
BASIS = jt.Basis(*(jnp.asarray(part, jnp.float32) for part in (MEAN, P, VARIANCES)))


@pytest.mark.parametrize(
    ("part", "indices"),
    [
        (lambda basis: basis, [0, 1, 2, 3, 4, 5]),
        (lambda basis: basis.leading(2), [0, 1]),
        (lambda basis: basis.flattest(2), [5, 4]),
        (lambda basis: basis.flattest(6), [5, 4, 3, 2, 1, 0]),
        (lambda basis: basis.flattest(0), []),
        (lambda basis: basis.select(np.arange(6) % 2 == 1), [1, 3, 5]),
    ],
)
def test_a_part_of_a_basis_projects_on_its_own_components(part, indices):
    part, columns = part(BASIS), P[:, indices]
    coordinates = (ROWS - MEAN) @ columns
    assert part.size == 6 and part.variances.tolist() == VARIANCES[indices].tolist()
    np.testing.assert_allclose(part.columns(), columns, atol=1e-6)
    np.testing.assert_allclose(part.project(ROWS), coordinates, atol=1e-6)
    nearest = MEAN + coordinates @ columns.T
    np.testing.assert_allclose(part.unproject(coordinates), nearest, atol=1e-6)


def test_tilted_components_lean_towards_the_flattest():
    expected = np.stack([P[:, 0] + 3 * P[:, 5], P[:, 1] + 2 * P[:, 4]], 1)
    tilted = BASIS.tilted(jnp.array([3.0, 2.0]))
    np.testing.assert_allclose(tilted.coordinates(ROWS), ROWS @ expected, atol=1e-5)


@pytest.mark.parametrize(("share", "count"), [(0, 1), (0.12, 2), (0.125, 3), (1, 6)])
def test_the_tail_holds_at_most_its_share_inside_and_outside_jit(share, count):
    expected = (np.arange(6) >= 6 - count).tolist()
    assert BASIS.tail(share).tolist() == expected
    assert jax.jit(jt.Basis.tail)(BASIS, share).tolist() == expected
    assert jax.jit(lambda: jt.auditing.low_variance(BASIS, share))().tolist() == expected
