"""What every attack promises. To hold a new attack to it, add one line to `CASES`.

The models share their shapes and carry their quirks as weights, so that each attack compiles only
a few programs.
"""

import io
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from PIL import Image

import jaxtilt as jt
from jaxtilt import attacks
from jaxtilt.attacks import Status
from jaxtilt.attacks.driver.verdict import VERDICT_DRAWS
from jaxtilt.norms import median


class Case(NamedTuple):
    """`make` takes ε, which a minimum-norm attack ignores.

    On a linear model, a minimum-norm attack must come within `ratio` of the exact distance, and a
    bounded one must succeed when ε is `ratio` times that distance.
    """

    make: Callable
    ratio: float
    scale_free: bool = True
    takes_gradients: bool = True


CASES = {
    "confidence_ascent": Case(lambda _: attacks.confidence_ascent(), 1.01),
    "fgsm": Case(attacks.fgsm, 1.01),
    "bim": Case(attacks.bim, 1.01),
    "pgd_linf": Case(lambda e: attacks.pgd(e, steps=10, step_size=1.5 * e, restarts=2), 1.01),
    "pgd_l2": Case(lambda e: attacks.pgd(e, "l2"), 1.01),
    "apgd_linf": Case(lambda e: attacks.apgd(e, steps=20, loss="dlr"), 1.01),
    "apgd_l2": Case(lambda e: attacks.apgd(e, "l2", steps=20), 1.01),
    "multitargeted_linf": Case(attacks.multitargeted, 1.01),
    "multitargeted_l2": Case(lambda e: attacks.multitargeted(e, "l2"), 1.01),
    "square_linf": Case(lambda e: attacks.square(e, steps=300), 1.5, takes_gradients=False),
    "square_l2": Case(lambda e: attacks.square(e, "l2", steps=300), 2, takes_gradients=False),
    "random_sampling": Case(
        lambda e: attacks.random_sampling(e, steps=200), 3.5, takes_gradients=False
    ),
    "adaptive_warp": Case(attacks.adaptive_warp, 1.01),
    "mi_fgsm": Case(lambda e: attacks.mi_fgsm(e, "l2"), 1.01),
    "di_fgsm": Case(attacks.di_fgsm, 1.5),
    "bsr": Case(lambda e: attacks.bsr(e, angle=10), 3),
    "smallest_epsilon": Case(lambda _: attacks.smallest_epsilon(attacks.bim(0.01)), 1.02),
    "from_scores": Case(lambda _: attacks.from_scores("l2", 400), 1.02, takes_gradients=False),
    "from_labels": Case(lambda _: attacks.from_labels("l2", 500), 1.08, takes_gradients=False),
    "hop_skip_jump": Case(lambda _: attacks.hop_skip_jump("linf", 2000), 1.3, True, False),
    "cgba": Case(lambda _: attacks.cgba(1000), 1.3, takes_gradients=False),
    "rays": Case(lambda _: attacks.rays(1000), 1.01, takes_gradients=False),
    "deepfool": Case(lambda _: attacks.deepfool(), 1.03),
    "jsma": Case(lambda _: attacks.jsma(), 4),
    "carlini_wagner_l2": Case(lambda _: attacks.carlini_wagner("l2"), 1.01),
    "carlini_wagner_linf": Case(lambda _: attacks.carlini_wagner("linf"), 1.01),
    "carlini_wagner_l0": Case(lambda _: attacks.carlini_wagner("l0"), 1.01),
    "ddn": Case(lambda _: attacks.ddn(), 1.01),
    "fmn_l2": Case(lambda _: attacks.fmn("l2"), 1.01),
    "minimum_l1": Case(lambda _: attacks.minimum_norm("l1"), 1.01),
    "multitargeted_l1": Case(lambda e: attacks.multitargeted(e, "l1"), 1.01),
    "square_l1": Case(lambda e: attacks.square(e, "l1", steps=300), 2, takes_gradients=False),
    "fmn_linf": Case(lambda _: attacks.fmn("linf"), 1.01),
    "sigma_zero": Case(lambda _: attacks.sigma_zero(), 1.5, False),
    "minimum_l2": Case(lambda _: attacks.minimum_norm("l2"), 1.002),
    "minimum_linf": Case(lambda _: attacks.minimum_norm("linf", effort=3), 1.002),
    "minimum_l0": Case(lambda _: attacks.minimum_norm("l0"), 1),
    "carlini_wagner_literal": Case(
        lambda _: attacks.carlini_wagner_literal(steps=60, searches=6, constant=0.1), 1.05, False
    ),
}

