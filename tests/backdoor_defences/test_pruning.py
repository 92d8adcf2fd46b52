import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

import jaxtilt as jt
from jaxtilt.backdoor_defences import fine_prune


def test_a_dormant_unit_is_pruned_and_stays_pruned():
    """Units 0 and 1 pass on the pixels that decide the class. Unit 2 is the backdoor's."""
    images = np.random.default_rng(0).random((256, 3), np.float32) * np.float32([1, 1, 0.01])
    labels, model = images[:, :2].argmax(1), jt.models.MLP(classes=2, hidden=(3,))
    head = jnp.array([[9.0, 0], [0, 9], [30, 0]])
    variables = {
        "params": {
            "Dense_0": {"kernel": jnp.eye(3), "bias": jnp.zeros(3)},
            "Dense_1": {"kernel": head, "bias": jnp.zeros(2)},
        }
    }
    triggered = np.where(np.arange(3) == 2, 1, images)[labels == 1]
    arguments = jax.random.key(0), model, variables, "Dense_1", images, labels, jt.Recipe(epochs=2)

    def measure(weights):
        classifier = jt.as_classifier(model, weights)
        success = jt.accuracy(classifier, triggered, np.zeros(len(triggered), int))
        return jt.accuracy(classifier, images, labels), success

    assert measure(fine_prune(*arguments, drop=None))[1] == 1
    pruned = fine_prune(*arguments)
    kernel = pruned["params"]["Dense_1"]["kernel"]
    assert not kernel[2].any() and (kernel[:2] != head[:2]).all()
    accuracy, success = measure(pruned)
    assert accuracy > 0.97 and success < 0.05
    # No gradient reached the pruned unit while the rest was tuned.
    np.testing.assert_array_equal(pruned["params"]["Dense_0"]["kernel"][:, 2], [0, 0, 1])


class Net(nn.Module):
    channels_first: bool
    training: bool = False

    @nn.compact
    def __call__(self, images):
        x = nn.relu(nn.BatchNorm(not self.training, momentum=0.0)(nn.Conv(3, (1, 1))(images)))
        x = nn.max_pool(x, (2, 1), (2, 1))
        x = (x.transpose(0, 3, 1, 2) if self.channels_first else x).reshape(len(x), -1)
        return nn.Dense(2)(nn.Dense(2, name="reader")(x))


@pytest.mark.parametrize(
    ("channels_first", "layer", "kept"), [(False, None, [1, 4]), (True, "reader", [2, 3])]
)
def test_whole_channels_of_the_last_convolution_are_pruned(channels_first, layer, kept):
    """Channel 1 is the most active on the whole, though not at the second position."""
    images = np.full((8, 2, 2, 3), [[0.1, 1, 0.2], [0.1, 0.05, 0.2]], np.float32)
    labels, model, key = np.arange(8) % 2, Net(channels_first), jax.random.key(0)
    variables = jax.tree.map(
        lambda x: np.ones(x.shape, "f"), jax.eval_shape(model.init, key, images)
    )
    variables["params"]["Conv_0"]["kernel"] = jnp.eye(3)[None, None]
    tuned = fine_prune(key, model, variables, layer, images, labels, jt.Recipe(epochs=1), drop=1)
    assert np.flatnonzero(np.any(tuned["params"]["reader"]["kernel"], 1)).tolist() == kept
    mean = tuned["batch_stats"]["BatchNorm_0"]["mean"]
    np.testing.assert_allclose(mean, [1.1, 1.525, 1.2], atol=1e-5)
