import jax
import numpy as np
from flax import linen as nn

import jaxtilt as jt
from jaxtilt.data.matching import Match
from jaxtilt.experiments.common.effort import Effort
from jaxtilt.experiments.common.label_check import check_labels


def test_multiply_adds_are_counted():
    module = nn.Sequential([nn.Conv(5, (3, 3)), lambda x: x.reshape(len(x), -1), nn.Dense(7)])
    shapes = jax.eval_shape(module.init, jax.random.key(0), np.zeros((1, 4, 6, 2)))
    classifier = jt.as_classifier(module, jax.tree.map(lambda x: np.ones(x.shape, "f"), shapes))
    assert Effort.of(classifier, (4, 6, 2)).products == 24 * 5 * 18 + 120 * 7


def test_errors_among_classes_of_one_image_are_no_other_order(caplog):
    labels = np.arange(30)
    answers = np.where(labels < 9, labels + 100, labels)
    check_labels("photos", labels, answers, Match({}, tuple(map(str, range(1000))), assumed=True))
    assert not caplog.records