# Baselines that nothing else relies on, and variants that have quick tests elsewhere.
SLOW = {"hop_skip_jump", "cgba", "rays", "mi_fgsm", "di_fgsm", "bsr"}
SLOW |= {"minimum_l1", "multitargeted_l1", "square_l1", "apgd_l2", "fmn_linf"}
SLOW |= {"carlini_wagner_linf", "carlini_wagner_literal", "multitargeted_l2"}
# A bounded attack, a black-box one and a minimum-norm one.
TYPICAL = ("pgd_linf", "square_l2", "minimum_l2")


def taking_turns(names):
    """For tests that compile programs of their own: all but the typical attacks are slow tests."""
    cases = [
        pytest.param(name, marks=() if name in TYPICAL else pytest.mark.slow) for name in names
    ]
    return pytest.mark.parametrize("case", cases, indirect=True)


typical_first = taking_turns(CASES)
# Batching and random draws are the same for an attack in every norm, so these are left out there.
VARIANTS = {"fgsm", "bim", "pgd_l2", "apgd_l2", "square_linf", "square_l1", "fmn_linf", "mi_fgsm"}
VARIANTS |= {"multitargeted_l2", "multitargeted_l1", "minimum_linf", "minimum_l1"}
VARIANTS |= {"carlini_wagner_linf"}
each_algorithm = taking_turns([name for name in CASES if name not in VARIANTS])

KEY = jax.random.key(0)
COUNT, SHAPE, CLASSES = 8, (4, 4, 3), 4
SIZE = int(np.prod(SHAPE))
EPSILON = {"linf": 0.2, "l2": 1.0, "l1": 3.0, "l0": 6}
ORDER = {"linf": np.inf, "l2": 2, "l1": 1, "l0": 0}
random = np.random.default_rng(0)
WEIGHTS = {
    "first": random.normal(size=(SIZE, 8)).astype(np.float32) / 3,
    "second": random.normal(size=(8, CLASSES)).astype(np.float32),
    "bias": np.zeros(CLASSES, np.float32),
    "quirk": np.int32(0),
}
# A third of the pixels sit at 0 or 1.
IMAGES = random.integers(-64, 320, (COUNT, *SHAPE)).clip(0, 255).astype(np.uint8) / np.float32(255)
DRAWS = []
ZERO_GRADIENT, NAN_GRADIENT, INFINITE_GRADIENT, NAN_LOGITS, MIXING, SOFTMAX, LINEAR = range(1, 8)


@jax.custom_vjp
def with_gradient_times(x, factor):
    return x


with_gradient_times.defvjp(lambda x, factor: (x, factor), lambda factor, g: (g * factor, None))


def network(weights, images):
    quirk, x = weights["quirk"], images.reshape(len(images), -1)
    factors = jnp.array([1, 0, jnp.nan, jnp.inf, 1, 1, 1, 1])
    x = with_gradient_times(x, factors[quirk]) - jnp.where(quirk == MIXING, x.mean(0), 0.5)
    hidden = x @ weights["first"]
    hidden = jnp.where(quirk == LINEAR, hidden, jnp.tanh(hidden))
    logits = hidden @ weights["second"] + weights["bias"]
    off_grid = jnp.abs(images * 255 - jnp.round(images * 255)).max((1, 2, 3))[:, None] > 0.01
    logits = jnp.where((quirk == NAN_LOGITS) & off_grid, jnp.nan, logits)
    return jnp.where(quirk == SOFTMAX, jax.nn.softmax(logits), logits)


