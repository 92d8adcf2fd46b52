"""`transfer` between linear models, where the best image for a surrogate is known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxtilt as jt
from jaxtilt import attacks
from jaxtilt.attacks import Status

KEY = jax.random.key(0)
RANDOM = np.random.default_rng(0)
COUNT, SHAPE, EPSILON = 32, (8, 8, 3), 8 / 255
IMAGES = RANDOM.integers(64, 192, (COUNT, *SHAPE)).astype(np.uint8) / np.float32(255)
# Three noisy views of one direction. The first two are surrogates.
FIRST, SECOND, VICTIM = np.float32(RANDOM.normal(size=SHAPE) + RANDOM.normal(size=(3, *SHAPE)))


def linear(weights, images):
    return ((images - 0.5) * weights).sum((1, 2, 3))


SURROGATE = Partial(linear, FIRST)
LABELS = (linear(VICTIM, IMAGES) > 0).astype(int)
# Each image must go this way along the weights.
SIDES = (1 - 2 * LABELS).reshape(-1, 1, 1, 1)


def transfer(
    surrogates=SURROGATE, victim=None, labels=LABELS, norm="linf", epsilon=EPSILON, **more
):
    victim = Partial(linear, VICTIM) if victim is None else victim
    return jt.transfer(KEY, surrogates, victim, IMAGES, labels, norm, epsilon, **more)


def service(seen):
    """The victim as it would be over a network, with a record of what it is sent."""

    def labels(images):
        seen.extend(images)
        return linear(VICTIM, images) > 0

    return jt.external(labels, output="labels", classes=2)


def assert_is(outcome, expected):
    fooled = (linear(VICTIM, expected) > 0) != LABELS
    assert 0 < fooled.sum() < COUNT
    np.testing.assert_allclose(outcome.images, expected, atol=1e-6)
    np.testing.assert_array_equal(outcome.success, fooled)


def test_the_image_is_the_surrogates_exact_worst_case_and_not_on_its_boundary():
    outcome = transfer()
    # The images that only the surrogate gets wrong must be attacked too.
    assert ((linear(FIRST, IMAGES) > 0) != LABELS).any()
    assert_is(outcome, IMAGES + EPSILON * SIDES * np.sign(FIRST))
    np.testing.assert_allclose(outcome.distance, np.where(outcome.success, EPSILON, np.inf), 1e-5)
    np.testing.assert_allclose(outcome.logits[:, 1], linear(VICTIM, outcome.images), atol=1e-4)

    beyond = (linear(FIRST, outcome.images) > 0) != LABELS
    failure = np.where(beyond, Status.NOT_CONFIRMED, Status.OUT_OF_STEPS)
    np.testing.assert_array_equal(outcome.status, np.where(outcome.success, 0, failure))


def test_the_victim_is_sent_the_clean_images_and_the_final_ones_and_nothing_else():
    seen, wrong = [], np.arange(COUNT) < 3
    outcome = transfer(victim=service(seen), labels=np.where(wrong, 1 - LABELS, LABELS))
    np.testing.assert_array_equal(seen, np.concatenate([IMAGES, outcome.images[~wrong]]))
    np.testing.assert_array_equal(outcome.queries, 2 - wrong)
    np.testing.assert_array_equal(outcome.images[wrong], IMAGES[wrong])
    np.testing.assert_array_equal(outcome.status == Status.ALREADY_MET, wrong)
    np.testing.assert_array_equal(outcome.gradients, 20 * ~wrong)
    np.testing.assert_array_equal(outcome.success, wrong | transfer().success)
    assert not outcome.distance[wrong].any()


@pytest.mark.slow
def test_a_target_is_reached_for_in_l2():
    outcome = transfer(labels=jt.targeted(1 - LABELS), norm="l2", epsilon=0.3)
    assert_is(outcome, IMAGES + 0.3 * SIDES * FIRST / np.linalg.norm(FIRST))


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_surrogates_weigh_alike_at_any_scale(scale):
    outcome = transfer([SURROGATE, Partial(linear, scale * SECOND)])
    mean = FIRST / np.linalg.norm(FIRST) + SECOND / np.linalg.norm(SECOND)
    assert_is(outcome, IMAGES + EPSILON * SIDES * np.sign(mean))


@pytest.mark.slow
def test_a_patch_needs_no_epsilon_and_keeps_to_eight_bits():
    mask = np.zeros(SHAPE, bool)
    mask[:1, :2] = True
    outcome = transfer(epsilon=None, mask=mask, eight_bit=True)
    assert_is(outcome, np.where(mask, SIDES * FIRST > 0, IMAGES))
    np.testing.assert_array_equal(outcome.images[:, ~mask], IMAGES[:, ~mask])
    levels = np.abs(outcome.images - IMAGES).max((1, 2, 3)) * 255
    expected = np.float32(levels.round()) / np.float32(255)
    np.testing.assert_array_equal(outcome.distance[outcome.success], expected[outcome.success])


@pytest.mark.slow
def test_models_may_give_probabilities_or_be_random():
    def probabilities(images):
        return jax.nn.softmax(jnp.outer(50 * SURROGATE(images), jnp.array([0, 1])))

    def moody(key, images):
        return linear(VICTIM, images) * jnp.where(jax.random.uniform(key) < 0.1, -1, 1)

    noisy = jt.randomized(lambda key, x: SURROGATE(x) + jax.random.normal(key, (len(x),)))
    outcome = transfer([probabilities, noisy], jt.randomized(moody))
    assert_is(outcome, IMAGES + EPSILON * SIDES * np.sign(FIRST))
    assert (outcome.queries == 30).all()


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"surrogates": []}, ValueError, "at least one surrogate"),
        ({"surrogates": service([])}, TypeError, "needs gradients"),
        ({"surrogates": [SURROGATE, lambda x: x[:, 0, 0]]}, ValueError, r"classes: \[2, 3\]"),
        ({"epsilon": None}, TypeError, "needs an epsilon"),
        ({"epsilon": 8}, ValueError, "8/255"),
        ({"norm": "l0"}, ValueError, "norm"),
        ({"method": "pgd"}, ValueError, "one of adaptive_warp"),
        ({"method": attacks.bsr(0.1)}, TypeError, "a function of epsilon"),
        ({"method": lambda *_: attacks.ddn()}, ValueError, "within epsilon"),
        ({"labels": jt.max_loss(LABELS)}, ValueError, "can be met"),
        ({"labels": LABELS + 2}, ValueError, "2 classes"),
        ({"mask": np.ones(5)}, ValueError, "does not fit"),
    ],
)
def test_a_mistake_is_named_before_the_victim_is_asked(arguments, error, words):
    seen = []
    with pytest.raises(error, match=words):
        transfer(victim=service(seen), **arguments)
    assert not seen


def test_a_victim_that_cannot_judge_is_refused():
    with pytest.raises(ValueError, match="victim has 3 classes"):
        transfer(victim=lambda x: x[:, 0, 0])
    with pytest.raises(ValueError, match="NaN"):
        transfer(victim=Partial(linear, np.nan * VICTIM))
    with pytest.raises(ValueError, match="only labels"):
        transfer(victim=service([]), labels=jt.untargeted(LABELS, margin=1))
