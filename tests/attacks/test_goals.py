import jax
import numpy as np
import pytest
from scipy.special import log_softmax, softmax

import jaxtilt as jt

RANDOM = np.random.default_rng(0)
LOGITS = 4 * RANDOM.standard_normal((500, 4)).astype(np.float32)
LABELS = RANDOM.integers(0, 4, 500)
OWN = softmax(LOGITS, 1)[range(500), LABELS]
RIGHT = LOGITS.argmax(1) == LABELS


@pytest.mark.parametrize(
    ("goal", "expected"),
    [
        (jt.untargeted(LABELS), ~RIGHT),
        (jt.untargeted(LABELS[:, None].astype(float)), ~RIGHT),
        (jt.untargeted(LABELS, confidence=0.9), ~RIGHT & (softmax(LOGITS, 1).max(1) >= 0.9)),
        (jt.targeted(LABELS), RIGHT),
        (jt.targeted(LABELS, confidence=0.95), OWN >= 0.95),
        (jt.targeted(LABELS, margin=2), RIGHT & (np.diff(np.sort(LOGITS))[:, -1] >= 2)),
    ],
)
def test_goals_are_met_where_their_definitions_say(goal, expected):
    np.testing.assert_array_equal(goal.met(LOGITS), expected)
    np.testing.assert_array_equal(goal.surplus(LOGITS) > 0, expected)


def test_the_loss_is_the_cross_entropy_for_hard_and_soft_labels():
    expected = -log_softmax(LOGITS, 1)[range(500), LABELS]
    for labels in (LABELS, np.eye(4)[LABELS]):
        np.testing.assert_allclose(jt.max_loss(labels).loss(LOGITS), expected, atol=1e-5)


def test_the_objective_has_a_gradient_where_the_softmax_saturates():
    gradient = jax.grad(lambda z: jt.untargeted([0]).objective(z)[0])(np.float32([[900, 0, -900]]))
    assert gradient.tolist() == [[-1, 1, 0]]


def test_random_targets_cover_the_other_classes_evenly():
    targets = jt.other_classes(jax.random.key(0), np.full(3000, 2), 4)
    np.testing.assert_allclose(np.bincount(targets), [1000, 1000, 0, 1000], rtol=0.1)


@pytest.mark.parametrize("labels", [[0.5], [-1], [np.nan], np.eye(3)])
def test_bad_labels_are_refused(labels):
    with pytest.raises(ValueError, match="labels must"):
        jt.untargeted(labels)
