"""DeepFool, JSMA and Carlini-Wagner, against exact solutions on linear models with a pixel box."""

import itertools
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from scipy import optimize

import jaxtilt as jt
from jaxtilt import attacks
from jaxtilt.attacks import Status
from jaxtilt.attacks.methods.jsma import salient_pair
from jaxtilt.norms import changed_pixels, distance

KEY = jax.random.key(0)
random = np.random.default_rng(0)
SHAPE, SIZE, CLASSES = (4, 4, 3), 48, 4
WEIGHTS = random.normal(size=(SIZE, CLASSES)).astype(np.float32)
IMAGES = random.uniform(-0.2, 1.2, (8, *SHAPE)).clip(0, 1).astype(np.float32)


def linear(weights, images):
    return (images.reshape(len(images), -1) - 0.5) @ weights


MODEL = Partial(linear, WEIGHTS)
LABELS = np.asarray(MODEL(IMAGES)).argmax(1)
TARGETS = (LABELS + 1) % CLASSES


def nearest(image, target, rivals, norm, margin):
    """The exact distance within the box at which `target` leads all of `rivals` by `margin`."""
    x = np.float64(image).ravel()
    slopes = np.float64(WEIGHTS[:, [target]] - WEIGHTS[:, rivals]).T
    gaps = margin - slopes @ (x - 0.5)
    if norm == "l2":
        solution = optimize.minimize(
            lambda delta: (delta @ delta, 2 * delta),
            0 * x,
            jac=True,
            method="SLSQP",
            bounds=optimize.Bounds(-x, 1 - x),
            constraints=optimize.LinearConstraint(slopes, gaps),
            tol=1e-10,
        )
        return solution.fun**0.5
    # The variables are δ, and then either one bound for all of it or a switch for each value.
    bounds = np.ones((SIZE, 1)) if norm == "linf" else np.eye(SIZE)
    extra = np.ones(bounds.shape[1])
    rows = np.block(
        [[slopes, 0 * bounds[: len(gaps)]], [np.eye(SIZE), bounds], [-np.eye(SIZE), bounds]]
    )
    return optimize.milp(
        np.r_[0 * x, extra],
        integrality=np.r_[0 * x, extra * (norm == "l0")],
        bounds=optimize.Bounds(np.r_[-x, 0 * extra], np.r_[1 - x, extra]),
        constraints=optimize.LinearConstraint(rows, np.r_[gaps, 0 * x, 0 * x]),
    ).fun


@cache
def exact(norm, targeted, margin=0.0):
    def one(image, label, target):
        if targeted:
            return nearest(image, target, np.delete(range(CLASSES), target), norm, margin)
        rivals = np.delete(range(CLASSES), label)
        return min(nearest(image, rival, [label], norm, margin) for rival in rivals)

    return np.array(list(map(one, IMAGES, LABELS, TARGETS)))


def ratios(method, targeted, margin=0.0, scale=1):
    goal = jt.targeted(TARGETS, margin=margin) if targeted else jt.untargeted(LABELS, margin=margin)
    outcome = jt.perturb(KEY, method, Partial(linear, scale * WEIGHTS), IMAGES, goal)
    found = np.asarray(outcome.distance) / exact(method.norm, targeted, margin)
    assert (found > 1 - 1e-4).all()
    return found


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_deepfool_comes_within_its_overshoot_of_the_nearest_boundary(norm):
    assert ratios(attacks.deepfool(norm, rivals=3), targeted=False).max() < 1.03


def test_deepfool_with_the_papers_settings_takes_one_step_on_a_linear_model():
    images, method = 0.45 + IMAGES / 10, attacks.deepfool(rivals=9, pace=1)
    outcome = jt.perturb(KEY, method, MODEL, images, jt.untargeted(LABELS))
    for image, label, found in zip(images, LABELS, outcome.images, strict=True):
        slopes = np.delete(WEIGHTS - WEIGHTS[:, [label]], label, axis=1)
        moves = slopes * -((image.ravel() - 0.5) @ slopes) / (slopes**2).sum(0)
        shortest = moves[:, np.linalg.norm(moves, axis=0).argmin()]
        np.testing.assert_allclose((found - image).ravel(), 1.02 * shortest, atol=1e-5)
    assert (outcome.steps == 2).all() and (outcome.gradients == 6).all()


