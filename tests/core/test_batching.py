"""Work in pieces gives what work on the whole gives, in memory that does not grow with it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtilt as jt
from jaxtilt.core import batching

KEY = jax.random.key(0)


@pytest.mark.parametrize("count", [1, 5, 8, 21])
def test_batches_have_one_size_and_their_results_are_joined(count):
    values, sizes = np.arange(3.0 * count).reshape(count, 3), set()

    def function(rows, batch):
        sizes.add(len(batch))
        return {"rows": rows, "sums": batch.sum(1)}

    result = batching.map_batches("adding", 8, function, values)
    np.testing.assert_array_equal(result["rows"], np.arange(count))
    np.testing.assert_array_equal(result["sums"], values.sum(1))
    assert sizes == {1 if count == 1 else 8}


@pytest.mark.parametrize("count", [0, 2, 4, 5])
def test_chunks_cover_every_row(count):
    values = np.random.default_rng(count).random((count, 2**18), np.float32)
    assert batching.chunk_size(values) == 2
    found = batching.in_chunks(lambda x, scale: x[:, :2] * scale, values, values[:, -1:])
    np.testing.assert_allclose(found, values[:, :2] * values[:, -1:])


def perturbed(images):
    model = jt.models.ConvNet(channels=(16,), hidden=(), repeats=1)
    classifier = jt.as_classifier(model, model.init(KEY, jnp.zeros((1, *images.shape[1:]))))
    goal = jt.untargeted(jnp.zeros(len(images), int))
    return jt.perturb(KEY, jt.attacks.fgsm(0.1), classifier, images, goal)


@pytest.mark.parametrize(
    ("function", "copies"),
    [
        (jt.transforms.jpeg, 0.1),
        (lambda images: jt.transforms.resize_and_pad(KEY, images), 0.1),
        (lambda images: jt.norms.distance(images, images), 0.1),
        # An attack keeps a few points for each image, but none of the model's activations.
        (perturbed, 8),
    ],
)
def test_working_memory_grows_by_few_copies_of_the_images(function, copies):
    def working_bytes(count):
        images = jax.ShapeDtypeStruct((count, 32, 32, 3), np.uint8)
        return jax.jit(function).lower(images).compile().memory_analysis().temp_size_in_bytes

    assert working_bytes(8192) - working_bytes(4096) < copies * 4096 * 32 * 32 * 3 * 4


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit])
def test_maps_and_folds_take_each_row_once_on_the_host_and_in_a_trace(transform):
    values = np.arange(21, dtype=np.float32).reshape(7, 3)

    def add(total, batch, left):
        return total + jnp.where(jnp.arange(len(batch)) < left, batch.sum(1), 0).sum()

    def both(rows):
        sums = batching.map_images("adding", lambda batch: batch.sum(1), rows)
        return sums, batching.fold_batches("adding", 4, add, jnp.float32(0), rows)

    sums, total = transform(both)(values)
    assert (sums.tolist(), total) == (values.sum(1).tolist(), 210)
