import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxtilt as jt
from jaxtilt.classifiers.adapters import preprocessed
from jaxtilt.masking import bpda, eot, reparameterize

KEY = jax.random.key(0)
X = np.random.default_rng(0).uniform(0.1, 0.9, (3, 6)).astype(np.float32)


def slope(function, x=X):
    return jax.grad(lambda x: function(x).sum())(x)


def brightness(x):
    return 10 * (x.mean(1) - 0.5)


def test_bpda_keeps_the_values_and_swaps_the_derivative():
    cubic = bpda(jnp.round, lambda x: 1e9 * x**3)
    np.testing.assert_array_equal(cubic(X), np.round(X))
    np.testing.assert_allclose(slope(cubic), 3e9 * X**2, rtol=1e-5)
    np.testing.assert_array_equal(slope(bpda(jnp.round)), 1)


def test_bpda_takes_a_numpy_callback():
    def outside(x):
        shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
        return jax.pure_callback(lambda x: np.round(x, 1), shape, x, vmap_method="expand_dims")

    model = preprocessed(brightness, bpda(outside))
    images = np.full((2, 6), 0.4, np.float32)
    assert jt.attack(KEY, jt.attacks.fgsm(0.2), model, images, jt.untargeted([0, 0])).success.all()


def test_success_is_judged_on_the_real_model_not_on_the_approximation():
    model = bpda(lambda x: brightness(x) - 2, brightness)
    images, goal = np.full((1, 6), 0.4, np.float32), jt.untargeted([0])
    assert not jt.attack(KEY, jt.attacks.pgd(0.25), model, images, goal).success[0]
    assert jt.attack(KEY, jt.attacks.pgd(0.35), model, images, goal).success[0]


def test_bpda_and_eot_compose():
    noisy = jt.randomized(lambda key, x: jnp.round(x + jax.random.uniform(key, x.shape) - 0.5))
    smooth = jt.randomized(lambda key, x: x * (1 + jax.random.normal(key, x.shape)))
    both = eot(bpda(noisy, smooth), 4096)
    np.testing.assert_array_equal(both(KEY, X), noisy(KEY, X))
    np.testing.assert_allclose(slope(Partial(both, KEY)), 1, atol=0.07)


def test_eot_differentiates_the_mean_but_is_judged_on_single_draws():
    noisy = jt.randomized(
        lambda key, x: brightness(x) * (1 + 3 * jax.random.normal(key, (len(x),)))
    )
    averaged = eot(noisy, 10_000)
    np.testing.assert_array_equal(averaged(KEY, X), noisy(KEY, X))
    value, _ = jax.vjp(lambda x: averaged(KEY, x), X)
    np.testing.assert_allclose(value, brightness(X), rtol=0.12)
    np.testing.assert_allclose(slope(Partial(averaged, KEY)), 10 / 6, rtol=0.12)


def test_reparameterize_gives_the_derivative_of_the_exact_projection():
    matrix = np.random.default_rng(1).normal(size=(2, 6))
    inverse = np.linalg.pinv(matrix)
    purifier = reparameterize(lambda x: jnp.round(x @ inverse, 2), lambda z: z @ matrix)
    np.testing.assert_allclose(purifier(X), np.round(X @ inverse, 2) @ matrix, atol=1e-5)
    jacobian = jax.jit(jax.jacrev(lambda x: purifier(x[None])[0]))(X[0])
    np.testing.assert_allclose(jacobian, inverse @ matrix, atol=1e-4)


def test_reparameterize_follows_a_curved_decoder():
    circle = reparameterize(
        lambda x: jnp.arctan2(x[:, 1], x[:, 0]), lambda z: jnp.stack([jnp.cos(z), jnp.sin(z)], 1)
    )
    jacobian = jax.jit(jax.jacrev(lambda x: circle(x[None])[0]))(jnp.array([0.6, 0.8]))
    np.testing.assert_allclose(jacobian, np.outer([-0.8, 0.6], [-0.8, 0.6]), atol=1e-5)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: bpda(brightness)(X), ValueError, "give it an approximation"),
        (lambda: bpda(jnp.round, jt.randomized(lambda key, x: x)), TypeError, "randomised"),
        (lambda: eot(brightness), TypeError, "randomized"),
        (lambda: eot(jt.randomized(lambda key, x: x), 0), ValueError, "draws"),
        (lambda: reparameterize(brightness, jnp.sin)(X), ValueError, "decode returns shape"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
