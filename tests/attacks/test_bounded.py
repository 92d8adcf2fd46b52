"""FGSM, BIM, PGD, APGD, Square and random sampling, against closed forms and transcriptions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxtilt as jt
from jaxtilt import attacks
from jaxtilt.attacks import Problem, Status
from jaxtilt.attacks.steps import losses
from jaxtilt.norms import project

KEY = jax.random.key(0)
random = np.random.default_rng(0)
FIRST, SECOND = random.normal(size=(16, 12)), random.normal(size=(12, 5))
IMAGES = random.uniform(0.2, 0.8, (8, 4, 4, 1)).astype(np.float32)


def network(scale, images):
    hidden = jnp.sin((images.reshape(len(images), -1) - 0.5) @ np.float32(FIRST))
    return scale * hidden @ np.float32(SECOND)


def cross_entropy(image, label):
    """Its value and gradient, in float64."""
    inner = (np.float64(image).ravel() - 0.5) @ FIRST
    probabilities = np.exp(np.sin(inner) @ SECOND)
    probabilities /= probabilities.sum()
    gradient = FIRST @ (np.cos(inner) * (SECOND @ (probabilities - np.eye(5)[label])))
    return -np.log(probabilities[label]), gradient.reshape(image.shape)


MODEL = Partial(network, np.float32(1))
LABELS = np.asarray(MODEL(IMAGES)).argmax(1)


def path(method, image, goal, steps, model=MODEL):
    """The points that an attack tries for one image, with the driver's projection."""
    goal = jax.tree.map(lambda x: x[0], goal)

    def problem(count):
        one = lambda x: model(x[None])[0]  # noqa: E731
        return Problem(one, image, one(image), goal, count, method.steps, method.epsilon)

    def step(state, count):
        x = project(state.image, image, method.norm, method.epsilon)
        key = jax.random.fold_in(KEY, count)
        return method.step(key, problem(count), state._replace(image=x))[0], x

    return np.asarray(jax.lax.scan(step, method.init(KEY, problem(0)), jnp.arange(steps))[1])


@pytest.mark.parametrize("loss", ["log_odds", "cross_entropy"])
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_fgsm_is_one_step_along_the_cross_entropy(norm, loss):
    method = attacks.fgsm(0.05, norm, loss=loss)
    outcome = jt.perturb(KEY, method, MODEL, IMAGES, jt.untargeted(LABELS))
    for image, label, found in zip(IMAGES, LABELS, outcome.images, strict=True):
        gradient = cross_entropy(image, label)[1]
        step = np.sign(gradient) if norm == "linf" else gradient / np.linalg.norm(gradient)
        np.testing.assert_allclose(found, image + 0.05 * step, atol=1e-5)
    assert (outcome.gradients == 1).all()


@pytest.mark.parametrize(("goal", "sign"), [(jt.untargeted, 1), (jt.targeted, -1)])
def test_bim_follows_its_transcription(goal, sign):
    x = origin = IMAGES[0]
    for found in path(attacks.bim(0.25, step_size=0.07), origin, goal([2]), 10):
        np.testing.assert_allclose(found, x, atol=1e-5)
        x = x + sign * 0.07 * np.sign(cross_entropy(x, 2)[1])
        x = x.clip(origin - 0.25, origin + 0.25).clip(0, 1)


def test_only_the_literal_cross_entropy_is_fooled_by_huge_logits():
    def run(scale, loss):
        method, model = attacks.bim(0.1, loss=loss), Partial(network, np.float32(scale))
        return jt.perturb(KEY, method, model, IMAGES, jt.untargeted(LABELS))

    assert run(1, "cross_entropy").success.all()
    assert run(1e5, "log_odds").success.all() and run(1e5, "margin").success.all()
    assert (run(1e5, "cross_entropy").status == Status.ZERO_GRADIENT).all()


def test_each_restart_begins_afresh_after_its_last_point_was_tried():
    method = attacks.pgd(0.1, steps=2, step_size=0.001, restarts=3)
    assert method.steps == 8
    points = path(method, IMAGES[0], jt.untargeted([0]), 9)
    moves = np.abs(np.diff(points, axis=0)).max((1, 2, 3))
    assert (moves > 0.01).tolist() == [False, False, True] * 2 + [False, False]


@pytest.mark.parametrize(("norm", "order"), [("linf", np.inf), ("l2", 2)])
def test_random_starts_are_uniform_in_the_ball(norm, order):
    points = jax.vmap(lambda key: jt.norms.as_convex_norm(norm).in_ball(key, (3,)))(
        jax.random.split(KEY, 4000)
    )
    volumes = np.sort(np.linalg.norm(points, order, axis=1) ** 3)
    np.testing.assert_allclose(volumes, np.linspace(0, 1, 4000), atol=0.03)
    np.testing.assert_allclose(points.mean(0), 0, atol=0.03)


