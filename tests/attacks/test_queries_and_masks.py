"""The driver counts every image that the model is sent, and changes nothing outside a mask."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtilt as jt
from jaxtilt.attacks.driver.masks import as_mask
from jaxtilt.classifiers.padding import if_wanted

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
SHAPE = (4, 4, 3)
WEIGHTS = RNG.normal(size=(48, 3)).astype(np.float32)
IMAGES = RNG.integers(64, 192, (7, *SHAPE), dtype=np.uint8)
PIXELS = IMAGES / np.float32(255)


def linear(images):
    return (images.reshape(len(images), -1) - 0.5) @ WEIGHTS


LABELS = linear(PIXELS).argmax(1)


class Service:
    """Keeps every image that it is sent."""

    def __init__(self, answer=linear):
        self.answer, self.seen = answer, []

    def __call__(self, images):
        self.seen.extend(np.array(images))
        return self.answer(np.asarray(images))


def own_callback(service):
    def flat(images):
        return service(images.reshape(-1, *SHAPE)).reshape(*images.shape[:-3], 3)

    return lambda x: jax.pure_callback(
        flat, jax.ShapeDtypeStruct((len(x), 3), np.float32), x, vmap_method="broadcast_all"
    )


def with_vjp(service):
    return jt.external(service, vjp=lambda x, weights: (weights @ WEIGHTS.T).reshape(x.shape))


def test_only_wanted_rows_are_computed_whatever_their_number():
    seen = []

    def double(x):
        record = lambda rows: (seen.extend(np.ravel(rows)), 2 * np.asarray(rows))[1]  # noqa: E731
        return jax.pure_callback(record, x, x, vmap_method="broadcast_all")

    run, values = jax.jit(jax.vmap(lambda w, x: if_wanted(double, w, x))), np.arange(6.0)
    for pattern in range(2**6):
        wanted = (pattern >> np.arange(6)) % 2 == 1
        seen.clear()
        np.testing.assert_array_equal(run(wanted, values), np.where(wanted, 2 * values, np.nan))
        assert sorted(seen) == list(values[wanted])


@pytest.mark.parametrize(
    ("wrap", "method"),
    [
        (jt.external, jt.attacks.square(0.03)),
        pytest.param(own_callback, jt.attacks.square(0.03), marks=pytest.mark.slow),
        pytest.param(with_vjp, jt.attacks.pgd(0.03, steps=500), marks=pytest.mark.slow),
    ],
)
def test_a_cap_holds_and_the_count_is_the_services_own(wrap, method):
    service = Service()
    classifier, goal = wrap(service), jt.untargeted(LABELS)
    for cap in (20, 100):
        service.seen.clear()
        outcome = jt.attack(KEY, method, classifier, IMAGES, goal, queries=cap, batch_size=2)
        assert outcome.queries.sum() == len(service.seen)
        assert outcome.queries.max() == cap
        assert 0 < outcome.success.sum() < len(IMAGES)
        assert (outcome.queries[~outcome.success] == cap).all()


@pytest.mark.parametrize("wrap", [jt.external, own_callback])
def test_predict_sends_only_the_images(wrap):
    service = Service()
    logits = jt.predict(wrap(service), IMAGES)
    np.testing.assert_array_equal(service.seen, PIXELS)
    np.testing.assert_allclose(logits, linear(PIXELS), atol=1e-6)


@pytest.mark.parametrize(("cap", "message"), [(2, "leaves nothing"), (0, "queries"), (1e9, "quer")])
def test_a_useless_cap_is_refused_before_any_query(cap, message):
    service, goal = Service(), jt.untargeted(LABELS)
    classifier = jt.external(service, classes=3)
    with pytest.raises((ValueError, TypeError), match=message):
        jt.attack(KEY, jt.attacks.square(0.03), classifier, IMAGES, goal, queries=cap)
    assert not service.seen


@pytest.mark.parametrize("method", [jt.attacks.square(0.03), jt.attacks.from_scores()])
def test_an_attack_on_scores_refuses_labels(method):
    service = Service(lambda images: linear(images).argmax(1))
    with pytest.raises(TypeError, match="gives only labels"):
        jt.attack(KEY, method, jt.external(service, "labels", 3), IMAGES, jt.untargeted(LABELS))
    assert not service.seen


@pytest.mark.parametrize("targeted", [False, True])
def test_a_masked_step_is_the_closed_form_inside_and_nothing_outside(targeted):
    mask, two = RNG.random(IMAGES.shape[:3]) < 0.5, lambda x: linear(x)[:, :2]
    goal = jt.max_loss(np.zeros(len(IMAGES), int), targeted=targeted)
    outcome = jt.perturb(KEY, jt.attacks.fgsm(0.1), two, IMAGES, goal, mask=mask)
    step = 0.1 * np.sign(WEIGHTS[:, 1] - WEIGHTS[:, 0]).reshape(SHAPE) * (-1 if targeted else 1)
    np.testing.assert_allclose(outcome.images[mask], (PIXELS + step)[mask], atol=1e-6)
    np.testing.assert_array_equal(outcome.images[~mask], PIXELS[~mask])


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ((3,), (1, 1, 1, 3)),
        ((5, 4), (1, 5, 4, 1)),
        ((5, 4, 1), (1, 5, 4, 1)),
        ((5, 4, 3), (1, 5, 4, 3)),
        ((7, 5, 4), (7, 5, 4, 1)),
        ((7, 1, 1, 3), (7, 1, 1, 3)),
    ],
)
def test_masks_are_read_as_users_write_them(given, meant):
    mask, shape = RNG.random(given) < 0.5, (7, 5, 4, 3)
    for form in (mask, mask.tolist(), np.float32(mask), np.uint8(255) * mask, jnp.asarray(mask)):
        expected = np.broadcast_to(mask.reshape(meant), shape)
        np.testing.assert_array_equal(as_mask(form, shape), expected)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.full((3, 3), 0.5), "booleans"),
        ("top", "booleans"),
        (np.ones((2, 3), bool), "does not fit"),
        (True, "does not fit"),
        (np.ones((3, 3, 3), bool), "for all images or one for each"),
    ],
)
def test_a_doubtful_mask_is_refused(mask, message):
    with pytest.raises(ValueError, match=message):
        as_mask(mask, (3, 3, 3, 3))
