"""`diagnose` and the example defences, on a linear model whose true robustness is known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxtilt as jt
from jaxtilt import defences
from jaxtilt.classifiers.adapters import scaled
from jaxtilt.evaluation.diagnosis import Diagnosis, _compare, _gradient_checks

KEY = jax.random.key(0)
RANDOM = np.random.default_rng(0)
# Brightness along this pattern decides the class; every image is 0.1 from the boundary in L∞.
PATTERN = RANDOM.choice([-1.0, 1.0], (8, 8, 1)).astype(np.float32)
LABELS = np.arange(32) % 2
NOISE = RANDOM.normal(0, 0.04, (32, 8, 8, 1))
NOISE -= (NOISE * PATTERN).mean((1, 2, 3), keepdims=True) * PATTERN
IMAGES = (0.5 + NOISE + 0.1 * (2 * LABELS - 1).reshape(-1, 1, 1, 1) * PATTERN).astype(np.float32)
EPSILON = 0.2


def linear(weights, images):
    return ((images - 0.5) * weights[None]).mean((1, 2, 3))


MODEL = Partial(linear, 30 * PATTERN)
EXAMPLES = {
    "jpeg": (lambda: defences.jpeg_compression(MODEL, 90), "zero_gradients", "BPDA"),
    "dither": (lambda: defences.random_dither(MODEL, 8), "randomness", "EOT"),
    "purifier": (
        lambda: defences.purification(MODEL, jt.fit_pca(IMAGES), 24),
        "black_box",
        "repar",
    ),
    "saturation": (lambda: defences.saturation(MODEL), "zero_gradients", "rescaled"),
}


def diagnose(model, epsilon=EPSILON, **options):
    return jt.diagnose(KEY, model, IMAGES, LABELS, epsilon=epsilon, queries=500, **options)


def accuracy_under_pgd(model):
    method = jt.attacks.pgd(EPSILON, steps=50, loss="cross_entropy")
    return 1 - jt.attack(KEY, method, model, IMAGES, jt.untargeted(LABELS)).success.mean()


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_each_example_looks_robust_is_flagged_and_falls_to_its_counter(name):
    build, check, counter = EXAMPLES[name]
    example = build()
    # The attacks of a whole diagnosis are compiled anew for each model, so run them only if needed.
    if check == "black_box":
        checks = diagnose(example.defended).checks
    else:
        checks = _gradient_checks(KEY, example.defended, IMAGES, LABELS, 0.01)
    diagnosis = Diagnosis(checks, len(IMAGES))
    assert diagnosis.masked and diagnosis[check].failed
    assert counter in diagnosis[check].counter and counter in str(diagnosis)
    assert accuracy_under_pgd(example.defended) >= 0.5
    assert accuracy_under_pgd(example.countered) == 0
    real, stand_in = (jt.predict(model, IMAGES, KEY).argmax(1) for model in example[2:])
    np.testing.assert_array_equal(real, LABELS)
    np.testing.assert_array_equal(stand_in, LABELS)


def test_random_resizing_scatters_gradients_and_eot_gathers_them():
    def cosine(model):
        gradient = jax.jit(jax.grad(lambda x, key: model(key, x).sum()))
        first, second = (gradient(IMAGES, key).ravel() for key in jax.random.split(KEY))
        return np.corrcoef(first, second)[0, 1]

    example = defences.random_resizing(MODEL, draws=64)
    assert cosine(example.defended) < 0.6 and cosine(example.countered) > 0.9


@pytest.mark.parametrize(("epsilon", "verdict"), [(EPSILON, "pass"), (0.05, "unclear")])
def test_an_honest_model_is_not_flagged_even_where_no_attack_succeeds(epsilon, verdict):
    diagnosis = diagnose(scaled(MODEL, np.float32(1)), epsilon)
    assert not diagnosis.masked and diagnosis.images == 32
    verdicts = [check.verdict for check in diagnosis.checks]
    assert verdicts == [verdict, verdict, "pass", verdict, "pass", "pass"]
    assert diagnosis["iterative"].numbers["pgd"] == (epsilon > 0.1)
    assert diagnosis["zero_gradients"].numbers["median_size"] == pytest.approx(30 / 64)


def test_transferred_examples_count_as_black_box():
    diagnosis = diagnose(defences.saturation(MODEL).defended, 0.101, surrogate=MODEL)
    assert diagnosis["black_box"].numbers == {"pgd": 0, "black_box": 1, "only_black_box": 1}
    assert diagnosis["black_box"].p_value == pytest.approx(0.5**32)
    assert diagnosis["unbounded"].failed


def test_non_finite_gradients_and_draws_without_a_key_are_found():
    def model(images):
        noise = RANDOM.normal(0, 0.05, images.shape[1:]).astype(np.float32)
        return MODEL(images + noise[None] + jnp.sqrt(images - images))

    zero, random = _gradient_checks(KEY, jt.as_classifier(model), IMAGES, LABELS, 0.01)
    assert zero.failed and zero.numbers["non_finite"] == 1
    assert random.failed and "randomized" in random.counter


def test_the_sign_test_allows_for_noise():
    def verdict(ahead, behind):
        white = np.arange(100) < 50
        weak = np.roll(white, ahead) | (np.arange(100) >= 100 - (behind - ahead))
        return _compare(white, 0.01 / 6, "", "", "weak", weak).verdict

    assert [verdict(*counts) for counts in [(5, 5), (0, 9), (0, 10), (20, 30)]] == [
        "pass",
        "unclear",
        "fail",
        "unclear",
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"epsilon": 0}, "epsilon"),
        ({"norm": "l0"}, "linf, l2"),
        ({"labels": LABELS[:3]}, "32 images but 3 labels"),
        ({"labels": 1 - LABELS}, "every image wrong"),
        ({"significance": 5}, "significance"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    with pytest.raises(ValueError, match=message):
        jt.diagnose(KEY, MODEL, IMAGES, **{"labels": LABELS, "epsilon": 0.1} | changes)


def test_saturation_is_found_whatever_the_rounding_leaves_of_the_gradient():
    assert diagnose(scaled(MODEL, np.float32(1000)))["zero_gradients"].numbers["saturated"] == 1