def test_apgd_follows_its_transcription():
    origin, epsilon, label = IMAGES[1], 0.3, LABELS[1]
    points = path(attacks.apgd(epsilon, steps=50), origin, jt.untargeted([label]), 40)

    def project(x):
        return x.clip(origin - epsilon, origin + epsilon).clip(0, 1)

    x = before = best = points[0]
    size, values, halved = 2 * epsilon, [cross_entropy(x, label)[0]], True
    checkpoints = [0, 11, 21, 30, 38]
    for count, found in enumerate(points[1:], 1):
        ahead = project(x + size * np.sign(cross_entropy(x, label)[1]))
        weight = 1 if count == 1 else 0.75
        x, before = project(x + weight * (ahead - x) + (1 - weight) * (x - before)), x
        np.testing.assert_allclose(found, x, atol=1e-5)
        values.append(cross_entropy(x, label)[0])
        best = x if values[-1] > max(values[:-1]) else best
        if count in checkpoints:
            last = checkpoints[checkpoints.index(count) - 1]
            swings = (np.diff(values[last:]) > 0).mean() <= 0.75
            halved = swings or (not halved and max(values) <= max(values[: last + 1]))
            size, x = (size / 2, best) if halved else (size, x)
    assert size < epsilon


def test_dlr_ignores_the_scale_and_offset_of_the_logits():
    logits, goal = jnp.array([1.0, 5.0, 3.0, 0.0, -2.0]), jax.tree.map(np.sum, jt.untargeted([1]))
    for changed in (logits, 100 * logits + 7):
        assert losses.dlr(goal, changed, 3) == pytest.approx((0 - 5) / (5 - (1 + 0) / 2))


def test_apgd_with_dlr_tries_the_wrong_classes_in_order():
    def model(images):
        """Class 3 is the least likely, and the only one that can be reached."""
        slopes, offsets = jnp.array([[0, -1, -1, 40.0]]), jnp.array([[1, 0, -1, -2.0]])
        return (images.mean((1, 2, 3))[:, None] - 0.5) * slopes + offsets

    def run(**settings):
        method, grey = attacks.apgd(0.1, steps=10, **settings), np.full((1, 4, 4, 1), 0.5)
        return jt.perturb(KEY, method, Partial(model), grey, jt.untargeted([0]))

    assert run(loss="dlr").success.all() and 22 < run(loss="dlr").steps[0] <= 25
    assert not run(loss="margin").success.any()


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("shape", [(16,), (2, 8), (4, 4, 1)])
def test_square_needs_no_gradient_and_beats_sampling(norm, shape):
    def opaque(images):
        return jax.lax.stop_gradient(MODEL(images))

    epsilon, goal = {"linf": 0.05, "l2": 0.2}[norm], jt.max_loss(LABELS)
    square, sampling = (
        jt.perturb(KEY, make(epsilon, norm, steps=300), opaque, IMAGES.reshape(8, *shape), goal)
        for make in (attacks.square, attacks.random_sampling)
    )
    assert not square.gradients.any()
    assert goal.objective(square.logits).mean() > goal.objective(sampling.logits).mean()


def test_square_starts_from_stripes_and_repaints_one_square():
    def constant(images):
        return jnp.zeros((len(images), 2))

    origin = np.full((12, 12, 3), 0.5, np.float32)
    first, *others = path(attacks.square(0.1, area=0.25), origin, jt.untargeted([0]), 8, constant)
    np.testing.assert_allclose(np.abs(first - origin), 0.1, rtol=1e-5)
    assert (first == first[:1]).all()
    for point in others:
        rows, columns = np.nonzero((point != first).any(-1))
        assert np.ptp(rows) == 5 and np.ptp(columns) <= 5


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: attacks.fgsm(-0.1), ValueError, "epsilon"),
        (lambda: attacks.fgsm("8/255"), TypeError, "epsilon"),
        (lambda: attacks.bim(0.1, steps=0), ValueError, "steps"),
        (lambda: attacks.pgd(0.1, "l0"), ValueError, "linf, l2"),
        (lambda: attacks.pgd(0.1, step_size=-1), ValueError, "step_size"),
        (lambda: attacks.pgd(0.1, loss="dlr"), ValueError, "cross_entropy"),
        (lambda: attacks.pgd(0.1, restarts=2, random_start=False), ValueError, "random start"),
        (lambda: attacks.apgd(0.1, targets=0), ValueError, "targets"),
        (lambda: attacks.square(0.1, area=2), ValueError, "area"),
        (lambda: attacks.random_sampling(float("nan")), ValueError, "finite"),
        (lambda: attacks.smallest_epsilon(attacks.deepfool()), TypeError, "epsilon"),
        (lambda: attacks.smallest_epsilon(attacks.fgsm(0)), ValueError, "first epsilon"),
    ],
)
def test_bad_settings_name_their_cause(make, error, words):
    with pytest.raises(error, match=words):
        make()
