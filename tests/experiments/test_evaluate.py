"""The `evaluate` experiment, through the command, on the user's own classifier and data."""

import hashlib
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jaxtilt as jt
from jaxtilt.classifiers.external import images_sent
from jaxtilt.experiments.common.dataset import DataConfig

# One logit, which is positive for images that are brighter than one half.
BRIGHTNESS = """
def logit(gain, images):
    return gain * (images.mean((1, 2, 3)) - 0.5)

def build(gain):
    return logit, gain

def service(gain):
    import jaxtilt as jt

    return jt.external(lambda images: (logit(gain, images) > 0) * 1, "labels", 2)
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


@pytest.mark.slow
def test_a_service_is_attacked_inside_a_mask_and_within_its_cap(evaluate):
    Image.fromarray(np.uint8([[255] * 3, [250] * 3, [3] * 3])).save("mask.png")
    np.savez("grey.npz", images=np.full((400, 3, 3), 117, np.uint8), labels=np.zeros(400, int))
    before = images_sent()
    settings = "attack.norm=linf attack.images=2 attack.queries=200 attack.mask=mask.png"
    results = evaluate("classifier._target_=brightness_model.service", *settings.split())
    assert 350 < images_sent() - before <= 2 * 200
    assert results["rows"][0]["median"] == pytest.approx(1.5 * 10.5 / 255, rel=0.1)
    assert "only the model's labels, has 200 queries" in results["threat_model"]
    with np.load("out/adversarial.npz") as saved:
        np.testing.assert_array_equal(saved["linf_images"][:, 2], np.float32(117) / 255)


@pytest.mark.slow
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
        (["attack.norm=l3"], "one of linf"),
    ],
)
def test_bad_settings_are_refused(evaluate, capsys, settings, cause):
    with pytest.raises(SystemExit):
        evaluate(*settings)
    assert cause in capsys.readouterr().err


@pytest.mark.slow
def test_several_checkpoints_share_the_data_and_the_programs(
    evaluate, command, compilations, monkeypatch
):
    for name, middle in (("é 1", 0.5), ("b", 0.55)):
        kernel, bias = np.full((9, 1), 50 / 9, np.float32), np.float32([-50 * middle])
        weights = {"params": {"Dense_0": {"kernel": kernel, "bias": bias}}}
        jt.Model(jt.models.Linear(2), weights, "01", (3, 3, 1)).save(name)
    words = "experiment=evaluate", "data=npz", "data.path=grey.npz", "attack.norm=l2"
    alone = command(*words, "checkpoint=b")
    listings, listing = [], DataConfig.listing
    monkeypatch.setattr(DataConfig, "listing", lambda data: listings.append(1) or listing(data))
    compilations.clear()

    both = command(*words, "checkpoint=[é 1,b]", "attack.save_images=false")
    assert not compilations and len(listings) == 1
    assert [row.pop("model") for row in both["rows"]] == ["é 1", "b"]
    assert both["rows"][1] == alone["rows"][0] and "adversarial.npz" not in both["files"]
    assert both["inputs"]["b"] == hashlib.sha256(Path("b").read_bytes()).hexdigest()
    exact = np.where((LEVELS > 127.5) == LABELS, 3 * abs(LEVELS / 255 - 0.5), 0)
    found = jt.load_results("out").per_image["0_l2_distance"]
    np.testing.assert_allclose(found, exact, rtol=0.01)
    assert not list(Path("cache/parts").iterdir())
