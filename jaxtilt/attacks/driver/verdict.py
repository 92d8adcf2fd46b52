"""When a success can be believed: rounding noise, random draws, and models unfit to attack."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxtilt.attacks.goals import Goal
from jaxtilt.attacks.steps.losses import spread
from jaxtilt.classifiers import programs
from jaxtilt.classifiers.outputs import are_probabilities
from jaxtilt.classifiers.snapshots import Snapshot
from jaxtilt.core.images import as_float
from jaxtilt.core.shapes import Flag, Image, Key, Logits, Scalar

SEARCH_DRAWS = 8
VERDICT_DRAWS = 15
INSPECTED = 4
# `inspect` classifies them three times.
INSPECTION_QUERIES = 3 * INSPECTED
# Float32 sums in another order differ by about a tenth of this share of the logits' spread.
REORDERING = 2e-5
# The largest rounding error of a few images is multiplied by this, to hold for all.
NOISE_FACTOR = 4
# A logit that is this many times larger than the two highest masks its class.
MASK_FACTOR = 8


class Inspection(NamedTuple):
    """What a few forward passes tell about a classifier."""

    noise: Scalar
    mixes_batch: Flag
    probabilities: Flag


@partial(programs.jit, runs="briefly")
def inspect(alone: Snapshot, together: Snapshot, key: Key, images: jax.Array) -> Inspection:
    """Classify `INSPECTED` images in a batch, among other neighbours, and one at a time.

    `noise` is the largest change in a logit that rounding caused. It is measured because it
    spans orders of magnitude: tilting amplifies it, and some models compute with 16 bits.
    """
    batch = as_float(images)
    wild = 100 * jnp.sin(jnp.arange(batch[0].size, dtype=jnp.float32)).reshape(batch[0].shape)
    if alone.calls_back:
        # Code outside JAX, such as a service, may refuse what is no image.
        wild = wild.clip(-0.5, 0.5)
    others = batch.at[1].set(1 - batch[1]).at[2].set(0.5 + wild).at[3].set(0.5 - wild)
    usual, moved = jax.lax.map(lambda x: together(x, key), jnp.stack([batch, others]))
    # The first image's own pass is the same in both, so any difference is its neighbours' doing.
    change = _largest_change(usual[:1], moved[:1])
    mixes = change > 1e-3 * spread(usual[0]) + alone.resolution * jnp.abs(usual[0].max())
    mixes |= jnp.isfinite(usual[0].max()) & ~jnp.isfinite(moved[0].max())

    # Only a sigmoid keeps a single output inside [0, 1] for images far outside the box.
    both = jnp.concatenate([usual, moved])
    single = (both.shape[1] == 2) & (both[:, 0] == 0).all() & (jnp.ptp(both[:, 1]) > 0)
    sigmoid = single & (both.min() >= 0) & (both.max() <= 1)

    noise = jnp.float32(0)
    if not alone.random:
        noise = _largest_change(usual, jax.lax.map(lambda x: alone(x[None])[0], batch))
    probabilities = are_probabilities(both) | sigmoid
    return Inspection(noise, mixes, probabilities)


def slack(clean: Logits, noise: Scalar, resolution: float) -> jax.Array:
    """The margin that a search aims for, so that its success holds in any other batch."""
    last_digit = resolution * jnp.abs(clean.max())
    return jnp.maximum(jnp.maximum(REORDERING * spread(clean), last_digit), NOISE_FACTOR * noise)


def draws(judge: Snapshot, key: Key, image: Image, count: int) -> jax.Array:
    """Logits for one image, a row per draw: `count` rows if the judge is randomised, else one."""
    if not judge.random:
        return judge(image[None])
    return jax.vmap(lambda k: judge(image[None], k)[0])(jax.random.split(key, count))


def share_met(goal: Goal, rows: jax.Array) -> jax.Array:
    """The fraction of draws that meet one example's goal."""
    return jax.vmap(goal.met)(rows).mean()


def _largest_change(first: jax.Array, second: jax.Array) -> jax.Array:
    """Between two batches of logits, over the classes that are not masked."""
    size = jnp.abs(jax.lax.top_k(first, 2)[0]).max(-1, keepdims=True)
    change = jnp.where(jnp.abs(first) <= MASK_FACTOR * size, jnp.abs(first - second), 0)
    return jnp.nan_to_num(change, posinf=0).max()
