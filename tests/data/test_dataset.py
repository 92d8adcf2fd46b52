from dataclasses import replace

import numpy as np
import pytest

from jaxtilt.data import Dataset, Split


def numbered(labels, classes="abcd"):
    """A set whose images hold their own row number."""
    labels = np.asarray(labels, np.int32)
    split = Split(np.arange(len(labels), dtype=np.float32).reshape(-1, 1, 1, 1), labels)
    return Dataset("toy", split, split, tuple(classes))


def rows(split):
    return split.images.ravel().astype(int)


@pytest.mark.parametrize("classes", [[3, 1], ["d", "b"], np.array([3, 1])])
def test_select_relabels_in_the_order_given(classes):
    data = numbered([0, 1, 2, 3, 1]).select(classes)
    assert data.classes == ("d", "b")
    for split in (data.train, data.test):
        assert rows(split).tolist() == [1, 3, 4]
        assert split.labels.tolist() == [1, 0, 1] and split.labels.dtype == np.int32


def test_a_number_means_the_class_of_that_name():
    assert rows(numbered([0, 1, 2, 3], "1237").select([7, 1]).train).tolist() == [0, 3]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda data: data.select([0, 4]), "no class 4. Its 4 classes are a, b, c, d"),
        (lambda data: data.select([0, -1]), "no class -1"),
        (lambda data: data.select([1, "b"]), "each once"),
        (lambda data: data.select([1]), "two or more"),
        (lambda data: data.select([0, 3]), "no training image of class 'd'"),
        (lambda data: data.hold_out(3), "1 to 2"),
        (lambda data: data.hold_out(0), "1 to 2"),
        (lambda data: data.limit(0, None), "at least 1"),
    ],
)
def test_bad_subsets_are_refused(call, cause):
    with pytest.raises(ValueError, match=cause):
        call(numbered([0, 1, 2]))


@pytest.mark.parametrize("seed", range(20))
def test_subsets_are_disjoint_repeatable_and_in_proportion(seed):
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(4), rng.integers(1, 200, 4))
    data, count = numbered(labels), int(rng.integers(4, len(labels) - 4))
    held, few = data.hold_out(count), data.limit(count, None)
    assert sorted([*rows(held.train), *rows(held.test)]) == list(range(len(labels)))
    assert np.array_equal(rows(held.test), rows(numbered(labels).hold_out(count).test))
    assert set(held.train.labels) == set(few.train.labels) == {0, 1, 2, 3}
    for split in (held.test, few.train):
        assert len(set(rows(split))) == count
        assert np.array_equal(split.labels, labels[rows(split)])
        fair = np.bincount(labels) * count / len(labels)
        assert np.abs(np.bincount(split.labels, minlength=4) - fair).max() < 3


def test_limit_above_the_size_keeps_everything():
    data = numbered([0, 1, 2, 3])
    assert data.limit(4, 100).train is data.train and data.limit(None, 100).test is data.test


def test_fingerprint_follows_what_a_model_learns_from():
    data = numbered([0, 1, 2, 3])
    images, labels = data.train
    changed = [
        replace(data, train=Split(images + 1, labels)),
        replace(data, train=Split(images, labels[::-1])),
        replace(data, train=Split(images.reshape(4, 1, 1), labels)),
        replace(data, classes=tuple("abcde")),
    ]
    assert len({other.fingerprint for other in [data, *changed]}) == 5
    assert replace(data.limit(None, 2), name="other").fingerprint == data.fingerprint
