"""A NumPy function as a classifier."""

import threading
import time

import jax
import numpy as np
import pytest
from scipy.special import expit, softmax

import jaxtilt as jt
from jaxtilt.classifiers.external import images_sent
from jaxtilt.classifiers.snapshots import snapshot

pytestmark = pytest.mark.filterwarnings("ignore:The classifier's gradients")
KEY, SHAPE = jax.random.key(0), (3, 3, 1)
random = np.random.default_rng(0)
IMAGES = random.integers(90, 166, (16, *SHAPE)).astype(np.uint8)
KERNEL = random.normal(size=(9, 3)).astype(np.float32)


def logits(images):
    return (images.reshape(len(images), -1) - 0.5) @ KERNEL


def pull_back(images, weights):
    return (weights @ KERNEL.T).reshape(images.shape)


LOGITS = logits(IMAGES / 255)
LABELS = LOGITS.argmax(1)
GAPS = LOGITS.max(1, keepdims=True) - LOGITS
SLOPES = np.abs(KERNEL.T[None] - KERNEL.T[LABELS, None]).sum(-1)
EXACT = np.divide(GAPS, SLOPES, out=np.full_like(GAPS, np.inf), where=SLOPES > 0).min(1)
EPSILON = np.sort(EXACT)[7:9].mean()


class Service:
    """Records whatever a real one would refuse."""

    def __init__(self):
        self.faults, self.busy = [], threading.Lock()

    def __call__(self, images):
        plain = type(images) is np.ndarray and images.dtype == np.float32
        if not (plain and images.shape[1:] == SHAPE and 0 <= images.min() <= images.max() <= 1):
            self.faults.append(images)
        if not self.busy.acquire(blocking=False):
            self.faults.append("two threads")
            return softmax(logits(images), 1)
        time.sleep(0)
        self.busy.release()
        return softmax(logits(images), 1)


@pytest.mark.slow
def test_scores_alone_give_the_distances_and_the_robust_accuracy():
    service = Service()
    model = jt.external(service, "probabilities")
    before = images_sent()
    outcome = jt.evaluate(KEY, model, IMAGES, LABELS, effort=2)
    np.testing.assert_allclose(outcome.distance, EXACT, rtol=0.01, atol=1e-5)
    assert "finite differences" in outcome.notes[0]
    assert outcome.queries.sum() == images_sent() - before
    bounded = jt.evaluate(KEY, model, IMAGES, LABELS, epsilon=EPSILON)
    np.testing.assert_array_equal(bounded.success, EXACT <= EPSILON)
    assert not service.faults


def test_with_a_vjp_gradient_attacks_work_and_compile_once(compilations):
    model, goal = jt.external(logits, classes=3, vjp=pull_back), jt.untargeted(LABELS)
    for _ in range(2):
        compilations.clear()
        found = jt.attack(KEY, jt.attacks.deepfool("linf"), model, IMAGES, goal).distance
        np.testing.assert_allclose(found, EXACT, rtol=0.04, atol=1e-5)
    assert not compilations


@pytest.mark.parametrize(
    ("model", "access", "predictions"),
    [
        (jt.external(logits, vjp=pull_back), jt.Access.GRADIENTS, LABELS),
        (jt.external(lambda x: logits(x).tolist()), jt.Access.SCORES, LABELS),
        (jt.external(lambda x: logits(x)[:, 0].squeeze()), jt.Access.SCORES, LOGITS[:, 0] > 0),
        (
            jt.external(lambda x: expit(logits(x)[:, :1]), "probabilities", 2),
            jt.Access.SCORES,
            LOGITS[:, 0] > 0,
        ),
        (jt.external(lambda x: logits(x).argmax(1), "labels", 3), jt.Access.LABELS, LABELS),
    ],
)
def test_each_kind_of_output_gives_its_predictions(model, access, predictions):
    assert snapshot(model, SHAPE).access == access
    np.testing.assert_array_equal(jt.predict(model, IMAGES).argmax(1), predictions)


def test_the_functions_own_exception_reaches_the_caller():
    class QuotaError(Exception):
        pass

    def limited(images):
        if not np.allclose(images * 255, np.round(images * 255), atol=0.01) and len(images) > 4:
            raise QuotaError("no queries left")
        return logits(images)

    with pytest.raises(QuotaError, match="no queries left"):
        method = jt.attacks.square(0.01, steps=5)
        jt.attack(KEY, method, jt.external(limited), IMAGES, jt.untargeted(LABELS))


@pytest.mark.parametrize(
    ("model", "error", "words"),
    [
        (jt.external(logits), TypeError, "needs gradients"),
        (jt.external(lambda x: logits(x).argmax(1), "labels", 3), TypeError, "needs gradients"),
        (jt.external(lambda x: softmax(logits(x), 1)), ValueError, 'output="probabilities"'),
        (jt.external(lambda x: logits(x) - 1, "probabilities"), ValueError, 'output="logits"'),
        (jt.external(logits, classes=5), ValueError, "3 scores, but classes is 5"),
        (jt.external(lambda x: logits(x)[:1]), ValueError, "a row for each image"),
    ],
)
def test_what_cannot_work_is_named(model, error, words):
    with pytest.raises(error, match=words):
        jt.attack(KEY, jt.attacks.fgsm(0.1), model, IMAGES, jt.untargeted(LABELS))
