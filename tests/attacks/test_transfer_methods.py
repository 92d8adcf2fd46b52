"""The parts of the attacks for transfer: momentum, each transform, and the default's trials."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxtilt as jt
from jaxtilt import attacks
from jaxtilt.attacks.methods import adaptive_warp
from jaxtilt.attacks.methods.bsr import _shuffled_and_rotated
from jaxtilt.attacks.methods.di_fgsm import _shrinking
from jaxtilt.attacks.steps.warps import BEND, SHIFT, STRETCH, random_sources

KEY = jax.random.key(0)
KEYS = jax.random.split(KEY, 64)
RANDOM = np.random.default_rng(0)
SIDE = 16
# It is brighter on the right, so a dense model tells it from its mirror image.
IMAGE = np.float32(RANDOM.uniform(0.3, 0.6, (SIDE, SIDE, 1)) + np.linspace(0, 0.1, SIDE)[:, None])


@pytest.mark.slow
def test_mi_fgsm_follows_its_paper_past_the_boundary():
    weights, start = RANDOM.normal(0, 20, 48), RANDOM.uniform(0.3, 0.7, (4, 48))
    labels = np.sin(start * weights).sum(1) > 0
    x, momentum = start, 0
    for _ in range(6):
        gradient = (1 - 2 * labels[:, None]) * weights * np.cos(x * weights)
        momentum = 0.8 * momentum + gradient / np.abs(gradient).sum(1, keepdims=True)
        x = np.clip(x + 0.03 * np.sign(momentum), start - 0.1, start + 0.1)

    method = attacks.mi_fgsm(0.1, steps=6, step_size=0.03, decay=0.8)
    model = Partial(lambda weights, x: jnp.sin(x * weights).sum(1), np.float32(weights))
    outcome = jt.attack(KEY, method, model, start, jt.untargeted(labels))
    np.testing.assert_allclose(outcome.images, x, atol=1e-6)


def test_diverse_inputs_resize_bilinearly_and_pad_with_black():
    line = IMAGE[0, :, 0]
    shrunk = np.interp((np.arange(12) + 0.5) * SIDE / 12 - 0.5, np.arange(SIDE), line)
    matrix = jax.jit(_shrinking, static_argnums=0)(SIDE, 0.8, 0.7)
    np.testing.assert_allclose(np.asarray(matrix) @ line, np.pad(shrunk, (3, 1)), atol=1e-6)


def test_bsr_shuffles_whole_blocks_and_turns_each_about_its_middle():
    numbered = np.arange(1, SIDE**2 + 1, dtype=np.float32).reshape(SIDE, SIDE)
    copies = jax.jit(jax.vmap(_shuffled_and_rotated, (None, 0, None)))
    shuffled, turned = (np.asarray(copies(angle, KEYS, numbered)) for angle in (0.0, 24.0))
    assert (np.sort(shuffled.reshape(len(KEYS), -1)) == numbered.ravel()).all()
    # A row is in at most two pieces, and one shuffle in eight changes nothing.
    assert (np.diff(shuffled) != 1).sum(2).max() == 1
    assert 2 <= (shuffled == numbered).all((1, 2)).sum() <= 16

    inside = turned > 0
    moves = np.subtract(*(np.divmod(copy[inside] - 1, SIDE) for copy in (turned, shuffled)))
    furthest = 2 * np.sin(np.radians(12)) * SIDE / np.sqrt(2)
    assert 0.85 < inside.mean() < 1 and furthest / 2 < np.hypot(*moves).max() <= furthest + 0.5


def test_a_warp_keeps_the_order_and_stays_within_its_reach():
    draw = jax.jit(jax.vmap(lambda key, strength: random_sources(key, strength, 100), (0, None)))
    still, moved = (np.asarray(draw(KEYS, strength)) - np.arange(100) for strength in (0.0, 1.0))
    assert not still.any() and np.diff(moved).min() >= -1
    assert 100 * SHIFT < np.abs(moved).max() <= 100 * (SHIFT + STRETCH / 2 + BEND)


SMOOTH = np.float32(np.outer(*np.sin(np.linspace(0, [3, 5], SIDE)).T)[..., None])
ROUGH = RANDOM.normal(size=IMAGE.shape).astype(np.float32)


def surrogate(linear, dense, texture, image):
    """A sum of three kinds of model. The last is convolutional, and alike in a mirror."""
    edges = jnp.sum((image - jnp.roll(image, 1, 1)) ** 2)
    score = jnp.sum(linear * image) + jnp.sin(20 * dense * (image - 0.5)).sum() + texture * edges
    return jnp.stack([0, score])


@jax.jit
def tolerance(model):
    method, goal = attacks.adaptive_warp(0.1), jax.tree.map(lambda x: x[0], jt.untargeted([1]))

    def problem(count):
        return attacks.Problem(
            model, IMAGE, model(IMAGE), goal, count, 20, 0.1, direct=lambda x, _: model(x)
        )

    def step(count, state):
        return method.step(KEY, problem(count), state)[0]

    return jax.lax.fori_loop(0, adaptive_warp.TRIALS, step, method.init(KEY, problem(0))).tolerance


@pytest.mark.parametrize(
    ("linear", "dense", "texture", "strength"),
    [
        (SMOOTH, 0, 0, 0),
        (0, ROUGH / 10, 0, 0),
        (0, SMOOTH / 5, 0, adaptive_warp.WEAKEST),
        (0, 0, 1, 1),
    ],
    ids=["linear", "dense and rough", "dense and smooth", "convolutional"],
)
def test_the_default_warps_only_as_far_as_the_surrogate_follows(linear, dense, texture, strength):
    zeros = np.zeros_like(IMAGE)
    found = tolerance(Partial(surrogate, zeros + linear, zeros + dense, np.float32(texture)))
    assert found.strength == pytest.approx(strength) and found.mirrors == bool(texture)
