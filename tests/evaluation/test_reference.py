"""`evaluate`'s distances on trained networks, against a fixed reference.

`reference.npz` holds two ReLU networks for the bundled digits at 14×14, one trained plainly and one
against PGD at L∞ 0.2. For each norm and goal it has, on the first 64 test digits, `best`: the
shortest distances that `evaluate` at effort 30 and FMN, DDN or σ-zero at 1,000 steps found, and
`released`: those of version 0.1.0 at the default effort.
"""

from pathlib import Path

import jax
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxtilt as jt

COUNT = 64


def network(weights, images):
    x = images.reshape(len(images), -1)
    for kernel, bias in weights[:-1]:
        x = jax.nn.relu(x @ kernel + bias)
    return x @ weights[-1][0] + weights[-1][1]


def halved(images):
    return images.reshape(-1, 14, 2, 14, 2, 1).mean((2, 4), np.float32) / 255


@pytest.mark.parametrize("name", ["plain", "robust"])
@pytest.mark.parametrize(
    ("norm", "goal"),
    [("l2", "any"), ("linf", "any"), ("l0", "any"), ("l2", "next"), ("linf", "next")],
)
def test_the_distances_are_as_short_as_the_reference(name, norm, goal):
    stored = np.load(Path(__file__).with_name("reference.npz"))
    layers = [[stored[f"{name}/{role}{i}"] for role in ("kernel", "bias")] for i in range(3)]
    model = Partial(network, jax.tree.map(np.float32, layers))
    images, labels = jt.data.load("mnist_sample").limit(test=COUNT).test
    aim = labels if goal == "any" else jt.targeted((labels + 1) % 10)
    found = jt.evaluate(jax.random.key(0), model, halved(images), aim, norm).distance

    best, released = (stored[f"{name}/{norm}/{goal}/{kind}"] for kind in ("best", "released"))
    np.testing.assert_array_equal(found == 0, best == 0)
    excess, before = (x[best > 0] / best[best > 0] for x in (found, released))
    assert np.median(excess) < np.median(before) + 0.005
    assert excess.mean() < before.mean() + (0.03 if norm == "l0" else 0.01)
    assert excess.max() < max(1.1 * before.max(), 1.5 if norm == "l0" else 1.2)
