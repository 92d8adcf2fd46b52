import jax
import numpy as np
import pytest
import scipy.special
from jax.tree_util import Partial

import jaxtilt as jt
from jaxtilt.classifiers.adapters import scaled
from jaxtilt.defences import distillation, sensitivity

KEY = jax.random.key(0)
RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.uniform(size=(256, 4)).astype(np.float32)
WEIGHTS = RANDOM.normal(size=(4, 3)).astype(np.float32)
TEACHER = Partial(lambda weights, x: (x - 0.5) @ weights, WEIGHTS)


def test_a_student_at_the_same_temperature_learns_the_teachers_logits_not_the_labels():
    model, labels = jt.models.Linear(3), np.zeros(256, int)
    recipe = jt.Recipe(epochs=60, batch_size=64, learning_rate=0.1, temperature=5)
    variables = jt.train(KEY, model, IMAGES, labels, recipe, transform=distillation(TEACHER, 5))
    student, teacher = jt.predict(jt.as_classifier(model, variables), IMAGES), TEACHER(IMAGES)
    np.testing.assert_allclose(np.diff(student), np.diff(teacher), atol=0.02)


def test_sensitivity_is_the_mean_jacobian_and_vanishes_with_large_logits():
    p = scipy.special.softmax(np.float64(TEACHER(IMAGES[:5])), 1)
    jacobians = p[:, None] * (WEIGHTS[None] - (p @ WEIGHTS.T)[..., None])
    expected = np.abs(jacobians).mean((1, 2))
    np.testing.assert_allclose(sensitivity(TEACHER, IMAGES[:5]), expected, rtol=1e-4)
    assert not sensitivity(scaled(TEACHER, 2.0**20), IMAGES[:5]).any()


def test_a_teacher_with_other_classes_is_refused():
    transform = distillation(TEACHER, 1)
    with pytest.raises(ValueError, match="teacher has 3 classes and the student 4"):
        jt.train(KEY, jt.models.Linear(4), IMAGES, [0] * 256, jt.Recipe(), transform=transform)


def test_no_images_have_no_sensitivities():
    assert jt.defences.sensitivity(lambda x: x, np.zeros((0, 3), np.float32)).shape == (0,)
