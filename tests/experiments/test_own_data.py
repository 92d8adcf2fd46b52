"""Data unlike the bundled sets: large images, odd channels, and a test split of one image."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from shrinking import stripes

from jaxtilt.data import Dataset, Split
from jaxtilt.experiments.common.dataset import DataConfig
from jaxtilt.experiments.common.trained import trained_model
from jaxtilt.models import ModelConfig
from jaxtilt.training import Recipe


def write(path, shape, classes=2, train=40, test=20):
    (x_train, y_train), (x_test, y_test) = (stripes(n, shape, classes, n) for n in (train, test))
    np.savez(path, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
    return "data=npz", f"data.path={path}"


@pytest.mark.parametrize(
    ("shape", "test", "settings", "pointer"),
    [
        ((8, 8, 3), 20, "experiment=pixel_backdoor", "experiment=tilt_mlp"),
        ((8, 8, 2), 20, "experiment=obfuscation", "leave jpeg out"),
        ((8, 8, 2), 20, "experiment=backdoor_defences", "grey or RGB"),
        ((8, 8, 1), 1, "experiment=tilt_linear data.classes=null", "data.hold_out"),
        ((8, 8, 1), 1, "experiment=steganogram", "data.hold_out"),
        ((8, 8, 1), 1, "experiment=audit", "data.hold_out"),
        ((8, 8, 1), 1, "experiment=pixel_backdoor", "another target"),
        ((8, 8, 1), 1, "experiment=poisoning poison.target=0", "another target"),
        ((8, 8, 1), 1, "experiment=backdoor_defences", "another target"),
    ],
)
def test_what_cannot_work_is_refused_before_training(
    command, capsys, shape, test, settings, pointer
):
    with pytest.raises(SystemExit):
        command(*settings.split(), *write("own.npz", shape, test=test))
    assert pointer in capsys.readouterr().err and not Path("cache/models").exists()


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_max_side_shrinks_in_proportion_and_keeps_the_picture(tmp_path, dtype):
    ramp = np.broadcast_to(np.arange(60)[:, None] * [4, 2], (6, 40, 60, 2))
    images, labels = (ramp if dtype == np.uint8 else ramp / 256).astype(dtype), np.arange(6) % 2
    np.savez(tmp_path / "x.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)

    def load(side):
        return DataConfig(name="npz", path=str(tmp_path / "x.npz"), max_side=side).load()

    np.testing.assert_array_equal(load(64).train.images, images)
    for split in (load(15).train, load(15).test):
        assert (split.images.shape, split.images.dtype) == ((6, 10, 15, 2), dtype)
        means = images.reshape(6, 10, 4, 15, 4, 2).mean((2, 4))
        np.testing.assert_allclose(split.images[:, :, 1:-1], means[:, :, 1:-1], rtol=1e-5)


def test_pictures_outside_the_limits_are_never_decoded(tmp_path):
    for name in ("a", "b", "unwanted"):
        (tmp_path / name).mkdir()
        for number in range(10):
            Image.new("RGB", (64, 48), (9, 80, 3)).save(tmp_path / name / f"{number}.png")
    (tmp_path / "unwanted" / "0.png").write_text("never read")
    limits = {"classes": ("a", "b"), "max_side": 8, "max_train": 4, "max_test": 2}
    data = DataConfig(name="folder", path=str(tmp_path), **limits).load()
    assert (data.train.images.shape, data.test.images.shape) == ((4, 6, 8, 3), (2, 6, 8, 3))
    assert (data.train.images == (9, 80, 3)).all()


def test_a_cached_model_shows_no_curve_from_other_test_images(command):
    settings = "experiment=train", "model=linear", *write("own.npz", (8, 8, 1))
    for more, reused, shown in (
        ([], [], 1),
        ([], ["model"], 1),
        (["data.max_test=4"], ["model"], 0),
    ):
        assert command(*settings, *more)["reused"] == reused
        assert Path("out/metrics.csv").read_text().count("test_accuracy") == shown


def test_a_model_that_learnt_nothing_is_pointed_out(command, caplog):
    settings = "experiment=train", "model=linear", *write("own.npz", (8, 8, 1))
    assert command(*settings)["rows"][0]["accuracy"] > 0.9 and "guessing" not in caplog.text
    blank, labels = np.full((40, 8, 8, 1), 99, np.uint8), np.arange(40) % 2
    np.savez("own.npz", x_train=blank, y_train=labels, x_test=blank, y_test=labels)
    command(*settings)
    assert "recipe.learning_rate" in caplog.text


def test_a_model_whose_relus_all_died_is_trained_again_more_gently(command, caplog):
    labels = np.arange(64) % 2
    images = np.full((64, 8, 8, 1), 200, np.uint8)
    images[labels == 1, :4], images[labels == 0, 4:] = 100, 100
    split = Split(images, labels)
    dataset = Dataset(name="halves", train=split, test=split, classes=("a", "b"))
    recipe = Recipe(epochs=10, batch_size=16, learning_rate=1.0)
    trained = trained_model(ModelConfig(name="mlp", hidden=(8,)), recipe, dataset, 0)
    assert trained.history[-1]["train_accuracy"] == 1 and "at 0.1 takes" in caplog.text