def test_targeted_deepfool_reaches_its_target():
    assert np.median(ratios(attacks.deepfool(), targeted=True)) < 1.1


@pytest.mark.parametrize("targeted", [False, True])
@pytest.mark.parametrize(
    ("norm", "usual", "most"), [("l2", 1.01, 1.1), ("linf", 1.01, 1.1), ("l0", 1, 1.5)]
)
def test_carlini_wagner_finds_the_exact_distance_at_any_scale(norm, usual, most, targeted):
    method = attacks.carlini_wagner(norm)
    for found in (
        ratios(method, targeted, scale=1e-4),
        ratios(method, targeted, scale=1e4),
        ratios(method, targeted, margin=2.0),
    ):
        assert np.median(found) <= usual + 1e-6 and found.max() <= most


@pytest.mark.parametrize(
    ("norm", "settings", "usual"),
    [
        ("l2", {"steps": 1000}, 1.02),
        ("linf", {"steps": 500, "learning_rate": 0.02, "constant": 0.01, "searches": 8}, 1.15),
        ("l0", {"steps": 300, "learning_rate": 0.05, "constant": 0.01, "searches": 12}, 1.34),
    ],
)
def test_the_literal_carlini_wagner_comes_near_too(norm, settings, usual):
    found = ratios(attacks.carlini_wagner_literal(norm, **settings), targeted=True)
    assert np.isfinite(found).all() and np.median(found) <= usual


def test_the_literal_linf_attack_ends_at_a_bound_of_one_grey_level():
    """Adam's first step moves the pixel by 0.0025 and succeeds, so τ falls below 1/256 at once."""

    def classifier(x):
        return 1e3 * (x[:, 0] - 0.501)

    method = attacks.carlini_wagner_literal("linf", constant=1.0)
    found = jt.attack(KEY, method, classifier, np.full((1, 1), 0.5, "f"), jt.targeted([1]))
    assert found.distance[0] == pytest.approx(0.0025, rel=0.01) and found.steps[0] <= 3


def test_the_literal_carlini_wagner_is_adam_on_tanh_variables():
    method = attacks.carlini_wagner_literal(steps=20, searches=1, constant=0.5)
    images, goal = 0.1 + 0.8 * IMAGES, jt.targeted(TARGETS, margin=100.0)
    found = jt.perturb(KEY, method, MODEL, images, goal).images
    x = np.float64(images).reshape(8, -1)
    w, mean, square = np.arctanh(2 * x - 1), 0, 0
    for count in range(1, 21):
        now = (np.tanh(w) + 1) / 2
        rivals = np.where(np.eye(CLASSES)[TARGETS], -np.inf, (now - 0.5) @ WEIGHTS).argmax(1)
        gradient = 2 * (now - x) + 0.5 * (WEIGHTS[:, rivals] - WEIGHTS[:, TARGETS]).T
        gradient *= (1 - np.tanh(w) ** 2) / 2
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        w -= 0.01 * mean / (1 - 0.9**count) / (np.sqrt(square / (1 - 0.999**count)) + 1e-8)
    np.testing.assert_allclose(found.reshape(8, -1), (np.tanh(w) + 1) / 2, atol=1e-4)


def test_l0_per_pixel_changes_fewer_pixels_but_more_values():
    values, pixels = (
        jt.perturb(
            KEY, attacks.carlini_wagner("l0", per_pixel=whole), MODEL, IMAGES, jt.targeted(TARGETS)
        )
        for whole in (False, True)
    )
    assert pixels.success.all() and pixels.distance.sum() > values.distance.sum()
    assert changed_pixels(pixels.images, IMAGES).sum() < changed_pixels(values.images, IMAGES).sum()


def exhaustive_pair(a, b, allowed):
    best, found = 0, None
    for p, q in itertools.combinations(np.flatnonzero(allowed), 2):
        if a[p] + a[q] > 0 and b[p] + b[q] > 0 and (a[p] + a[q]) * (b[p] + b[q]) > best:
            best, found = (a[p] + a[q]) * (b[p] + b[q]), {p, q}
    return found


