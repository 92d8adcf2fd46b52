import dataclasses
from functools import partial

import chex
import jax
import numpy as np
import pytest
from flax import linen as nn
from jax.tree_util import Partial
from scipy import ndimage
from scipy.special import softmax

import jaxtilt as jt
from jaxtilt import training
from jaxtilt.core import devices, progress
from jaxtilt.training import blocks

KEY = jax.random.key(0)
RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.integers(0, 256, (50, 8, 8, 1), np.uint8)
LABELS = RANDOM.integers(0, 3, 50)


def test_full_batch_training_is_heavy_ball_descent_in_float64():
    recipe = jt.Recipe(
        epochs=6,
        batch_size=64,
        optimizer="sgd",
        learning_rate=0.1,
        weight_decay=0.05,
        schedule="steps",
        milestones=(4,),
        temperature=2,
        label_smoothing=0.3,
    )
    rows = np.column_stack([IMAGES.reshape(50, -1) / 255, np.ones(50)])
    weights, velocity = np.zeros((2, 65, 3))
    for epoch in range(6):
        gradient = rows.T @ (softmax(rows @ weights / 2, 1) - (0.7 * np.eye(3)[LABELS] + 0.1)) / 100
        gradient[:-1] += 0.05 * weights[:-1]
        velocity = 0.9 * velocity + gradient
        weights = weights - (0.1 if epoch < 4 else 0.01) * velocity
    layer = jt.train(KEY, jt.models.Linear(3), IMAGES, LABELS, recipe)["params"]["Dense_0"]
    np.testing.assert_allclose(np.vstack([layer["kernel"], layer["bias"]]), weights, atol=1e-6)


def test_an_epoch_shows_every_example_once_in_a_new_order():
    seen = []

    def spy(context, batch):
        jax.debug.callback(
            lambda i, w: seen.extend(i[w > 0].tolist()), batch.indices, batch.weights
        )
        return batch

    recipe = jt.Recipe(epochs=2, batch_size=16)
    jt.train(KEY, jt.models.Linear(3), IMAGES, LABELS, recipe, transform=spy)
    assert sorted(seen[:50]) == sorted(seen[50:]) == list(range(50))
    assert seen[:50] != seen[50:]


@pytest.mark.slow
def test_resuming_and_an_accelerators_blocks_give_the_same_weights(monkeypatch):
    model = jt.models.ConvNet(classes=3, channels=(2,), hidden=(4,))
    arguments = KEY, model, IMAGES, LABELS, jt.Recipe(epochs=3, batch_size=16, flip=True, shift=1)
    whole = jt.train(*arguments)
    state, _ = next(training.epochs(*arguments))
    chex.assert_trees_all_equal(jt.train(*arguments, state=state), whole)
    monkeypatch.setattr(training.loop, "on_cpu", lambda: False)
    monkeypatch.setattr(training.loop, "guessed_seconds", lambda _: blocks.BLOCK_SECONDS / 2)
    monkeypatch.setattr(devices, "CALL_SECONDS", 1e-9)
    updates = []
    monkeypatch.setattr(progress.tqdm, "update", lambda _, steps: updates.append(steps))
    # Any new transform makes a new program.
    in_blocks = jt.train(*arguments, state=state, transform=Partial(lambda _, batch: batch))
    chex.assert_trees_all_close(in_blocks, whole, atol=1e-6)
    assert updates == [2] * 4


@pytest.mark.parametrize(
    ("seconds", "per_epoch", "length"),
    [(2e-4, 313, 313), (2e-4, 60_000, 500), (5e-3, 391, 23), (0.01, 313, 1), (np.inf, 400, 1)],
)
def test_a_block_divides_the_epoch_and_fits_in_a_call(seconds, per_epoch, length):
    assert blocks.block_length(seconds, per_epoch) == length


def test_the_guess_counts_every_turn_of_a_loop():
    def guess(turns):
        loop = jax.make_jaxpr(lambda x: jax.lax.fori_loop(0, turns, lambda _, y: y * y, x))
        return blocks.guessed_seconds(loop(np.ones(10**6)))

    assert guess(400) == pytest.approx(4 * guess(100), rel=0.01)
    endless = jax.make_jaxpr(jax.jit(lambda n: jax.lax.fori_loop(0, n, lambda _, y: y, 0)))
    assert blocks.guessed_seconds(endless(1)) == np.inf


def test_divergence_and_bad_labels_are_named():
    recipe = jt.Recipe(optimizer="sgd", learning_rate=1e4, batch_size=16)
    with pytest.raises(training.DivergedError, match="learning_rate"):
        jt.train(KEY, jt.models.Linear(3), IMAGES, LABELS, recipe)
    with pytest.raises(ValueError, match="the model has 3 classes"):
        jt.train(KEY, jt.models.Linear(3), IMAGES, LABELS + 1, recipe)
    with pytest.raises(ValueError, match="50 images but 49 labels"):
        jt.train(KEY, jt.models.Linear(3), IMAGES, LABELS[1:], recipe)


def test_the_learning_rate_warms_up_and_falls():
    recipe = jt.Recipe(epochs=10, batch_size=1, learning_rate=2, warmup=0.2, schedule="linear")
    rates = recipe.rate(np.array([0, 20, 60, 100]), examples=10)
    np.testing.assert_allclose(rates, [2 / 21, 2, 1, 0], atol=1e-6)
    cosine = dataclasses.replace(recipe, schedule="cosine").rate(40, examples=10)
    assert cosine == pytest.approx(1 + 0.5**0.5)


def augmented(image, **settings):
    settings = {"flip": False, "shift": 0, "rotation": 0} | settings
    return np.asarray(training.augment(KEY, np.stack([image] * 400), **settings))


def test_flips_and_shifts_give_exactly_the_possible_images():
    image = IMAGES[0, :, :7]
    padded = [np.pad(x, [(1, 1), (1, 1), (0, 0)], "edge") for x in (image, image[:, ::-1])]
    possible = {
        p[i : i + 8, j : j + 7].tobytes() for p in padded for i in range(3) for j in range(3)
    }
    assert {x.tobytes() for x in augmented(image, flip=True, shift=1)} == possible


def test_rotations_span_the_range_and_cutouts_have_their_size():
    spoke = np.zeros((101, 101), np.float32)
    spoke[49:52, 90:93] = 1
    spots = np.array([ndimage.center_of_mass(x) for x in augmented(spoke, rotation=10)]) - 50
    angles = np.degrees(np.arctan2(*spots.T))
    np.testing.assert_allclose([angles.min(), angles.max()], [-10, 10], atol=0.8)
    np.testing.assert_allclose(np.hypot(*spots.T), 41, atol=0.6)
    assert (augmented(spoke, cutout=4) == 0.5).sum((1, 2)).max() == 16


@pytest.mark.slow
def test_a_module_that_holds_a_list_trains_and_is_attacked():
    def trained(kind):
        pool = partial(nn.max_pool, window_shape=(3, 3), strides=(2, 2))
        layers = [nn.Conv(2, (3, 3)), pool, lambda x: x.reshape(len(x), -1), nn.Dense(3)]
        model = nn.Sequential(kind(layers))
        return model, jt.train(KEY, model, IMAGES, LABELS, jt.Recipe(epochs=1, batch_size=16))

    model, variables = trained(list)
    chex.assert_trees_all_equal(variables, trained(tuple)[1])
    classifier, goal = jt.as_classifier(model, variables), jt.untargeted(LABELS)
    assert jt.attack(KEY, jt.attacks.pgd(1.0), classifier, IMAGES, goal).success.all()
