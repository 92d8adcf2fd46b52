from types import SimpleNamespace

import jax
import numpy as np
import pytest

import jaxtilt as jt


@pytest.fixture(scope="session")
def digits():
    """A small MLP on the built-in digits, with their basis."""
    dataset, module = jt.data.load("mnist_sample"), jt.models.MLP(hidden=(64,))
    recipe = jt.Recipe(epochs=8, learning_rate=3e-3)
    variables = jt.train(jax.random.key(0), module, *dataset.train, recipe)
    return SimpleNamespace(
        module=module,
        variables=variables,
        classifier=jt.as_classifier(module, variables),
        basis=jt.fit_pca(dataset.train.images),
        images=dataset.test.images,
    )


@pytest.fixture(scope="session")
def axes():
    """A basis of 64 coordinate axes, with falling variances and a mean away from zero."""
    variances = np.geomspace(0.05, 1e-7, 64).astype(np.float32)
    return jt.Basis(
        *map(jax.numpy.asarray, (np.full(64, 0.5, "f"), np.eye(64, dtype="f"), variances))
    )