def model(quirk=0, **weights):
    return Partial(network, WEIGHTS | weights | {"quirk": np.int32(quirk)})


def lucky(luck, classifier, key, images):
    """The classifier, but for a share `luck` of the draws, which are then recorded in `DRAWS`."""

    def record(data):
        jax.debug.callback(lambda data: DRAWS.append(tuple(data.tolist())), data)

    data = jax.random.key_data(key)
    jax.lax.cond(luck > 0, record, lambda _: None, data)
    return classifier(images) * jnp.where(data[0] < luck * 2.0**32, -1, 1)


def one_logit(images):
    return (images.reshape(len(images), -1) - 0.5) @ WEIGHTS["first"][:, 0]


LABELS = np.asarray(model()(IMAGES)).argmax(1)


@pytest.fixture(
    params=[pytest.param(name, marks=pytest.mark.slow if name in SLOW else ()) for name in CASES]
)
def case(request):
    return CASES[request.param]


@pytest.fixture
def method(case):
    return case.make(EPSILON[case.make(1).norm])


def run(method, classifier=None, images=IMAGES, labels=LABELS, **options):
    classifier = model() if classifier is None else classifier
    return jt.attack(KEY, method, classifier, images, jt.untargeted(labels), **options)


def run_traced(method, classifier, images=IMAGES, labels=LABELS, luck=0.0):
    """One program for all these calls: an image at a time, and a model that may be random."""
    classifier = jt.randomized(Partial(lucky, np.float32(luck), classifier))
    return jax.device_get(_traced(method, classifier, images, jt.untargeted(labels)))


@jax.jit
def _traced(method, classifier, images, goal):
    return jt.perturb(KEY, method, classifier, images, goal, batch_size=1)


def lengths(first, second, norm):
    delta = (np.float64(first) - np.float64(second)).reshape(len(first), -1)
    return np.linalg.norm(delta, ORDER[norm], axis=1)


def assert_truthful(outcome, classifier):
    """The image is a valid one, and the flag says what classifying it again says."""
    assert ((outcome.images >= 0) & (outcome.images <= 1)).all()
    logits = np.asarray(classifier(outcome.images))
    fooled = (logits.argmax(1) != LABELS) & ~np.isnan(logits).any(1)
    np.testing.assert_array_equal(outcome.success, fooled)


def test_an_input_that_meets_the_goal_comes_back_unchanged(method):
    outcome = run(method, labels=(LABELS + 1) % CLASSES)
    np.testing.assert_array_equal(outcome.images, IMAGES)
    assert outcome.success.all() and (outcome.status == Status.ALREADY_MET).all()
    assert not outcome.distance.any() and not outcome.steps.any()
    assert np.isfinite(outcome.logits).all()


@pytest.mark.parametrize("quirk", [ZERO_GRADIENT, NAN_GRADIENT, INFINITE_GRADIENT, NAN_LOGITS])
def test_a_broken_model_gives_a_finite_image_and_a_true_flag(method, quirk):
    assert_truthful(run(method, model(quirk)), model(quirk))


@pytest.mark.parametrize(
    ("quirk", "named"),
    [
        (ZERO_GRADIENT, Status.ZERO_GRADIENT),
        (NAN_GRADIENT, Status.NON_FINITE),
        (INFINITE_GRADIENT, Status.NON_FINITE),
    ],
)
def test_a_failure_names_the_broken_gradient_if_it_took_any(case, method, quirk, named):
    # The other terms of a logit add up to less than 20, so no attack succeeds.
    outcome = run(method, model(quirk, bias=np.float32([20, 0, 0, 0])), labels=0 * LABELS)
    assert not outcome.success.any()
    assert (outcome.gradients > 0).tolist() == [case.takes_gradients] * COUNT
    assert (outcome.status == named).tolist() == [case.takes_gradients] * COUNT


