"""The `evaluate` experiment, through the command, on the user's own classifier and data."""

import sys
from pathlib import Path

import numpy as np
import pytest

# One logit, which is positive for images that are brighter than one half.
BRIGHTNESS = """
def logit(gain, images):
    return gain * (images.mean((1, 2, 3)) - 0.5)

def build(gain):
    return logit, gain
"""
LEVELS = np.array([97, 117, 122, 133, 138, 158, 168, 100])
LABELS = np.array([0, 0, 0, 1, 1, 1, 1, 1])


@pytest.fixture
def evaluate(command, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("brightness_model.py").write_text(BRIGHTNESS)
    images = np.tile(LEVELS[:, None, None], (1, 3, 3)).astype(np.uint8)
    np.savez("grey.npz", x_train=images, y_train=LABELS, x_test=images, y_test=LABELS)
    own = "+classifier._target_=brightness_model.build", "+classifier.gain=5000.0"
    return lambda *more: command(
        "experiment=evaluate", "data=npz", "data.path=grey.npz", *own, *more
    )


@pytest.mark.slow
def test_distances_and_their_curves(evaluate):
    results = evaluate("attack.norm=[linf,l2]")
    linf, l2 = results["rows"]
    assert (linf["clean_accuracy"], linf["success_rate"]) == (7 / 8, 1)
    assert linf["median"] == pytest.approx(10.5 / 255, rel=0.002)
    assert l2["median"] == pytest.approx(3 * 10.5 / 255, rel=0.002)
    assert {"curves.png", "examples.png"} <= set(results["files"])


def test_a_finished_model_is_evaluated_on_every_image(evaluate):
    images = np.tile(LEVELS[:, None, None], (65, 3, 3)).astype(np.uint8)
    np.savez("grey.npz", images=images, labels=np.tile(LABELS, 65))
    results = evaluate("attack.norm=l2")
    assert results["summary"].startswith("Of 520 test images, 87.5% are classified correctly")


@pytest.mark.slow
def test_accuracy_at_fractions_of_255_in_eight_bits(evaluate):
    results = evaluate("attack.norm=linf", "attack.epsilon=[8/255,0.13]", "attack.eight_bit=true")
    accuracy = {round(row["epsilon"] * 255): row["accuracy"] for row in results["rows"]}
    assert accuracy == {8: 5 / 8, 33: 1 / 8}
    with np.load("out/adversarial.npz") as saved:
        bright = saved["linf_0.13_images"].mean((1, 2, 3)) > 127.5
        assert saved["linf_0.13_images"].dtype == np.uint8
        np.testing.assert_array_equal(bright != saved["labels"], saved["linf_0.13_distance"] < 1)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["attack.epsilon=0.1"], "attack.norm=linf"),
        (["attack.epsilon=8", "attack.norm=linf"], "8/255"),
        (["attack.epsilon=1/0", "attack.norm=l2"], "fractions"),
        (["attack.epsilon=-1", "attack.norm=l2"], "at least 0"),
        (["attack.norm=l1"], "one of linf"),
    ],
)
def test_bad_settings_are_refused(evaluate, capsys, settings, cause):
    with pytest.raises(SystemExit):
        evaluate(*settings)
    assert cause in capsys.readouterr().err
