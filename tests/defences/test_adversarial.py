import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.special
from flax import linen as nn

import jaxtilt as jt
from jaxtilt.defences import adversarial_training, n_fgsm, pgd_losses, trades
from jaxtilt.training import Batch, Context, init_state, train_step

KEY = jax.random.key(0)
RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.uniform(0.3, 0.7, (8, 5)).astype(np.float32)
LABELS = np.arange(8) % 2
WEIGHTS = RANDOM.normal(size=5).astype(np.float32)
LINEAR = jt.models.Linear(2)
VARIABLES = {"params": {"Dense_0": {"kernel": WEIGHTS[:, None], "bias": np.zeros(1, np.float32)}}}
BATCH = Batch.of(IMAGES, LABELS, 2)
SIGNS = (1 - 2 * LABELS)[:, None] * np.sign(WEIGHTS)


def apply(transform, progress=1.0, model=LINEAR, variables=VARIABLES, batch=BATCH):
    return jax.jit(lambda: transform(Context(KEY, 0, progress, model, variables), batch))()


@pytest.mark.parametrize(("progress", "radius"), [(0.0, 0), (0.25, 0.1), (0.9, 0.2)])
def test_the_inner_attack_reaches_the_worst_corner_even_after_it_has_succeeded(progress, radius):
    transform = adversarial_training(jt.attacks.pgd(0.2, steps=10), ramp=0.5)
    batch = apply(transform, jnp.float32(progress))
    np.testing.assert_allclose(batch.images, IMAGES + radius * SIGNS, atol=1e-6)
    np.testing.assert_array_equal(batch.targets, BATCH.targets)


def test_n_fgsm_steps_from_strong_noise_and_is_not_projected():
    batch = Batch.of(np.tile(IMAGES, (100, 1)), np.tile(LABELS, 100), 2)
    moved = apply(n_fgsm(0.1, ramp=0.5), jnp.float32(0.25), batch=batch).images - batch.images
    noise = np.sort((moved - 0.05 * np.tile(SIGNS, (100, 1))).ravel())
    np.testing.assert_allclose(noise, np.linspace(-0.1, 0.1, noise.size), atol=0.005)
    large = apply(n_fgsm(1.0)).images
    np.testing.assert_array_equal(large, SIGNS > 0)


def test_only_single_steps_are_checked_by_default():
    one, several = jt.attacks.fgsm(0.1), jt.attacks.pgd(0.1)
    assert adversarial_training(one).check and n_fgsm(0.1).check and trades(one).check
    assert not adversarial_training(several).check and not n_fgsm(0.1, check=False).check


def test_the_check_tells_a_model_that_misleads_one_step_from_a_sound_one():
    def misleading(x):
        """Wrong only between 0.03 and 0.09 from the image, so a step of ε jumps over."""
        return 20 * (jnp.abs(jnp.abs(x[:, :1] - 0.5) - 0.06) - 0.03)

    images, labels = np.full((8, 5), 0.501, np.float32), np.ones(8, int)
    assert n_fgsm(0.1).check.accuracies(KEY, misleading, images, labels) == (1, 0)


def test_batch_norm_is_in_evaluation_mode():
    class Normed(nn.Module):
        @nn.compact
        def __call__(self, x, train=False):
            return nn.Dense(3)(jnp.tanh(4 * nn.BatchNorm(not train)(nn.Dense(6)(x))))

    transform = adversarial_training(jt.attacks.bim(0.2, steps=3))
    variables = Normed().init(KEY, IMAGES)
    whole, part = (
        apply(transform, 1.0, Normed(), variables, Batch.of(IMAGES[:count], LABELS[:count], 3))
        for count in (8, 2)
    )
    assert np.abs(whole.images - IMAGES).max() > 0.1
    np.testing.assert_allclose(whole.images[:2], part.images, atol=1e-6)


def test_trades_matches_a_float64_transcription():
    batch = apply(trades(jt.attacks.pgd(0.2, steps=10, random_start=0.01), beta=3))
    np.testing.assert_array_equal(batch.images, IMAGES)
    shifts = (batch.neighbours - IMAGES) @ WEIGHTS
    np.testing.assert_allclose(np.abs(shifts), 0.2 * np.abs(WEIGHTS).sum(), rtol=1e-5)

    def loss(weights):
        p, q = (scipy.special.expit(np.float64(x) @ weights) for x in (IMAGES, batch.neighbours))
        divergence = scipy.special.rel_entr(p, q) + scipy.special.rel_entr(1 - p, 1 - q)
        return np.mean(-np.log(np.where(LABELS, p, 1 - p)) + 3 * divergence)

    sgd = optax.sgd(1.0)
    state = init_state(KEY, LINEAR, sgd, IMAGES)._replace(variables=VARIABLES)
    state, totals = jax.jit(lambda: train_step(KEY, LINEAR, sgd, state, batch))()
    slopes = [(loss(WEIGHTS + h) - loss(WEIGHTS - h)) / 2e-6 for h in 1e-6 * np.eye(5)]
    assert totals.loss == pytest.approx(loss(WEIGHTS), rel=1e-5)
    kernel = state.variables["params"]["Dense_0"]["kernel"][:, 0]
    np.testing.assert_allclose(WEIGHTS - kernel, slopes, atol=1e-5)


@pytest.mark.parametrize("method", [None, adversarial_training, trades])
def test_training_drops_the_features_that_the_attacker_controls(method):
    """One value is robust but wrong for a tenth of the images; thirty are faint but never wrong."""

    class Centred(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(1, kernel_init=nn.initializers.zeros)(x - 0.5)

    labels = np.arange(200) % 2
    signs = 2 * labels - 1
    images = 0.5 + 0.05 * signs[:, None] * np.ones((200, 31))
    images[:, 0] = 0.5 + 0.5 * np.where(np.arange(200) < 20, -signs, signs)
    transform = method and method(jt.attacks.pgd(0.1, steps=5))
    recipe = jt.Recipe(epochs=30, batch_size=50, learning_rate=0.05)
    variables = jt.train(KEY, Centred(), images, labels, recipe, transform=transform)
    kernel, bias = (variables["params"]["Dense_0"][name] for name in ("kernel", "bias"))
    margins = signs * ((images - 0.5) @ kernel + bias)[:, 0] - 0.1 * np.abs(kernel).sum()
    assert (margins > 0).mean() == pytest.approx(0.9 if method else 0)


def test_pgd_losses_rise_to_the_closed_form():
    classifier = jt.as_classifier(LINEAR, VARIABLES)
    losses = pgd_losses(KEY, classifier, IMAGES, LABELS, epsilon=0.2, steps=[1, 20, 60], restarts=4)
    worst = np.logaddexp(0, (1 - 2 * LABELS) * ((IMAGES + 0.2 * SIGNS) @ WEIGHTS))
    assert losses.shape == (3, 8, 4) and (np.diff(losses, axis=0) >= 0).all()
    assert (losses[0].std(1) > 1e-3).all()
    np.testing.assert_allclose(losses[-1], np.tile(worst[:, None], 4), rtol=1e-5)


def test_an_attack_without_a_bound_is_refused():
    with pytest.raises(TypeError, match="epsilon"):
        adversarial_training(jt.attacks.confidence_ascent())
    with pytest.raises(ValueError, match="ramp"):
        trades(jt.attacks.pgd(0.1), ramp=2)
