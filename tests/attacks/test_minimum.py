"""DDN, FMN, σ-zero and the attack behind `evaluate`, beyond the contract."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from scipy.optimize import brentq

import jaxtilt as jt
from jaxtilt import attacks

KEY = jax.random.key(0)
random = np.random.default_rng(0)
KERNEL = (random.normal(size=(60, 6)) * np.linspace(0.7, 1.4, 6)).astype(np.float32)
# A third of the pixels sit at 0 or 1.
IMAGES = random.uniform(-0.25, 1.25, (16, 60)).clip(0, 1).astype(np.float32)


def linear(kernel, images):
    return (images - 0.5) @ kernel


LOGITS = linear(KERNEL.astype(np.float64), IMAGES)
LABELS = LOGITS.argmax(1)


def exact(norm, image, weight, gap):
    """The shortest change within the box that gains `gap` along `weight`."""
    room = np.where(weight > 0, 1 - image, image)
    if norm == "l0":
        return (np.sort(np.abs(weight) * room)[::-1].cumsum() <= gap).sum() + 1
    shape = np.abs(weight) if norm == "l2" else np.ones_like(weight)
    size = brentq(lambda s: np.abs(weight) @ np.minimum(s * shape, room) - gap, 0, 1e6)
    return np.linalg.norm(np.minimum(size * shape, room), 2 if norm == "l2" else np.inf)


def nearest(norm):
    return np.array(
        [
            min(
                exact(norm, image, KERNEL[:, rival] - KERNEL[:, label], z[label] - z[rival])
                for rival in range(6)
                if rival != label
            )
            for image, z, label in zip(IMAGES, LOGITS, LABELS, strict=True)
        ]
    )


def distances(method, classifier=None, images=IMAGES, labels=LABELS):
    classifier = Partial(linear, KERNEL) if classifier is None else classifier
    return jt.attack(KEY, method, classifier, images, jt.untargeted(labels)).distance


@pytest.mark.parametrize("norm", ["l2", "linf", "l0"])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_the_nearest_of_many_classes_is_found_within_the_box(norm, scale):
    classifier, truth = Partial(linear, KERNEL * np.float32(scale)), nearest(norm)
    quick = distances(attacks.minimum_norm(norm), classifier) / truth
    thorough = distances(attacks.minimum_norm(norm, effort=5), classifier) / truth
    assert np.median(quick) < 1.002 and (quick >= thorough).all()
    assert thorough.min() >= 1 and thorough.max() < 1.005


def test_an_unlikely_class_behind_a_black_pixel_is_found():
    def backdoored(images):
        return linear(KERNEL, images).at[:, 0].add(300 * jax.nn.relu(images[:, 0]) - 20)

    images = IMAGES * (np.arange(60) > 0)
    logits = np.asarray(backdoored(jnp.asarray(images)))
    found = distances(attacks.minimum_norm(), backdoored, images, logits.argmax(1))
    assert np.median(found / ((logits.max(1) - logits[:, 0]) / 300)) < 1.01


def test_a_model_that_thresholds_its_pixels_falls_to_the_few_that_it_takes():
    """Four of the black pixels must pass one half. Where they start, the slope is 10⁻⁵."""

    def thresholded(images):
        return jax.nn.sigmoid(30 * (images[:, :12] - 0.5)).sum(1) - 3.5

    arguments = thresholded, np.zeros((1, 60), np.float32), [0]
    assert distances(attacks.minimum_norm("l0"), *arguments)[0] == 4
    assert distances(attacks.minimum_norm("linf"), *arguments)[0] == pytest.approx(0.4704, rel=0.01)


def test_ddn_follows_its_equations():
    image, weight = IMAGES[0].astype(np.float64), KERNEL[:, 0].astype(np.float64)
    bias, steps = -(image - 0.5) @ weight - 5, 30
    delta, radius, best = np.zeros(60), 1.0, np.inf
    for k in range(steps):
        met = (image + delta - 0.5) @ weight + bias > 0
        best = min(best, np.linalg.norm(delta)) if met else best
        radius *= 0.95 if met else 1.05
        rate = 0.01 + 0.99 * (1 + np.cos(np.pi * k / steps)) / 2
        delta = delta + rate * weight / np.linalg.norm(weight)
        delta = np.clip(image + radius * delta / np.linalg.norm(delta), 0, 1) - image
    found = distances(
        attacks.ddn(steps=steps), lambda x: linear(KERNEL[:, 0], x) + bias, IMAGES[:1], [0]
    )
    assert found[0] == pytest.approx(best, rel=1e-4)


@pytest.mark.parametrize(
    ("method", "ratio"),
    [(attacks.fmn("l2"), 1.01), (attacks.fmn("linf"), 1.01), (attacks.sigma_zero(), 1)],
    ids=["fmn_l2", "fmn_linf", "sigma_zero"],
)
def test_the_published_attacks_never_fail_at_the_edge_of_the_box(method, ratio):
    found = distances(method) / nearest(method.norm)
    assert np.isfinite(found).all() and np.median(found) <= ratio


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: attacks.minimum_norm("l3"), "norm"),
        (lambda: attacks.minimum_norm(effort=0), "effort"),
        (lambda: attacks.fmn("l0"), "norm"),
        (lambda: attacks.ddn(gamma=1), "gamma"),
        (lambda: attacks.sigma_zero(sigma=0), "sigma"),
    ],
)
def test_bad_settings_are_named(make, words):
    with pytest.raises(ValueError, match=words):
        make()


@pytest.mark.slow
@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_the_least_likely_of_many_classes_is_reached_nearly_as_well_as_at_high_effort(norm):
    random, shapes = np.random.default_rng(1), [(192, 128), (128, 128), (128, 300)]
    weights = [random.normal(0, rows**-0.5, (rows, size)).astype("f") for rows, size in shapes]
    relu = jax.nn.relu
    model = Partial(lambda w, x: relu(relu((x - 0.5) @ w[0]) @ w[1]) @ w[2], weights)
    images = random.uniform(0.3, 0.7, (32, 192)).astype(np.float32)
    goal = jt.targeted(jt.predict(model, images).argmin(1))
    quick, thorough = (jt.evaluate(KEY, model, images, goal, norm, effort=n) for n in (1, 10))
    assert np.quantile(quick.distance / thorough.distance, 0.9) < 1.15


@pytest.mark.slow
def test_no_hard_target_among_hundreds_of_classes_ends_several_times_too_far():
    """A narrow network, in which the margin stalls for dozens of steps."""
    random, shapes = np.random.default_rng(7), [(192, 64), (64, 64), (64, 400)]
    weights = [random.normal(0, rows**-0.5, (rows, size)).astype("f") for rows, size in shapes]
    relu = jax.nn.relu
    model = Partial(lambda w, x: relu(relu((x - 0.5) @ w[0]) @ w[1]) @ w[2], weights)
    images = random.uniform(0.3, 0.7, (32, 192)).astype(np.float32)
    goal, method = jt.targeted(jt.predict(model, images).argmin(1)), attacks.minimum_norm
    quick, thorough = (
        jt.attack(KEY, method("linf", effort=n), model, images, goal) for n in (1, 8)
    )
    assert (quick.distance < 1.6 * thorough.distance).all()
    # The corners of the box, where a search that runs away ends, are 0.7 away.
    assert np.sort(quick.distance)[-2] < 0.2
