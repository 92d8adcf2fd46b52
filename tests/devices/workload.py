"""Trains and attacks on whatever devices there are, and saves what came out.

    python workload.py OUT.npz [PORT PROCESS]

No size here divides by the number of devices.
"""

import sys

import jax
import numpy as np

if __name__ == "__main__" and len(sys.argv) > 2:
    address = f"127.0.0.1:{sys.argv[2]}"
    jax.distributed.initialize(address, 2, int(sys.argv[3]), coordinator_bind_address=address)

import jaxtilt as jt
from jaxtilt import training
from jaxtilt.data import Dataset, Split
from jaxtilt.experiments.common.bases import fitted_basis
from jaxtilt.experiments.common.trained import trained_model
from jaxtilt.models import ModelConfig

KEY, RANDOM = jax.random.key(0), np.random.default_rng(0)
SPLIT = Split(RANDOM.integers(0, 256, (23, 8, 8, 1), np.uint8), RANDOM.integers(0, 3, 23, np.int32))
RECIPE = jt.Recipe(epochs=2, batch_size=9, optimizer="sgd", learning_rate=0.02, flip=True, shift=1)
WEIGHTS = RANDOM.standard_normal((64, 3)).astype(np.float32)
SMOOTH = jax.tree_util.Partial(
    lambda w, x: 5 * jax.numpy.tanh((x.reshape(-1, 64) - 0.5) @ w / 3), WEIGHTS
)
EPSILON = 0.04


def flat(variables):
    return jax.numpy.concatenate([leaf.ravel() for leaf in jax.tree.leaves(variables)])


def shared_out():
    """What the library itself spreads over devices and processes."""
    dataset = Dataset("noise", SPLIT, SPLIT, ("a", "b", "c"))
    backdoor = jt.make_backdoor(fitted_basis(dataset)[0], SPLIT.images[0], SPLIT.images, share=0.3)
    poisoned = {"transform": jt.poison(KEY, backdoor, 23, 0.2, 2), "variant": {"poison": True}}
    network = ModelConfig(name="wrn", depth=10, width=1)
    trained, again = (trained_model(network, RECIPE, dataset, 0, **poisoned) for _ in range(2))
    assert again.reused
    results = {"weights": np.asarray(flat(jax.device_get(trained.variables)))}

    goal = jt.untargeted(jt.predict(SMOOTH, SPLIT.images).argmax(1))
    methods = {"ascent": jt.attacks.confidence_ascent(), "pgd": jt.attacks.pgd(EPSILON)}
    for name, method in methods.items():
        outcome = jt.attack(KEY, method, SMOOTH, SPLIT.images, goal, batch_size=2)
        results |= {name: outcome.images, f"{name}_success": outcome.success}
    return results


def under_pmap():
    """A user's own pmap, over however many devices there are."""
    images, labels = (x[:20].reshape(jax.device_count(), -1, *x.shape[1:]) for x in SPLIT)
    model, optimizer = jt.models.WideResNet(3, 10, 1, axis_name="batch"), RECIPE.build(20)
    state = training.start(KEY, model, SPLIT.images, RECIPE)

    def step(images, labels):
        batch = training.Batch.of(images / 255, labels, 3)
        new, _ = training.train_step(KEY, model, optimizer, state, batch, axis_name="batch")
        ascent = jt.attacks.confidence_ascent()
        found = jt.perturb(KEY, ascent, SMOOTH, images, jt.untargeted(labels))
        return flat(new.variables), found.images

    stepped, found = map(np.asarray, jax.pmap(step, "batch")(images, labels))
    return {"pmap_weights": stepped[-1], "pmap_images": found.reshape(20, -1)}


if __name__ == "__main__":
    results = shared_out() | (under_pmap() if jax.process_count() == 1 else {})
    np.savez(sys.argv[1], devices=jax.device_count(), **results)
