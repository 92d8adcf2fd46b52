"""Train a LeNet on the bundled digits, for when the outside models are not at hand.

    python scripts/digits_lenet.py MODELS

It writes MODELS/digits_lenet.npz in the format that `outside_models.py` reads.
"""

import argparse
from pathlib import Path

import jax
import numpy as np
from flax import linen as nn

import jaxtilt as jt


class LeNet(nn.Module):
    """advertorch's layers under their names. Its first has 32 channels."""

    channels: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for name, width in (("conv1", self.channels), ("conv2", 2 * self.channels)):
            x = nn.max_pool(nn.relu(nn.Conv(width, (3, 3), name=name)(x)), (2, 2), (2, 2))
        x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
        return nn.Dense(10, name="linear2")(nn.relu(nn.Dense(200, name="linear1")(x)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--channels", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=10)
    options = parser.parse_args()
    digits, recipe = jt.data.load("mnist_sample"), jt.Recipe(epochs=options.epochs)
    variables = jt.train(jax.random.key(0), LeNet(options.channels), *digits.train, recipe)
    weights = {}
    for name, layer in jax.device_get(variables["params"]).items():
        kernel = layer["kernel"]
        weights[f"{name}.weight"] = kernel.transpose(3, 2, 0, 1) if kernel.ndim == 4 else kernel.T
        weights[f"{name}.bias"] = layer["bias"]
    options.folder.mkdir(parents=True, exist_ok=True)
    np.savez(options.folder / "digits_lenet.npz", **weights)


if __name__ == "__main__":
    main()
