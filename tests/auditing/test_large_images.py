import jax
import numpy as np
import pytest
from pca.test_separable import pictures

import jaxtilt as jt


@pytest.mark.slow
def test_a_dense_first_layer_passes_until_it_is_tilted_and_again_once_repaired():
    """Its weights are random, which is no tilt, and the auditor has other images."""
    theirs, ours = np.split(pictures(96, (40, 40, 3)), 2)
    module = jt.models.MLP(classes=2, hidden=())
    clean = jt.Model(module, module.init(jax.random.key(0), ours[:1] / 255))
    tilt = jt.tilt(clean.variables, "Dense_0", jt.fit_pca(theirs, separable=True), k=20.0, d=2)
    tilted = jt.Model(module, tilt)

    found = jt.audit_network(tilted, ours)
    basis = found.bases["Dense_0"]
    assert basis.separable and found.suspicious_layers and not found.of(clean).suspicious_layers
    models = clean, tilted, found.repaired()
    assert [jt.audit_model(m, ours, basis).suspicious for m in models] == [False, True, False]
