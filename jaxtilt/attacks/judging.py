"""When a success can be believed: rounding noise, random draws, and models unfit to attack."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxtilt.classifier import Classifier, Randomized, are_probabilities, logits
from jaxtilt.devices import on_cpu
from jaxtilt.goals import Goal
from jaxtilt.images import as_float

SEARCH_DRAWS = 8
VERDICT_DRAWS = 15


class Inspection(NamedTuple):
    """What a few forward passes tell about a classifier."""

    noise: jax.Array
    mixes_batch: jax.Array
    probabilities: jax.Array


@jax.jit
def inspect(classifier: Classifier, key: jax.Array, images: jax.Array) -> Inspection:
    """Classify some images in a batch, among other neighbours, and alone at full precision.

    `noise` is the largest change in a logit that rounding caused. It is measured because it
    spans orders of magnitude: tilting amplifies it, and accelerators multiply with 10 bits.
    """
    # Accelerators switch to their less precise kernels only for larger batches.
    size = 4 if on_cpu() else 32
    batch = as_float(images)[jnp.arange(size) % len(images)]
    batch = batch.at[-1].set(batch[-1] / 2 + 0.25)
    wild = 100 * jnp.sin(jnp.arange(batch[0].size, dtype=jnp.float32)).reshape(batch[0].shape)
    others = batch.at[1].set(1 - batch[1]).at[2].set(wild).at[3].set(-wild)
    usual, moved = jax.lax.map(lambda x: logits(classifier, x, key), jnp.stack([batch, others]))
    mixes = jnp.abs(usual[0] - moved[0]).max() > 1e-3 * jnp.abs(usual[0]).max()
    mixes |= jnp.isfinite(usual[0]).all() & ~jnp.isfinite(moved[0]).all()

    # Only a sigmoid keeps a single output inside [0, 1] for images far outside the box.
    both = jnp.concatenate([usual, moved])
    single = (both.shape[1] == 2) & (both[:, 0] == 0).all() & (jnp.ptp(both[:, 1]) > 0)
    sigmoid = single & (both.min() >= 0) & (both.max() <= 1)

    noise = jnp.float32(0)
    if not isinstance(classifier, Randomized):
        with jax.default_matmul_precision("highest"):
            alone = jax.lax.map(lambda x: logits(classifier, x[None])[0], batch[-4:])
        noise = jnp.nan_to_num(jnp.abs(alone - usual[-4:]), posinf=0).max()
        # A model with 16-bit outputs may agree with itself here and still be a last digit off.
        coarse = jax.eval_shape(classifier, batch).dtype
        peak = jnp.nan_to_num(jnp.abs(usual), posinf=0).max()
        noise = jnp.maximum(noise, peak * float(jnp.finfo(coarse).eps) / 2)
    return Inspection(noise, mixes, are_probabilities(both) | sigmoid)


def slack(clean: jax.Array, noise: jax.Array) -> jax.Array:
    """The margin by which a success must hold to survive classification in any other batch."""
    spread = jnp.nan_to_num(jnp.ptp(clean), posinf=0)
    return jnp.maximum(2e-5 * spread, 4 * noise)


def draws(judge: Classifier, key: jax.Array, image: jax.Array, count: int) -> jax.Array:
    """Logits for one image, a row per draw: `count` rows if the judge is randomised, else one."""
    if not isinstance(judge, Randomized):
        return logits(judge, image[None])
    return jax.vmap(lambda k: logits(judge, image[None], k)[0])(jax.random.split(key, count))


def share_met(goal: Goal, rows: jax.Array) -> jax.Array:
    """The fraction of draws that meet one example's goal."""
    return (jax.vmap(goal.met)(rows) & ~jnp.isnan(rows).any(-1)).mean()