def test_a_success_holds_alone_and_in_any_batch(method):
    outcome = run(method)
    assert outcome.success.any()
    assert_truthful(outcome, model())
    assert_truthful(outcome, lambda x: np.concatenate([model()(image[None]) for image in x]))
    assert_truthful(outcome, lambda x: model()(np.concatenate([IMAGES, x, IMAGES]))[COUNT:-COUNT])
    measured = lengths(outcome.images, IMAGES, method.norm)[outcome.success]
    np.testing.assert_allclose(outcome.distance[outcome.success], measured, rtol=1e-5)


def test_a_result_does_not_depend_on_its_neighbours(method):
    images = np.concatenate([IMAGES[:3], 1 - IMAGES[3:]])
    among_others = run(method, images=images, labels=np.asarray(model()(images)).argmax(1))
    for first, second in zip(*map(jax.tree.leaves, (run(method), among_others)), strict=True):
        np.testing.assert_array_equal(first[:3], second[:3])


@each_algorithm
def test_a_result_does_not_depend_on_the_batch_size(method):
    whole, alone = run(method), run_traced(method, model(), IMAGES)
    np.testing.assert_array_equal(whole.success, alone.success)
    # A long search can amplify a rounding error, but only now and then.
    assert np.isclose(whole.distance, alone.distance, rtol=1e-3).mean() >= 0.5
    np.testing.assert_allclose(whole.distance, alone.distance, rtol=0.1)


@pytest.mark.parametrize("share", [0, 0.01, 1, 50])
def test_pixels_stay_in_the_box_and_within_epsilon(case, method, share):
    if method.epsilon is not None:
        method = case.make(min(share * float(method.epsilon), 1 if method.norm == "linf" else 50))
    # With the second bias no attack succeeds, so each one runs to its limits.
    for bias in (0, 1000):
        classifier = model(bias=np.float32([bias, 0, 0, 0]))
        images = run(method, classifier, labels=np.asarray(classifier(IMAGES)).argmax(1)).images
        assert ((images >= 0) & (images <= 1)).all()
        if method.epsilon is not None:
            assert (lengths(images, IMAGES, method.norm) <= method.epsilon * (1 + 1e-6)).all()


@typical_first
def test_an_eight_bit_success_on_a_model_with_one_logit_survives_png(method):
    def saved(image):
        file = io.BytesIO()
        Image.fromarray(np.round(image * 255).astype(np.uint8)).save(file, "png")
        return np.asarray(Image.open(file)) / np.float32(255)

    targets = one_logit(IMAGES) < 0
    outcome = jt.attack(KEY, method, one_logit, IMAGES, jt.targeted(targets), eight_bit=True)
    assert outcome.success.any()
    np.testing.assert_array_equal([saved(image) for image in outcome.images], outcome.images)
    np.testing.assert_array_equal(outcome.success, (one_logit(outcome.images) > 0) == targets)
    if method.epsilon is not None:
        assert (lengths(outcome.images, IMAGES, method.norm) <= method.epsilon * (1 + 1e-6)).all()


@pytest.mark.parametrize(
    ("quirk", "words", "status"),
    [
        (MIXING, "BatchNorm", Status.MIXES_BATCH),
        (SOFTMAX, "probabilities", Status.RETURNS_PROBABILITIES),
    ],
)
@each_algorithm
def test_an_unfit_model_is_named(method, quirk, words, status):
    with pytest.raises(ValueError, match=words):
        run(method, model(quirk))
    outcome = run_traced(method, model(quirk), IMAGES)
    assert (outcome.status == status).all() and not outcome.success.any()


