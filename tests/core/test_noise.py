"""The hashed keys and numbers of the attacks."""

import jax
import numpy as np
import pytest
from scipy import stats

from jaxtilt.core import noise

KEY = jax.random.key(0)


@pytest.mark.parametrize(("draw", "law"), [(noise.uniform, "uniform"), (noise.normal, "norm")])
def test_the_numbers_follow_their_law_and_not_each_other(draw, law):
    drawn = jax.jit(jax.vmap(lambda step: draw(noise.derived_key(KEY, 0, step), (4096,))))
    values = np.asarray(drawn(np.arange(16)))
    assert stats.kstest(values.ravel(), law).pvalue > 0.01
    rows = np.concatenate([values[:, 1:], values[:, :-1]])
    assert np.abs(np.corrcoef(rows) - np.eye(32)).max() < 4.5 / 4096**0.5


@pytest.mark.parametrize(
    "make", [jax.random.PRNGKey, lambda seed: jax.random.key(seed, impl="rbg")]
)
def test_no_two_seeds_images_or_steps_share_a_key(make):
    def words(seed, image, step):
        return jax.random.key_data(noise.derived_key(make(seed), image, step))

    keys = jax.jit(jax.vmap(words))(*np.indices((16, 32, 32)).reshape(3, -1))
    assert len(np.unique(keys, axis=0)) == 16 * 32 * 32
