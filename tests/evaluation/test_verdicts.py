"""One rule decides whether an image is fooled: the model's own argmax."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxtilt as jt
from jaxtilt.classifiers import prediction
from jaxtilt.classifiers.snapshots import snapshot
from jaxtilt.core import jaxprs

KEY = jax.random.key(0)
random = np.random.default_rng(0)
IMAGES = random.integers(77, 178, (16, 8, 8, 3)).astype(np.float32) / 255
KERNEL = random.normal(size=(192, 10)).astype(np.float32)
LOGITS = (IMAGES.reshape(16, -1) - 0.5) @ KERNEL


def linear(kernel, images):
    return (images.reshape(len(images), -1) - 0.5) @ kernel


def shifted(kernel, classes, fill, offset, images):
    return jnp.where(jnp.arange(10) < classes, linear(kernel, images) + offset, fill)


def model(classes=10, fill=0, offset=0, scale=1):
    return Partial(shifted, KERNEL * np.float32(scale), *np.float32([classes, fill, offset]))


def exact(classes):
    """The labels among the first classes, and each image's distance in L∞."""
    labels = LOGITS[:, :classes].argmax(1)
    gaps = LOGITS[range(16), labels, None] - LOGITS[:, :classes]
    slopes = np.abs(KERNEL.T[None, :classes] - KERNEL.T[labels, None]).sum(-1)
    return labels, np.divide(gaps, slopes, out=np.full_like(gaps, np.inf), where=slopes > 0).min(1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("classes", "fill", "offset", "scale"),
    [
        (5, -1e9, 0, 1),
        (5, -1e4, 0, 1),
        (3, -np.inf, 0, 1),
        (2, np.finfo(np.float32).min, 0, 1),
        (10, 0, 1e3, 1),
        (5, -1e9, -1e3, 1),
        (5, -1e9, 0, 1e-12),
        (10, 0, 0, 1e12),
    ],
)
def test_masks_offsets_and_scales_change_no_result(classes, fill, offset, scale):
    classifier, (labels, truth) = model(classes, fill, offset, scale), exact(classes)
    found = jt.evaluate(KEY, classifier, IMAGES, labels, effort=3).distance
    np.testing.assert_allclose(found, truth, rtol=0.01, atol=2e-6)
    epsilon = np.sort(truth)[7:9].mean()
    outcome = jt.evaluate(KEY, classifier, IMAGES, labels, epsilon=epsilon)
    np.testing.assert_array_equal(outcome.success, truth <= epsilon)
    assert not outcome.notes


def test_sixteen_bit_logits_are_judged_by_their_own_argmax():
    def coarse(images):
        return (linear(KERNEL, images) + 30).astype(jnp.bfloat16)

    labels, epsilon = np.asarray(coarse(IMAGES).argmax(1)), np.median(exact(10)[1])
    outcome = jt.attack(KEY, jt.attacks.pgd(epsilon), coarse, IMAGES, jt.untargeted(labels))
    np.testing.assert_array_equal(outcome.success, coarse(outcome.images).argmax(1) != labels)
    assert (outcome.success & (outcome.surplus <= 0.125)).any() and not outcome.success.all()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_logits_that_are_not_finite_on_a_clean_image_are_an_error(value):
    def broken(value, images):
        return jnp.where(images[:, 0, 0, :1] == 0, value, linear(KERNEL, images))

    classifier, labels, images = Partial(broken, np.float32(value)), exact(10)[0], IMAGES.copy()
    images[9, 0, 0, 0] = 0
    for call in (
        lambda: jt.accuracy(classifier, images, labels),
        lambda: jt.evaluate(KEY, classifier, images, labels),
        lambda: jt.attack(KEY, jt.attacks.fgsm(0.1), classifier, images, jt.untargeted(labels)),
    ):
        with pytest.raises(ValueError, match="NaN or infinite logits, first for image 9"):
            call()


def test_a_binary_model_may_end_in_squeeze():
    def squeezed(images):
        return linear(KERNEL[:, :1], images).squeeze()

    found = jt.evaluate(KEY, squeezed, IMAGES, LOGITS[:, 0] > 0).distance
    np.testing.assert_allclose(found, np.abs(LOGITS[:, 0]) / np.abs(KERNEL[:, 0]).sum(), rtol=0.01)


def test_verdicts_ask_for_full_precision():
    equations = jaxprs.walk(snapshot(jax.jit(model()), (8, 8, 3)).program.trace.jaxpr)
    (product,) = [e for e, _ in equations if e.primitive.name == "dot_general"]
    assert set(product.params["precision"]) == {jax.lax.Precision.HIGHEST}


@pytest.mark.slow
def test_each_image_may_have_its_own_epsilon():
    labels, truth = exact(10)
    epsilons = truth * np.resize([0.9, 1.1], 16)
    outcome = jt.evaluate(KEY, model(), IMAGES, labels, epsilon=epsilons)
    np.testing.assert_array_equal(outcome.success, epsilons > truth)

    @jax.jit
    def worst(epsilons):
        method = jt.attacks.pgd(epsilons, steps=5, step_size=epsilons / 2)
        return jt.perturb(KEY, method, model(), IMAGES, jt.max_loss(labels))

    moved = np.abs(worst(epsilons).images - IMAGES).max((1, 2, 3))
    np.testing.assert_allclose(moved, epsilons, atol=1e-6)
    assert (worst(np.full(16, 8.0)).status == jt.Status.INVALID_INPUT).all()
    with pytest.raises(ValueError, match=r"16 images, but .* has 3 values"):
        worst(epsilons[:3])


@pytest.mark.parametrize(
    "call",
    [
        lambda: jt.evaluate(KEY, model(), IMAGES, exact(10)[0], "linf", 8),
        lambda: jt.evaluate(KEY, model(), IMAGES, exact(10)[0], "l2", 128),
        lambda: jt.diagnose(KEY, model(), IMAGES, exact(10)[0], epsilon=8),
        lambda: jt.attacks.pgd(8),
        lambda: jt.attacks.square(np.array([0.1, 8])),
    ],
)
def test_an_epsilon_in_grey_levels_is_refused(call):
    with pytest.raises(ValueError, match=r"8 grey levels as \d+/255"):
        call()


def test_a_scan_counts_once_for_each_pass_in_the_batch_size():
    def block(x, _=None):
        return jnp.tanh(jnp.tile(x, 64)).reshape(len(x), 64, -1).mean(1), None

    def unrolled(x):
        for _ in range(24):
            x, _ = block(x)
        return x

    images = np.zeros((1, 64), np.float32)
    looped = prediction.batch_size(lambda x: jax.lax.scan(block, x, length=24)[0], images)
    assert looped == prediction.batch_size(unrolled, images) <= 8
