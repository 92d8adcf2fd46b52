"""A finished model and the user's data, brought together."""

import sys

import jax
import numpy as np
import pytest
from PIL import Image

import jaxtilt as jt
from jaxtilt.experiments.common.dataset import DataConfig
from jaxtilt.experiments.common.subject import SubjectSettings

# Four classes: the answer is the number of the brightest pixel.
MODELS = """
import functools
import jax
import numpy as np
import jaxtilt as jt
from jaxtilt.importers.hub.vit import ViT

def scaled(gain, images):
    return gain * images.reshape(len(images), 4)

def function(): return functools.partial(scaled, 1.0)
def pytree(): return jax.tree_util.Partial(scaled, 1.0)
def jitted_pair(): return jax.jit(scaled), 1.0
def countered(): return jt.masking.bpda(function(), function())

def pretrained():
    module = ViT(3, 2, 2, 0, 1, 2, 1e-6, (0,) * 3, (1,) * 3, ("dog", "emu", "cat, true cat"))
    shapes = jax.eval_shape(module.init, jax.random.key(0), np.ones((1, 2, 2, 3), "f"))
    return module, jax.tree.map(lambda x: np.zeros(x.shape, "f"), shapes)
"""
ANSWERS = np.arange(20) % 4
IMAGES = 255 * np.eye(4, dtype=np.uint8)[ANSWERS].reshape(20, 2, 2, 1)


@pytest.fixture
def settings(tmp_path, monkeypatch):
    """Settings for a folder of `IMAGES`, with each answer's images under a name, or left out."""
    (tmp_path / "four_models.py").write_text(MODELS)
    monkeypatch.syspath_prepend(tmp_path)

    def build(names, target="pytree", data=None, **more):
        for number, (image, answer) in enumerate(zip(IMAGES, ANSWERS, strict=True)):
            if (name := names.split()[answer]) != "-":
                (folder := tmp_path / "set" / name).mkdir(parents=True, exist_ok=True)
                Image.fromarray(image[..., 0]).save(folder / f"{number}.png")
        return SubjectSettings(
            **{"experiment": "evaluate", "seed": 0, "out": "out", "recipe": jt.Recipe()},
            model=jt.models.ModelConfig(name="linear"),
            data=DataConfig(name="folder", path=str(tmp_path / "set"), **data or {}),
            classifier=target and {"_target_": f"four_models.{target}"},
            **more,
        )

    yield build
    sys.modules.pop("four_models", None)


@pytest.mark.parametrize(
    ("names", "options", "count"),
    [
        *(("0 1 2 3", {"target": name}, 20) for name in ("function", "jitted_pair", "countered")),
        ("- 1 - 3", {}, 10),
        ("- - 2 -", {}, 5),
        ("1 2 3 4", {}, 20),
        ("0 1 2 3", {"data": {"classes": (3, 1)}}, 10),
        ("0 1 2 3", {"data": {"max_test": 7, "max_train": 1}}, 7),
        ("a b c d", {}, 20),
        ("d c b a", {"data": {"classes": tuple("dcba")}}, 20),
        ("D - B -", {"class_names": tuple("dcba")}, 10),
    ],
)
def test_every_image_has_the_models_label(settings, names, options, count):
    config = settings(names, **options)
    dataset = config.dataset(with_training=False)
    assert len(dataset.test.labels) == count
    assert jt.accuracy(config.subject(dataset).classifier, *dataset.test) == 1


@pytest.mark.parametrize(
    ("names", "options", "cause"),
    [
        ("a b d c", {}, r"another order.*3 \(not 2\) for 'c'"),
        ("4 1 2 3", {}, "another order"),
        ("1 2 3 -", {}, "count from 1"),
        ("a b - -", {}, "has 4 classes, but set has 2"),
        ("a b c d", {"class_names": ("a", "b")}, "4 classes, but 2 class names"),
    ],
)
def test_labels_that_are_not_the_models_are_refused(settings, names, options, cause):
    with pytest.raises(ValueError, match=cause):
        settings(names, **options).dataset(with_training=False)


def test_a_pretrained_models_names_label_the_folders(settings):
    config = settings("cat - - dog", "pretrained")
    dataset = config.dataset(with_training=False)
    assert dataset.test.images.shape == (10, 2, 2, 3)
    assert dataset.test.labels.tolist() == [2] * 5 + [0] * 5


def test_unlabelled_images_keep_to_the_limits(settings):
    config = settings("a b c d", data={"max_side": 1, "max_train": 4, "max_test": 2})
    assert config.read_images(config.data.path).shape == (6, 1, 1, 1)


def test_a_colour_checkpoint_keeps_its_names_on_grey_files(settings, tmp_path):
    module = jt.models.Linear(classes=4)
    variables = jax.eval_shape(module.init, jax.random.key(0), np.ones((1, 2, 2, 3), np.float32))
    kernel = np.eye(4, dtype=np.float32).repeat(3, 0)
    variables = jax.tree.map(lambda x: kernel if x.ndim == 2 else 0 * kernel[0], variables)
    jt.Model(module, variables, ("w", "z", "y", "x"), (2, 2, 3)).save(
        tmp_path / "model.safetensors"
    )
    config = settings("- z y x", None, checkpoint=str(tmp_path))
    dataset = config.dataset()
    assert dataset.classes == ("w", "z", "y", "x")
    for split, count in ((dataset.train, 8), (dataset.test, 7)):
        assert len(split.labels) == count
        assert jt.accuracy(config.subject(dataset).classifier, *split) == 1
