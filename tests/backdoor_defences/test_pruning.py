import jax
import jax.numpy as jnp
import numpy as np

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
