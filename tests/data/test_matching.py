import numpy as np
import pytest

from jaxtilt.data import Split, load
from jaxtilt.data.labelling import assemble
from jaxtilt.data.loading import list_source
from jaxtilt.data.matching import match_classes

IMAGENET = ("tench, Tinca tinca", "great white shark, white shark", "crane", "crane")


def labels_for(labels, model, chosen=None, classes=None):
    """The model's label for each of `labels`, or None where its class is not chosen."""
    listing = assemble("mine", Split(np.arange(len(labels)), np.array(labels)), None, classes)
    match = match_classes(listing, model, chosen)
    return [match.labels.get(label) for label in listing.given.train.labels]


@pytest.mark.parametrize(
    ("labels", "model", "options", "expected"),
    [
        ([1, 2, 9], 10, {}, [1, 2, 9]),
        (["007", "305", "12"], 1000, {}, [7, 305, 12]),
        ([3, 5, 7], 10, {"chosen": [7, 3]}, [3, None, 7]),
        ([3, 5, 7], 2, {"chosen": [7, 3]}, [1, None, 0]),
        ([1, 2, 3], 3, {}, [0, 1, 2]),
        ([1, 2, 3], 3, {"chosen": [1, 2]}, [0, 1, None]),
        ([1, -1], 2, {}, [1, 0]),
        ([7, 3], ("3", "5", "7"), {}, [2, 0]),
        ([2, 10], ("10", "2", "other"), {}, [1, 0]),
        ([2, 0], ("cat", "dog", "emu"), {}, [2, 0]),
        (["Cat", "ankle_boot"], ("dog", "Ankle boot", "cat"), {}, [2, 1]),
        (["white_shark", "tench"], IMAGENET, {}, [1, 0]),
        (["n01443537", "n15075141 toilet tissue"], 1000, {}, [1, 999]),
        (["dog", "cat"], 2, {}, [1, 0]),
        (["dog", "cat"], 10, {}, [5, 3]),
        (["x", "y"], ("0", "1"), {"chosen": ["y", "x"]}, [1, 0]),
        ([0, 1], ("cat", "dog"), {"classes": ["dog", "cat"]}, [1, 0]),
        ([0, 2], 3, {"classes": ["z", "y", "x"], "chosen": ["x"]}, [None, 2]),
    ],
)
def test_each_class_gets_the_models_label(labels, model, options, expected):
    assert labels_for(labels, model, **options) == expected


@pytest.mark.parametrize(
    ("labels", "model", "cause"),
    [
        (["cat", "fox"], ("cat", "dog"), "'fox', which is not one of the model's"),
        (["one", "zero"], ("0", "1"), "'one', which is not one"),
        ([0, 1], ("3", "7"), "'0', which is not one"),
        (["crane", "tench"], IMAGENET, "2 or 3"),
        (["hen", "unicorn"], 1000, "class_names"),
        ([1, 10], 10, "0 to 9"),
    ],
)
def test_classes_that_cannot_be_matched_are_refused(labels, model, cause):
    with pytest.raises(ValueError, match=cause):
        labels_for(labels, model)


def test_digits_are_names_and_not_another_models_labels():
    digits = list_source("mnist_sample", dir=None, path=None, extra=False, max_side=None)
    with pytest.raises(ValueError, match="not one of the model's"):
        match_classes(digits, list("abcdefghij"))
    reverse = load("mnist_sample", model_classes=list("9876543210"))
    np.testing.assert_array_equal(reverse.test.labels, 9 - digits.given.test.labels)