@pytest.mark.parametrize("correlation", [1, 0, -1, -10, -1000])
def test_the_salient_pair_is_that_of_an_exhaustive_search(correlation):
    random, search = np.random.default_rng(1), jax.jit(salient_pair)
    for _ in range(100):
        a = np.float32(random.normal(random.normal(), size=30))
        b = np.float32(correlation * a + random.normal(size=30))
        allowed = random.random(30) < random.random()
        pair, found = search(a, b, allowed)
        expected = exhaustive_pair(np.float64(a), np.float64(b), allowed)
        assert (set(pair.tolist()) if found else None) == expected


@pytest.mark.parametrize(
    ("on", "theta", "targeted"),
    [
        ("logits", 1, True),
        ("logits", -0.4, False),
        ("probabilities", 1, False),
        ("probabilities", 0.4, True),
    ],
)
def test_jsma_follows_its_transcription(on, theta, targeted):
    def outputs(x):
        logits = MODEL(x[None])[0]
        return logits if on == "logits" else jax.nn.softmax(logits)

    classes, jacobian = TARGETS if targeted else LABELS, jax.jit(jax.jacobian(outputs))
    goal = (jt.targeted if targeted else jt.untargeted)(classes)
    outcome = jt.perturb(KEY, attacks.jsma(on=on, theta=theta), MODEL, IMAGES, goal)
    assert outcome.success.any()
    for x, own, found in zip(IMAGES.reshape(8, -1).copy(), classes, outcome.images, strict=True):
        while (np.argmax(outputs(x)) == own) != targeted:
            slopes = np.float64(jacobian(x)) * np.sign(theta) * (1 if targeted else -1)
            others = np.delete(slopes, own, axis=0).sum(0)
            allowed = (1 - x if theta > 0 else x) > abs(theta) / 100
            if not (pair := exhaustive_pair(slopes[own], -others, allowed)):
                break
            x[list(pair)] = np.clip(x[list(pair)] + theta, 0, 1)
        np.testing.assert_allclose(found.ravel(), x, atol=1e-6)


def test_jsma_keeps_to_its_budget():
    free, tight = (
        jt.perturb(KEY, attacks.jsma(budget=budget), MODEL, IMAGES, jt.targeted(TARGETS))
        for budget in (None, 5)
    )
    assert 0 < tight.success.sum() < free.success.sum()
    np.testing.assert_array_equal(tight.success, free.distance <= 5)
    assert distance(tight.images, IMAGES, "l0").max() <= 5


def test_huge_logits_stop_jsma_on_probabilities_only():
    model, goal = Partial(linear, 1e4 * WEIGHTS), jt.targeted(TARGETS)
    blinded = jt.perturb(KEY, attacks.jsma(on="probabilities", theta=0.4), model, IMAGES, goal)
    assert (blinded.status == Status.ZERO_GRADIENT).all()
    assert jt.perturb(KEY, attacks.jsma(), model, IMAGES, goal).success.any()


def test_jsma_at_imagenet_size_needs_memory_for_a_few_images_only():
    image = np.full((1, 224, 224, 3), 0.5, np.float32)
    weights = np.random.default_rng(2).normal(size=(image.size, 3)).astype(np.float32)

    def run(weights, image):
        model = Partial(lambda weights, x: linear(weights, x) + jnp.array([[50.0, 0, 0]]), weights)
        return jt.perturb(KEY, attacks.jsma(), model, image, jt.targeted([1]))

    program = jax.jit(run).lower(weights, image).compile()
    assert program.memory_analysis().temp_size_in_bytes < 100 * image.nbytes
    assert program(weights, image).success.all()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: attacks.deepfool("l0"), "linf, l2"),
        (lambda: attacks.deepfool(rivals=0), "rivals"),
        (lambda: attacks.jsma(on="softmax"), "probabilities"),
        (lambda: attacks.jsma(theta=0), "theta"),
        (lambda: attacks.jsma(budget=-1), "budget"),
        (lambda: attacks.carlini_wagner("l1"), "norm"),
        (lambda: attacks.carlini_wagner("l2", per_pixel=True), "per_pixel"),
        (lambda: attacks.carlini_wagner_literal(constant=0), "constant"),
    ],
)
def test_bad_settings_name_their_cause(make, words):
    with pytest.raises(ValueError, match=words):
        make()
