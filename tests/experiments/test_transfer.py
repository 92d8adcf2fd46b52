"""The matrix of transfer between linear checkpoints, whose every cell is known."""

import numpy as np
import pytest

import jaxtilt as jt
from jaxtilt.experiments import transfer
from jaxtilt.models import Linear

RANDOM = np.random.default_rng(0)
SHAPE, EPSILON = (8, 8, 1), 5 / 255
IMAGES = RANDOM.integers(64, 192, (40, *SHAPE)).astype(np.uint8)
PIXELS = IMAGES.reshape(40, -1) / 255 - 0.5
WEIGHTS = np.float32(2 * RANDOM.normal(size=64) + RANDOM.normal(size=(3, 64)))
LABELS = (PIXELS @ WEIGHTS.sum(0) > 0).astype(int)
FILES = ["a.safetensors", "b é.safetensors", "c.safetensors"]
DATA = ("experiment=transfer", "data=npz", "data.path=data.npz")


@pytest.fixture
def saved(command):
    np.savez("data.npz", x_train=IMAGES, y_train=LABELS, x_test=IMAGES, y_test=LABELS)
    for file, weights in zip(FILES, WEIGHTS, strict=True):
        layer = {"kernel": weights[:, None], "bias": -0.5 * weights.sum(keepdims=True)}
        jt.Model(Linear(2), {"params": {"Dense_0": layer}}, ("0", "1"), SHAPE).save(file)


@pytest.mark.slow
def test_every_cell_is_the_closed_form_and_each_source_is_built_once(command, saved, monkeypatch):
    builds, build = [], transfer.Builder.build
    monkeypatch.setattr(transfer.Builder, "build", lambda self: builds.append(0) or build(self))
    settings = f"checkpoints=[{','.join(FILES)}]", "attack.epsilon=5/255", "attack.ensemble=true"
    rows = command(*DATA, *settings, "attack.method=mi_fgsm")["rows"]
    assert len(builds) == 3 + 3 and len(rows) == 9 + 3

    names, units = ["a", "b é", "c"], WEIGHTS / np.linalg.norm(WEIGHTS, axis=1, keepdims=True)
    for row in rows:
        victim = names.index(row["victim"])
        direction = units.sum(0) - units[victim]
        if row["surrogate"] in names:
            direction = units[names.index(row["surrogate"])]
        built = PIXELS + EPSILON * np.outer(1 - 2 * LABELS, np.sign(direction))
        correct, still = ((x @ WEIGHTS[victim] > 0) == LABELS for x in (PIXELS, built))
        assert row["images"] == correct.sum()
        assert row["fooled"] == pytest.approx(1 - still[correct].mean())
        assert row["fooled_low"] < row["fooled"] < row["fooled_high"]


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("checkpoints=[a.safetensors]", "two models or more"),
        ("checkpoint=[a.safetensors,c.safetensors]", "checkpoints=["),
        ("attack.norm=l2", "needs a radius"),
        ("attack.epsilon=8", "8/255"),
        ("attack.method=pgd", "adaptive_warp"),
    ],
)
def test_a_bad_setting_is_named(command, capsys, setting, words):
    with pytest.raises(SystemExit) as ended:
        command(*DATA, setting, "--check")
    assert words in capsys.readouterr().err + str(ended.value)
