"""`evaluate` on linear models, whose robust accuracy is known, and on ones that hide it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxtilt as jt
from jaxtilt.evaluation import stages

KEY = jax.random.key(0)
random = np.random.default_rng(0)
KERNEL = random.normal(size=(16, 4)).astype(np.float32)
IMAGES = random.integers(100, 156, (16, 4, 4, 1)).astype(np.uint8)
PIXELS = IMAGES / np.float32(255)
LOGITS = (PIXELS.reshape(16, -1) - 0.5) @ KERNEL
LABELS = LOGITS.argmax(1)
# The first image is misclassified.
LABELS[0] = (LABELS[0] + 1) % 4


@jax.custom_vjp
def sloped(x, slope):
    return x


sloped.defvjp(lambda x, slope: (x, slope), lambda slope, gradient: (slope * gradient, None))


def linear(kernel, slope, images):
    """`slope` scales the gradient alone."""
    return sloped(images.reshape(len(images), -1) - 0.5, slope) @ kernel


def model(scale=1.0, slope=1.0):
    return Partial(linear, KERNEL * np.float32(scale), np.float32(slope))


def exact(dual):
    """The distance to each class; infinite for the label."""
    lengths = np.linalg.norm(KERNEL.T[None] - KERNEL.T[LABELS, None], dual, axis=-1)
    gaps = np.maximum(LOGITS[np.arange(16), LABELS, None] - LOGITS, 0)
    return np.divide(gaps, lengths, out=np.full_like(gaps, np.inf), where=lengths > 0)


LINF = exact(1).min(1)
EPSILON = float(np.sort(LINF)[7:9].mean())


def assert_consistent(outcome, epsilon):
    np.testing.assert_allclose(outcome.logits.argmax(1), model()(outcome.images).argmax(1))
    np.testing.assert_array_equal(outcome.success, outcome.logits.argmax(1) != LABELS)
    np.testing.assert_array_equal(outcome.success, outcome.distance <= epsilon)
    np.testing.assert_array_equal(outcome.success, outcome.status <= jt.Status.ALREADY_MET)
    assert np.isinf(outcome.distance[~outcome.success]).all()


@pytest.mark.parametrize("scale", [1e-3, 1, 1e4])
def test_the_robust_accuracy_is_exact_at_any_scale(scale):
    outcome = jt.evaluate(KEY, model(scale), IMAGES, LABELS, "linf", EPSILON)
    np.testing.assert_array_equal(outcome.success, LINF <= EPSILON)
    assert np.abs(outcome.images - PIXELS).max() <= EPSILON
    assert (outcome.status[0], outcome.distance[0]) == (jt.Status.ALREADY_MET, 0)
    assert_consistent(outcome, EPSILON)


def test_sound_gradients_spare_most_images_the_gradient_free_attack():
    images = np.random.default_rng(1).uniform(0.3, 0.7, (64, 4, 4, 1)).astype(np.float32)
    run = dict(stages(KEY, model(), images, model()(images).argmax(1), "linf", EPSILON / 4))
    first, last = run["multi-targeted"], run["Square, resumed"]
    assert list(run) == ["multi-targeted", "Square, trial", "Square, resumed"]
    np.testing.assert_array_equal(last.success, first.success)
    assert (~first.success).sum() > 30 and 4 <= (last.steps > first.steps).sum() <= 8
    assert np.median(last.steps[~last.success]) < 60


@pytest.mark.slow
def test_gradients_that_are_right_only_nearby_call_for_square_on_every_image():
    def cliffs(images):
        """Gently away from class 1, until any of four pixels passes a step."""
        x = images.reshape(len(images), -1)
        return 20 * jnp.tanh(1e4 * (x[:, :4] - 0.599)).mean(1) + 19 - 0.1 * (x - 0.5).mean(1)

    images = np.full((24, 4, 4, 1), 0.5, np.float32)
    run = dict(stages(KEY, cliffs, images, np.zeros(24, int), "linf", 0.1))
    *_, last = run.values()
    assert last.success.all()


@pytest.mark.slow
@pytest.mark.parametrize("slope", [0, -1])
def test_useless_gradients_do_not_make_a_model_robust(slope):
    with pytest.warns(UserWarning, match="straight-through"):
        outcome = jt.evaluate(KEY, model(slope=slope), IMAGES, LABELS, "linf", EPSILON)
    np.testing.assert_array_equal(outcome.success, LINF <= EPSILON)


def test_the_curve_from_the_distances_is_the_accuracy_at_each_epsilon():
    distances = jt.evaluate(KEY, model(), IMAGES, LABELS, "linf", effort=3).distance
    np.testing.assert_allclose(distances, LINF, rtol=0.002, atol=1e-6)
    curve = jt.accuracy_curve(distances, [0, EPSILON, 1])
    np.testing.assert_array_equal(curve.accuracy, [15 / 16, 0.5, 0])


def test_the_curve_steps_at_each_distance_and_keeps_failures():
    distances = np.float32([0, 8 / 255, 8 / 255, 0.5, np.inf])
    np.testing.assert_allclose(jt.accuracy_curve(distances), [[0, 8 / 255, 0.5], [0.8, 0.4, 0.2]])
    accuracy = jt.accuracy_curve(distances, [7 / 255, 8 / 255, np.inf]).accuracy
    np.testing.assert_allclose(accuracy, [0.8, 0.4, 0.2])
    with pytest.raises(ValueError, match="distances"):
        jt.accuracy_curve([0.1, np.nan])


def test_a_goal_takes_the_place_of_labels():
    targets = (LOGITS.argmax(1) + 2) % 4
    outcome = jt.evaluate(KEY, model(), IMAGES, jt.targeted(targets), "l2")
    np.testing.assert_array_equal(model()(outcome.images).argmax(1), targets)


@pytest.mark.slow
def test_in_l0_an_image_beyond_epsilon_comes_back_clean():
    def sure(images):
        return model()(images) + 3 * jnp.eye(4)[0]

    labels = np.asarray(sure(PIXELS).argmax(1))
    counts = jt.evaluate(KEY, sure, IMAGES, labels, "l0", effort=10).distance
    outcome = jt.evaluate(KEY, sure, IMAGES, labels, "l0", epsilon=counts.min())
    np.testing.assert_array_equal(outcome.success, counts == counts.min())
    assert not outcome.success.all() and (outcome.status[~outcome.success] > 1).all()
    np.testing.assert_array_equal(outcome.images[~outcome.success], PIXELS[~outcome.success])
    np.testing.assert_allclose(outcome.logits, sure(outcome.images), atol=1e-5)


def test_eight_bit_distances_are_whole_levels():
    outcome = jt.evaluate(KEY, model(), IMAGES, LABELS, "linf", effort=3, eight_bit=True)
    np.testing.assert_array_equal(outcome.distance, np.float32(np.ceil(LINF * 255) / 255))


def test_distances_are_to_the_judges_boundary():
    stand_in = Partial(linear, 30 * KERNEL + 3 * np.sign(KERNEL), np.float32(1))
    outcome = jt.evaluate(KEY, stand_in, IMAGES, LABELS, "linf", judge=model(slope=0), effort=3)
    assert_consistent(outcome, 1)
    assert outcome.success.all() and np.median(outcome.distance[1:] / LINF[1:]) < 1.02


@pytest.mark.slow
def test_a_randomised_model_falls_where_its_mean_does():
    noisy = jt.randomized(lambda key, x: model()(x) + 0.002 * jax.random.normal(key, (len(x), 4)))
    outcome = jt.evaluate(KEY, noisy, IMAGES, LABELS, "linf", EPSILON)
    clear = np.abs(LINF - EPSILON) > 1e-3
    np.testing.assert_array_equal(outcome.success[clear], (LINF <= EPSILON)[clear])


@pytest.mark.parametrize("epsilon", [None, 0.1])
def test_no_images(epsilon):
    outcome = jt.evaluate(KEY, model(), IMAGES[:0], LABELS[:0], "linf", epsilon)
    assert outcome.images.shape == (0, 4, 4, 1)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"norm": "l3"}, "norm must be one of"),
        ({"epsilon": -1}, "epsilon must be at least 0"),
        ({"effort": 0}, "effort"),
        ({"labels": LABELS[:3]}, "16 images but 3"),
        ({"labels": jt.max_loss(LABELS)}, "max_loss"),
    ],
)
def test_bad_arguments_name_their_cause(change, words):
    usual = {"classifier": model(), "images": IMAGES, "labels": LABELS, "epsilon": 0.1}
    with pytest.raises(ValueError, match=words):
        jt.evaluate(KEY, **usual | change)
