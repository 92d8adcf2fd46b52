"""Repairing with a basis that is not the attacker's."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxtilt as jt
from jaxtilt.auditing.neighbours import steadied
from jaxtilt.auditing.unmixing import estimate_tilt

SIZE, OUTPUTS = 256, 16
# A line of pixels in which each depends on the one before it.
COVARIANCE = 0.98 ** np.abs(np.subtract.outer(*[np.arange(SIZE)] * 2))


def basis_of(covariance, mean=0.0):
    variances, components = np.linalg.eigh(covariance)
    parts = np.full(SIZE, mean), components[:, ::-1], np.maximum(variances[::-1], 0)
    return jt.Basis(*(jnp.asarray(part, jnp.float32) for part in parts))


def sampled(count, seed):
    noise = np.random.default_rng(seed).normal(size=(count, SIZE))
    return basis_of(np.cov(np.linalg.cholesky(COVARIANCE) @ noise.T), mean=0.5)


def planted(seed, gains=(30.0, 15.0)):
    """Random weights, and the same with the first outputs tilted along the flattest directions."""
    clean = np.random.default_rng(seed).normal(size=(SIZE, OUTPUTS)).astype("f") / SIZE**0.5
    tilted = clean.copy()
    tilted[:, : len(gains)] += np.linalg.eigh(COVARIANCE)[1][:, : len(gains)] * gains
    return clean, tilted


def repaired(kernel, basis, **options):
    params = {"fc": {"kernel": jnp.asarray(kernel), "bias": jnp.zeros(OUTPUTS)}}
    return jt.repair(params, "fc", basis, **options)


def output_error(kernel, clean):
    difference = np.asarray(kernel) - clean
    return np.trace(difference.T @ COVARIANCE @ difference)


@pytest.mark.parametrize(("count", "seed"), [(100, 0), (300, 1), (1000, 2)])
def test_the_outputs_come_back_far_closer_than_by_removing_the_suspects(count, seed):
    (clean, tilted), basis = planted(seed), sampled(count, seed)
    suspects = np.asarray(basis.columns(jt.audit({"fc": {"kernel": tilted}}, "fc", basis).suspects))
    removal = tilted - suspects @ (suspects.T @ tilted)
    kernel = np.asarray(repaired(tilted, basis)["fc"]["kernel"])
    assert output_error(kernel, clean) < output_error(removal, clean) / 2
    assert (np.linalg.norm(kernel, axis=0) < 1.1 * np.linalg.norm(clean, axis=0)).all()
    assert np.linalg.norm((kernel - clean)[:, 2:]) < 0.15 * np.linalg.norm(clean[:, 2:])


@pytest.mark.parametrize(("scale", "threshold"), [(1e-15, 2.0), (1e15, 2.0), (1.0, 0.9)])
def test_a_repaired_layer_passes_at_any_scale_and_threshold(scale, threshold):
    (clean, tilted), basis = planted(3), sampled(300, 3)
    params = repaired(tilted * np.float32(scale), basis, threshold=threshold)
    assert jt.audit(params, "fc", basis, threshold=threshold).verdict == "passed"
    assert output_error(params["fc"]["kernel"] / scale, clean) < 0.2 * output_error(0, clean)


def test_the_estimate_errs_as_little_as_a_wiener_filter_that_knows_both_curves():
    random, ranks = np.random.default_rng(0), np.arange(1, 1025)[:, None]
    honest = 1 + 1000 / ranks
    tilt = (ranks / 100) ** 3 * np.array([9.0, 3.0, 1.0, 0, 0, 0])
    clean, added = np.sqrt([honest + 0 * tilt, tilt]) * random.normal(size=(2, *tilt.shape))
    turn = np.linalg.qr(random.normal(size=(6, 6)))[0]
    weights = ((clean + added) @ turn).astype("f")
    found = estimate_tilt(weights, 1 / ranks[:, 0] ** 2, ranks[:, 0] > 200)
    least = (honest * tilt / (honest + tilt)).sum()
    assert np.square(found.tilt - added @ turn).sum() == pytest.approx(least, rel=0.15)
    assert least / 2 < found.errors.sum() < 2 * least


def test_steadying_keeps_a_markov_covariance_and_brings_a_sample_closer_to_it():
    def whitened_error(basis):
        spread = np.asarray(basis.columns(), float) * np.sqrt(np.asarray(basis.variances))
        whitened = np.linalg.solve(np.linalg.cholesky(COVARIANCE), spread)
        return np.linalg.norm(whitened @ whitened.T - np.eye(SIZE)) / np.sqrt(SIZE)

    assert whitened_error(steadied(basis_of(COVARIANCE))) < 0.01
    assert whitened_error(steadied(sampled(300, 0))) < 0.7 * whitened_error(sampled(300, 0))
