"""`evaluate` with less than gradients, under a cap, on probabilities, and within a mask."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

import jaxtilt as jt

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
SHAPE, CLASSES = (4, 4, 3), 3
WEIGHTS = RNG.normal(size=(48, CLASSES)).astype(np.float32)
IMAGES = RNG.integers(96, 160, (5, *SHAPE), dtype=np.uint8)
PIXELS = IMAGES / np.float32(255)
DUAL = {"l2": 2, "linf": 1}
slow = pytest.mark.slow


def linear(images):
    return (images.reshape(len(images), -1) - 0.5) @ WEIGHTS


LABELS = linear(PIXELS).argmax(1)


def exact(norm, mask=True):
    """The distance to the nearest boundary, none of which lies outside the pixel box."""
    logits = linear(np.float64(PIXELS))
    gaps = logits.max(1, keepdims=True) - logits
    normals = WEIGHTS.T[None] - WEIGHTS.T[LABELS, None]
    normals = normals * np.broadcast_to(mask, PIXELS.shape).reshape(len(PIXELS), 1, -1)
    lengths = np.linalg.norm(normals, DUAL[norm], axis=2)
    return np.divide(gaps, lengths, out=np.full_like(gaps, np.inf), where=lengths > 0).min(1)


class Service:
    """Counts what it is sent, and refuses whatever is no image."""

    def __init__(self, answer):
        self.answer, self.count = answer, 0

    def __call__(self, images):
        assert ((images >= 0) & (images <= 1)).all()
        self.count += len(images)
        return self.answer(linear(images))


def rounded(logits):
    """To one decimal, without the ties that would move the boundary."""
    return softmax(logits, 1).round(1) * np.where(logits == logits.max(1, keepdims=True), 1, 0.99)


SERVICES = {
    "logits": (lambda z: z, {}),
    "undeclared": (lambda z: softmax(z, 1), {}),
    "labels": (lambda z: z.argmax(1), {"output": "labels", "classes": CLASSES}),
    "rounded": (rounded, {"output": "probabilities"}),
    "top": (lambda z: softmax(z, 1) * (z == z.max(1, keepdims=True)), {"output": "probabilities"}),
    "saturated": (lambda z: softmax(1e4 * z, 1).round(2), {"output": "probabilities"}),
}


@pytest.mark.parametrize(
    ("kind", "norm", "ratio"),
    [
        ("undeclared", "l2", 1.02),
        ("labels", "l2", 1.2),
        pytest.param("logits", "linf", 1.02, marks=slow),
        pytest.param("labels", "linf", 1.3, marks=slow),
        *(pytest.param(kind, "l2", 1.2, marks=slow) for kind in ("rounded", "top", "saturated")),
    ],
)
def test_a_service_falls_near_the_exact_distance_within_its_cap(kind, norm, ratio):
    answer, settings = SERVICES[kind]
    service = Service(answer)
    outcome = jt.evaluate(KEY, jt.external(service, **settings), IMAGES, LABELS, norm, queries=600)
    assert outcome.queries.sum() == service.count
    assert outcome.queries.max() <= 600
    assert (linear(outcome.images).argmax(1) != LABELS).all()
    ratios = outcome.distance / exact(norm)
    assert (ratios > 0.999).all()
    assert np.median(ratios) < ratio


@slow
@pytest.mark.parametrize("kind", ["logits", "labels"])
def test_a_bounded_search_stops_paying_at_its_first_success(kind):
    answer, settings = SERVICES[kind]
    service, reachable = Service(answer), np.arange(len(IMAGES)) < 3
    epsilon = np.where(reachable, 2, 0.9) * exact("l2")
    classifier = jt.external(service, **settings)
    outcome = jt.evaluate(KEY, classifier, IMAGES, LABELS, "l2", epsilon, queries=600)
    np.testing.assert_array_equal(outcome.success, reachable)
    assert (outcome.distance[reachable] <= epsilon[reachable]).all()
    assert outcome.queries.sum() == service.count
    assert outcome.queries[reachable].max() < 500 < outcome.queries[~reachable].min() <= 600


@slow
def test_a_target_that_noise_never_reaches_is_approached_from_an_image_of_it():
    """Class 1 is a small ball around the last image."""

    def near_the_last(images):
        return (np.linalg.norm((images - PIXELS[-1]).reshape(len(images), -1), axis=1) < 0.2) * 1

    classifier, goal = jt.external(near_the_last, "labels", 2), jt.targeted(np.ones(5, int))
    outcome = jt.evaluate(KEY, classifier, IMAGES, goal, "l2", queries=200)
    expected = np.linalg.norm((PIXELS - PIXELS[-1]).reshape(5, -1), axis=1) - 0.2
    np.testing.assert_allclose(outcome.distance, expected.clip(0), rtol=0.02)


@pytest.mark.parametrize(
    "probabilities",
    [
        lambda x: jax.nn.softmax(1000 * linear(x)[:, :2]),
        pytest.param(lambda x: jax.nn.sigmoid(linear(x) @ jnp.array([-1.0, 1, 0])), marks=slow),
    ],
)
def test_probabilities_give_the_distances_of_their_logits(probabilities):
    leads = linear(PIXELS) @ [-1, 1, 0]
    outcome = jt.evaluate(KEY, probabilities, IMAGES, (leads > 0) * 1, "l2")
    expected = np.abs(leads) / np.linalg.norm(WEIGHTS[:, 1] - WEIGHTS[:, 0])
    np.testing.assert_allclose(outcome.distance, expected, rtol=0.01)
    assert not outcome.notes


@pytest.mark.parametrize(
    ("access", "ratio"),
    [
        (None, 1.01),
        pytest.param("scores", 1.02, marks=slow),
        pytest.param("labels", 1.3, marks=slow),
    ],
)
def test_a_mask_gives_the_exact_distance_inside_it(access, ratio):
    mask = np.random.default_rng(1).random(IMAGES.shape[:3]) < 0.6
    mask[-1] = False
    outcome = jt.evaluate(KEY, linear, IMAGES, LABELS, "l2", mask=mask, access=access, queries=900)
    np.testing.assert_array_equal(outcome.images[~mask], PIXELS[~mask])
    assert outcome.success.tolist() == [True] * 4 + [False]
    ratios = outcome.distance[:-1] / exact("l2", mask[..., None])[:-1]
    assert (ratios > 0.999).all()
    assert np.median(ratios) < ratio


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"queries": 3}, "queries must be at least 10"),
        ({"queries": 10**9}, "at most"),
        ({"access": "weights"}, "access must be one of"),
        ({"access": "scores"}, "gives only labels"),
        ({"mask": np.ones((5, 5), bool)}, "does not fit"),
        ({"start": IMAGES[:2]}, "start has shape"),
    ],
)
def test_a_mistake_costs_no_query(settings, words):
    service = Service(lambda z: z.argmax(1))
    with pytest.raises(ValueError, match=words):
        jt.evaluate(KEY, jt.external(service, "labels", CLASSES), IMAGES, LABELS, **settings)
    assert not service.count


@slow
def test_few_scores_find_a_model_that_reads_only_the_finest_detail():
    chessboard = np.float32(np.indices((16, 16, 1)).sum(0) % 2 - 0.5)
    grey, method = np.full((1, 16, 16, 1), 0.5), jt.attacks.from_scores("l2", 200)

    def model(images):
        return (images * chessboard).sum((1, 2, 3)) - 1

    outcome = jt.attack(KEY, method, model, grey, jt.untargeted([0]))
    assert 1 <= outcome.distance[0] * np.linalg.norm(chessboard) < 1.1
