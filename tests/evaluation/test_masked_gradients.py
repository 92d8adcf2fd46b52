"""`evaluate` gets past gradients that are zero, not finite or misleading, and says so."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtilt as jt
from jaxtilt.classifiers.snapshots import snapshot
from jaxtilt.evaluation import gradients, saturation, stand_ins

pytestmark = pytest.mark.filterwarnings("ignore")
KEY, SHAPE = jax.random.key(0), (6, 6, 1)
random = np.random.default_rng(0)
IMAGES = random.integers(60, 200, (16, *SHAPE)).astype(np.float32) / 255
FIRST, SECOND = (random.normal(size=shape).astype(np.float32) for shape in [(36, 16), (16, 4)])


def hidden(images):
    return jnp.tanh((images.reshape(len(images), -1) - 0.5) @ FIRST / 4)


def plain(images):
    return 4 * hidden(images) @ SECOND


@jax.custom_vjp
def mirrored(x):
    return x


mirrored.defvjp(lambda x: (x, None), lambda _, gradient: (gradient[:, ::-1],))


def in_numpy(x):
    like = jax.ShapeDtypeStruct(x.shape, x.dtype)
    return jax.pure_callback(lambda x: np.round(x, 2), like, x, vmap_method="expand_dims")


def in_a_loop(images):
    return jax.lax.map(lambda x: 4 * jnp.round(hidden(x[None])[0], 3) @ SECOND, images)


LABELS = np.asarray(plain(IMAGES).argmax(1))
THROUGH, IDENTITY, DIFFERENCES = "straight-through", "identity", "finite differences"
MASKED = {
    "rounding": (lambda x: plain(jnp.round(x * 255) / 255), THROUGH),
    "cast": (jax.jit(lambda x: plain((x * 255).astype(jnp.uint8) / 255)), THROUGH),
    "stop_gradient": (lambda x: plain(jax.lax.stop_gradient(x)), THROUGH),
    "one_branch": (lambda x: plain(jnp.where(x > 0.6, x, jax.lax.stop_gradient(x))), THROUGH),
    "custom_rule": (lambda x: plain(mirrored(x)), THROUGH),
    "nan": (lambda x: plain(x + jnp.sqrt(x - x)), THROUGH),
    "activations": (lambda x: (hidden(x) * 99).astype(jnp.int8) / 25 @ SECOND, THROUGH),
    "ripple": (lambda x: plain(x + jnp.sin(2000 * x) / 255), IDENTITY),
    "callback": (lambda x: plain(in_numpy(x)), IDENTITY),
    "thermometer": (lambda x: plain((x[..., None] > jnp.arange(64) / 64).mean(-1)), IDENTITY),
    "loop": (in_a_loop, DIFFERENCES),
}
SATURATING = {
    "floor": lambda x: jnp.log(jax.nn.softmax(plain(x)) + 1e-7),
    "sigmoid": lambda x: jax.nn.sigmoid(plain(x)),
    "percentages": jax.jit(lambda x: 100 * jax.nn.softmax(plain(x))),
    "clipped": lambda x: jnp.clip(plain(x), -3, 3),
}


@pytest.fixture(scope="module")
def truth():
    outcome = jt.evaluate(KEY, plain, IMAGES, LABELS, "l2")
    assert not outcome.notes
    return outcome.distance


@pytest.mark.parametrize("name", MASKED)
def test_the_stand_in_has_the_models_outputs_and_the_plain_gradient(name):
    model, remedy = MASKED[name]
    choice = gradients.choose(snapshot(model, SHAPE), IMAGES, KEY)
    assert remedy in choice.note

    def slope(function):
        logits, pull = jax.vjp(function, IMAGES)
        return logits, pull(jnp.ones_like(logits))[0].ravel()

    logits, gradient = jax.jit(slope)(choice.model)
    np.testing.assert_allclose(logits, jax.jit(model)(IMAGES), atol=1e-4)
    assert np.corrcoef(gradient, slope(plain)[1])[0, 1] > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rounding", "loop"])
def test_the_distances_are_the_plain_models(name, truth):
    model, remedy = MASKED[name]
    with pytest.warns(UserWarning, match=remedy):
        outcome = jt.evaluate(KEY, model, IMAGES, LABELS, "l2")
    assert remedy in outcome.notes[0]
    assert (outcome.distance < 1.1 * truth + 1 / 255).all()
    assert (model(outcome.images).argmax(1) != LABELS).all()


@pytest.mark.slow
def test_images_without_gradients_are_found_among_those_that_have_them(truth):
    def patchy(x):
        marked = (x == 0).any((1, 2, 3), keepdims=True) | (x[:, :1, :1] < 0.15)
        return plain(jnp.where(marked, mirrored(x) + jnp.sqrt(x - x), x))

    images = IMAGES.copy()
    images[1:3, 0, 0] = 0
    labels = plain(images).argmax(1)
    found = jt.evaluate(KEY, patchy, images, labels, "l2").distance
    np.testing.assert_allclose(found, jt.evaluate(KEY, plain, images, labels, "l2").distance, 0.1)


@pytest.mark.parametrize("name", SATURATING)
def test_the_logits_behind_saturating_outputs_are_found(name):
    model = SATURATING[name]
    logits = jax.jit(lambda m: m(IMAGES))(saturation.unsaturated(snapshot(model, SHAPE)))
    np.testing.assert_array_equal(logits.argmax(1), model(IMAGES).argmax(1))
    untied = model(IMAGES).argmax(1) == LABELS
    np.testing.assert_allclose(logits[untied], plain(IMAGES)[untied], atol=1e-4)


@pytest.mark.parametrize(
    "model", [plain, lambda x: jax.nn.log_softmax(plain(x)), lambda x: -jnp.tanh(plain(x))]
)
def test_outputs_that_are_linear_or_rank_otherwise_are_left_alone(model):
    assert saturation.unsaturated(snapshot(model, SHAPE)) is None


@pytest.mark.slow
def test_saturating_outputs_cost_nothing(truth):
    model = SATURATING["percentages"]
    outcome = jt.evaluate(KEY, model, IMAGES, LABELS, "l2")
    np.testing.assert_allclose(outcome.distance, truth, rtol=0.005)
    np.testing.assert_allclose(outcome.logits, model(outcome.images), atol=1e-3)
    assert "saturate" in outcome.notes[0]


def test_a_model_that_nothing_can_steer_is_named():
    choice = gradients.choose(snapshot(lambda x: 0 * plain(x) + SECOND[0], SHAPE), IMAGES, KEY)
    assert "less robust" in choice.note


def test_a_large_image_is_differenced_in_blocks():
    cells = stand_ins.cells((1, 224, 224, 3))
    assert stand_ins.MOST_CELLS / 2 < cells.max() < stand_ins.MOST_CELLS
    assert len(np.unique(cells[0, :7, :7])) == 3