@pytest.mark.parametrize("value", [1.01, -0.01, np.nan])
@each_algorithm
def test_pixels_outside_the_box_are_refused_or_flagged(method, value):
    images = IMAGES.copy()
    images[5, 0, 0, 0] = value
    with pytest.raises(ValueError, match=r"\[0, 1\]|NaN"):
        run(method, images=images)
    outcome = run_traced(method, model(), images)
    np.testing.assert_array_equal(outcome.status == Status.INVALID_INPUT, np.arange(COUNT) == 5)
    np.testing.assert_array_equal(outcome.images[5], images[5])
    assert not outcome.success[5]


@pytest.mark.parametrize("scale", [0.01, 100])
def test_a_linear_model_falls_at_the_exact_distance(case, method, scale):
    random = np.random.default_rng(1)
    weight = random.normal(size=SIZE)
    # Every image is the same gap from the boundary, on either side, and far from the box.
    gap, sides = 1.8, np.resize([1, -1], COUNT)
    offsets = random.uniform(-0.02, 0.02, (COUNT, SIZE))
    offsets += np.outer(sides * gap - offsets @ weight, np.sign(weight)) / np.abs(weight).sum()
    images = (0.5 + offsets).reshape(COUNT, *SHAPE).astype(np.float32)
    gains = -np.sort(-np.abs(weight) * (0.5 + sides[:, None] * np.sign(weight) * offsets))
    order = np.argsort(-np.abs(weight))
    rooms = (0.5 + sides[:, None] * np.sign(weight) * offsets)[:, order]
    exact = {
        "l1": [np.interp(gap, (r * np.abs(weight[order])).cumsum(), r.cumsum()) for r in rooms],
        "l2": gap / np.linalg.norm(weight),
        "linf": gap / np.abs(weight).sum(),
        "l0": (gains.cumsum(1) <= gap).sum(1) + 1,
    }[method.norm]
    exact = np.asarray(exact)
    if method.epsilon is not None:
        method = case.make(case.ratio * np.max(exact))

    # The last two classes never win.
    scale = np.float32(scale if case.scale_free else 1)
    classifier = model(
        LINEAR,
        first=np.float32(np.outer(weight, np.eye(8)[0])),
        second=scale * np.float32(np.outer(np.eye(8)[0], [-0.5, 0.5, 0, 0])),
        bias=scale * np.float32([0, 0, -5, -5]),
    )
    outcome = run(method, classifier, images, sides > 0)
    assert outcome.success.all()
    np.testing.assert_array_equal(classifier(outcome.images).argmax(1), sides < 0)
    assert (outcome.distance >= exact * (1 - 1e-5)).all()
    allowed = case.ratio * exact if method.epsilon is None else method.epsilon
    np.testing.assert_array_less(outcome.distance, allowed * (1 + 1e-5))


def test_failures_count_as_infinite(method):
    classifier = model(bias=np.float32([1000, 0, 0, 0]))
    outcome = run(method, classifier, labels=[0, 0, 0, 0, 0, 1, 1, 1])
    assert outcome.distance.tolist() == [np.inf] * 5 + [0] * 3
    assert outcome.success.tolist() == [False] * 5 + [True] * 3
    assert median(outcome.distance) == np.inf


@each_algorithm
def test_a_randomised_model_is_drawn_afresh_and_luck_is_no_success(method):
    DRAWS.clear()
    classifier = model(bias=np.float32([1000, 0, 0, 0]))
    outcome = run_traced(method.replace(steps=3), classifier, labels=0 * LABELS, luck=0.1)
    jax.effects_barrier()
    # The driver's inspection of the model uses the caller's key, on purpose more than once.
    fresh = [draw for draw in DRAWS if draw != tuple(jax.random.key_data(KEY).tolist())]
    assert len(set(fresh)) == len(fresh) >= outcome.steps.sum() + COUNT * VERDICT_DRAWS
    assert not outcome.success.any()
