"""Trains and attacks on whatever devices there are, and saves what came out.

    python workload.py OUT.npz [PORT PROCESS]

No size here divides by the number of devices.
"""

import sys

import jax
import numpy as np

if len(sys.argv) > 2:
    address = f"127.0.0.1:{sys.argv[2]}"
    jax.distributed.initialize(address, 2, int(sys.argv[3]), coordinator_bind_address=address)

import jaxtilt as jt
from jaxtilt import training
from jaxtilt.data import Dataset, Split
from jaxtilt.experiments.common.bases import fitted_basis
from jaxtilt.experiments.common.trained import ModelConfig, trained_model

key, random = jax.random.key(0), np.random.default_rng(0)
split = Split(random.integers(0, 256, (23, 8, 8, 1), np.uint8), random.integers(0, 3, 23, np.int32))
dataset = Dataset("noise", split, split, ("a", "b", "c"))
backdoor = jt.make_backdoor(fitted_basis(dataset)[0], split.images[0], split.images, share=0.3)
recipe = jt.Recipe(epochs=2, batch_size=9, optimizer="sgd", learning_rate=0.02, flip=True, shift=1)
poisoned = {"transform": jt.poison(key, backdoor, 23, 0.2, 2), "variant": {"poison": True}}
network = ModelConfig(name="wrn", depth=10, width=1)
trained, again = (trained_model(network, recipe, dataset, 0, **poisoned) for _ in range(2))
assert again.reused
results = {"weights": np.concatenate([np.ravel(x) for x in jax.tree.leaves(trained.variables)])}

weights = random.standard_normal((64, 3)).astype(np.float32)
smooth = jax.tree_util.Partial(
    lambda w, x: 5 * jax.numpy.tanh((x.reshape(-1, 64) - 0.5) @ w / 3), weights
)
goal = jt.untargeted(jt.predict(smooth, split.images).argmax(1))
for name, method in {"ascent": jt.attacks.confidence_ascent(), "pgd": jt.attacks.pgd(0.04)}.items():
    outcome = jt.attack(key, method, smooth, split.images, goal, batch_size=2)
    results |= {name: outcome.images, f"{name}_success": outcome.success}

if jax.process_count() == 1:
    # A user's own pmap, over however many devices there are.
    images, labels = (x[:20].reshape(jax.device_count(), -1, *x.shape[1:]) for x in split)
    model, optimizer = jt.models.WideResNet(3, 10, 1, axis_name="batch"), recipe.build(20)
    state = training.start(key, model, split.images, recipe)

    def step(images, labels):
        batch = training.Batch.of(images / 255, labels, 3)
        new, _ = training.train_step(key, model, optimizer, state, batch, axis_name="batch")
        found = jt.perturb(
            key, jt.attacks.confidence_ascent(), smooth, images, jt.untargeted(labels)
        )
        return jax.numpy.concatenate(
            [x.ravel() for x in jax.tree.leaves(new.variables)]
        ), found.images

    stepped, found = map(np.asarray, jax.pmap(step, "batch")(images, labels))
    results |= {"pmap_weights": stepped[-1], "pmap_images": found.reshape(20, -1)}

np.savez(sys.argv[1], devices=jax.device_count(), **results)
