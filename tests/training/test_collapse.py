"""The check for catastrophic overfitting, with accuracies that follow a script."""

import chex
import jax
import numpy as np
import pytest
from flax import struct

import jaxtilt as jt
from jaxtilt.data import Dataset, Split
from jaxtilt.experiments.common.trained import trained_model
from jaxtilt.training import CollapseWarning, collapse

KEY, RECIPE = jax.random.key(0), jt.Recipe(epochs=4, batch_size=400, learning_rate=0.05)
LABELS = np.arange(800) % 2
IMAGES = (np.random.default_rng(0).random((800, 2, 2, 1)) + LABELS[:, None, None, None]) / 2
COLLAPSING = [(0.5, 0.1), (0.7, 0.6), (0.95, 0.3), (1.0, 0.0)]


class Script:
    ramp = 0.5

    def __init__(self, accuracies):
        self.left, self.seen = list(accuracies), []

    def accuracies(self, key, classifier, images, labels):
        if not self.left:
            raise KeyboardInterrupt
        self.seen.append(classifier.variables)
        return self.left.pop(0)


@struct.dataclass
class Checked:
    check: Script = struct.field(pytree_node=False)

    def __call__(self, context, batch):
        return batch


def train(accuracies, labels=LABELS):
    script, history = Script(accuracies), []
    options = {"transform": Checked(script), "on_epoch": history.append}
    return jt.train(KEY, jt.models.Linear(2), IMAGES, labels, RECIPE, **options), script, history


def test_a_collapse_is_announced_once_and_the_best_epoch_is_kept():
    with pytest.warns(CollapseWarning, match="after epoch 3, 95% .* only 30% PGD") as caught:
        variables, script, history = train(COLLAPSING)
    assert len(caught) == 1 and [metrics["collapsed"] for metrics in history] == [0, 0, 1, 1]
    chex.assert_trees_all_equal(variables, script.seen[1])


def test_a_sound_run_ends_with_its_last_weights_and_never_learns_the_held_back_labels():
    sound, (places, held_back) = [(0.8, 0.7)] * 3 + [(0.7, 0.6)], collapse.checked_examples(800)
    variables, script, _ = train(sound)
    chex.assert_trees_all_equal(variables, script.seen[-1])
    assert held_back and len(places) == 40
    flipped = LABELS ^ np.isin(np.arange(800), places)
    chex.assert_trees_all_equal(variables, train(sound, flipped)[0])


@pytest.mark.filterwarnings("ignore:Catastrophic")
def test_an_interrupted_experiment_still_has_the_best_epoch(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXTILT_CACHE", str(tmp_path))
    monkeypatch.setattr("jaxtilt.experiments.common.trained.CHECKPOINT_SHARE", 1e9)
    split, script = Split(IMAGES.astype(np.float32), LABELS), Script(COLLAPSING[:3])
    arguments = (
        jt.models.ModelConfig(name="linear"),
        RECIPE,
        Dataset("halves", split, split, ("a", "b")),
        0,
    )
    options = {"transform": Checked(script), "variant": {"checked": "yes"}}
    with pytest.raises(KeyboardInterrupt):
        trained_model(*arguments, **options)
    script.left = COLLAPSING[3:]
    chex.assert_trees_all_equal(trained_model(*arguments, **options).variables, script.seen[1])
