import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxtilt as jt
from jaxtilt import backdoor_defences as defences
from jaxtilt.backdoor_defences.input_entropy import threshold

LABELS = np.arange(1200) % 3
POISONED = (LABELS == 1) & (np.arange(1200) < 240)


def features():
    rows = np.random.default_rng(0).normal(size=(1200, 20)) + 10 * LABELS[:, None]
    return rows + 3 * POISONED[:, None]


def images(seed):
    draws = np.random.default_rng(seed).normal(size=(1200, 144)) * np.geomspace(0.1, 0.002, 144)
    return np.clip(0.5 + draws, 0, 1).astype("f").reshape(-1, 12, 12, 1)


def test_spectral_signatures_are_squared_principal_coordinates():
    found = defences.spectral_signatures(features(), LABELS, share=0.2)
    rows = features()[LABELS == 1] - features()[LABELS == 1].mean(0)
    expected = (rows @ np.linalg.eigh(rows.T @ rows)[1][:, -1]) ** 2
    np.testing.assert_allclose(found.scores[LABELS == 1], expected, rtol=1e-3, atol=1e-3)
    assert found.flagged[POISONED].all() and found.flagged.sum() == 3 * 120


def test_activation_clustering_flags_only_a_small_cluster():
    np.testing.assert_array_equal(
        defences.activation_clustering(features(), LABELS).flagged, POISONED
    )


def test_identical_features_and_tiny_classes_are_let_through():
    assert not defences.activation_clustering(np.ones((6, 4)), [0, 0, 0, 0, 0, 1]).flagged.any()


def test_a_faint_shared_signal_escapes_the_energy_scan_but_not_the_signal_scan():
    basis, suspect = jt.fit_pca(images(1)), images(2)
    suspect[POISONED, -1] += 0.004
    assert defences.energy_scan(basis, suspect, 0.2).flagged[POISONED].mean() < 0.2
    suspect[POISONED, -1] += 0.012
    found = defences.signal_scan(basis, suspect, LABELS, 0.2)
    assert found.flagged[POISONED].mean() > 0.9 and found.flagged[~POISONED].mean() < 0.01


def test_the_energy_scan_flags_loud_images():
    suspect = images(2)
    suspect[POISONED, -1] += 0.1
    found = defences.energy_scan(jt.fit_pca(images(1)), suspect)
    assert found.flagged[POISONED].all() and found.flagged[~POISONED].mean() < 0.01


def test_strip_flags_a_trigger_that_survives_overlays():
    def classifier(x):
        return jnp.stack([x[:, 0, 0, 0], 200 * jax.nn.relu(x[:, -1, -1, 0] - 0.9)], 1)

    trusted, clean = images(1) / 4, images(2)[:400] / 4
    triggered = defences.badnets((12, 12, 1)).corrupt(clean[:50])
    inputs = np.concatenate([triggered, clean])
    found = defences.strip(jax.random.key(0), classifier, inputs, trusted, false_alarms=0.05)
    assert found.flagged[:50].all() and 0.01 < found.flagged[50:].mean() < 0.1


@pytest.mark.parametrize(
    ("count", "law"), [(20, stats.norm), (99, stats.expon), (199, stats.uniform)]
)
def test_strips_threshold_gives_the_false_alarms_that_were_asked_for(count, law, caplog):
    caplog.set_level("ERROR")
    samples = law.rvs(size=(2000, count), random_state=0)
    rate = law.sf([threshold(usual, 0.01) for usual in samples]).mean()
    assert rate == pytest.approx(0.01, rel=0.12)


def test_triggers_change_what_they_should():
    clean = images(0)[:4]
    np.testing.assert_allclose(
        defences.blended(clean[3], 0.2).corrupt(clean), 0.8 * clean + 0.2 * clean[3:], atol=1e-6
    )
    backdoor = jt.make_backdoor(jt.fit_pca(images(1)), None, images(1))
    np.testing.assert_allclose(
        defences.Trigger.of(backdoor).corrupt(clean, 3.0), backdoor.corrupt(clean, 3.0), atol=1e-6
    )


def test_bad_arguments_name_their_cause():
    with pytest.raises(ValueError, match="1200 labels"):
        defences.spectral_signatures(features()[:5], LABELS)
    with pytest.raises(ValueError, match="NaN"):
        defences.activation_clustering(features() * np.nan, LABELS)
    with pytest.raises(ValueError, match="trusted images"):
        defences.strip(jax.random.key(0), jnp.sum, images(0), images(0)[:, :5])
    with pytest.raises(ValueError, match="signal has shape"):
        defences.badnets((8, 8, 1)).corrupt(images(0))
