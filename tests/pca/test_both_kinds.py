"""Whatever takes a basis gives the same for a separable one as for its components written out."""

import jax
import numpy as np
import pytest
from pca.test_separable import IMAGES

import jaxtilt as jt
from jaxtilt.tilting.layer import control_directions, weights_in_bases

KEY, RANDOM = jax.random.key(0), np.random.default_rng(0)
COVERS, SECRETS, LABELS = IMAGES[:25], IMAGES[25:], np.arange(50) % 2
MODULE, REMOVED = jt.models.MLP(classes=4, hidden=()), np.arange(90) >= 70


@pytest.fixture(scope="module")
def kinds():
    separable = jt.fit_pca(IMAGES, separable=True)
    return separable, separable._replace(components=separable.columns())


@pytest.fixture(scope="module")
def params(kinds):
    """A layer that reads the leading components, as a trained one does."""
    kernel = np.asarray(kinds[1].components[:, :16]) @ RANDOM.standard_normal((16, 4), np.float32)
    return {"params": {"Dense_0": {"kernel": kernel, "bias": -np.asarray(kinds[1].mean) @ kernel}}}


def tilted(basis, params):
    return jt.tilt(params, "Dense_0", basis, k=40.0, d=3)


def findings(found):
    assert found.suspicious
    return found.score, found.spectrum, found.suspects, np.abs(found.directions[0])


def network_repair(basis, params):
    found = jt.audit_network(jt.Model(MODULE, tilted(basis, params)), IMAGES, basis=basis)
    assert found.suspicious_layers == ["Dense_0"]
    return found.repaired().variables


def saved_filter(basis, params):
    jt.auditing.save_filter("filter.safetensors", basis, REMOVED)
    saved = jt.auditing.load_filtered("filter.safetensors", lambda x: x)(IMAGES)
    np.testing.assert_allclose(saved, jt.filtered(lambda x: x, basis, REMOVED)(IMAGES), atol=1e-6)
    return saved


def gradient_audit(basis, params):
    classifier = jt.stego.contaminate(jt.as_classifier(MODULE, params), basis, 20.0, 8)
    return findings(jt.audit_model(classifier, IMAGES, basis))


def strongest(basis, params):
    found = jt.strongest_tilt(MODULE, params, "Dense_0", basis, IMAGES, d=[3], distance=lambda _: 0)
    return found.k, found.params


QUICK = {
    "tilt": tilted,
    "encode": lambda basis, _: jt.stego.encode(basis, COVERS, SECRETS, 20.0, 30, 0.6),
    "decode": lambda basis, _: jt.stego.decode(basis, IMAGES, 20.0, 30),
    "save_filter": saved_filter,
}
SLOW = {
    "tilt_binary": lambda basis, _: jt.tilt_binary(np.ones(90, np.float32), 0.0, basis, 8.0),
    "strongest_tilt": strongest,
    "weights_in_bases": lambda basis, params: weights_in_bases(params, "Dense_0", basis),
    "control_directions": lambda basis, _: control_directions(KEY, basis, "high", 3),
    "choose": lambda basis, _: jt.stego.choose(basis),
    "make_backdoor": lambda basis, _: jt.make_backdoor(basis, IMAGES[0], IMAGES, share=0.05),
    "purification": lambda basis, _: jt.defences.purification(lambda x: x, basis, 8).defended(
        IMAGES
    ),
    "audit": lambda basis, params: findings(jt.audit(tilted(basis, params), "Dense_0", basis)),
    "audit_network": network_repair,
    "audit_model": gradient_audit,
    "low_variance": lambda basis, _: jt.auditing.low_variance(basis, 0.05),
    "energy_scan": lambda basis, _: jt.backdoor_defences.energy_scan(basis, IMAGES),
    "signal_scan": lambda basis, _: jt.backdoor_defences.signal_scan(basis, IMAGES, LABELS),
}


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(n, marks=pytest.mark.slow) for n in SLOW)])
def test_both_kinds_agree(name, kinds, params, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    separable, dense = (jax.tree.leaves((QUICK | SLOW)[name](basis, params)) for basis in kinds)
    assert separable
    tolerance = 0.03 if name == "purification" else 1e-3  # Its search is chaotic by design.
    for ours, written_out in zip(separable, dense, strict=True):
        np.testing.assert_allclose(ours, written_out, rtol=1e-3, atol=tolerance)
