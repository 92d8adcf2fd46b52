import numpy as np
import pytest

from jaxtilt.data import load, read_images

GREY = np.random.default_rng(0).integers(0, 256, (30, 6, 6, 1), np.uint8)
COLOUR = np.random.default_rng(1).integers(0, 256, (30, 6, 7, 3), np.uint8)
LABELS = np.arange(30) % 3
NAMES = np.array(["=1+1", "<b>chat</b>", "éclair"])[[1, 0, 2]]


@pytest.fixture
def saved(tmp_path):
    def save(*positional, **arrays):
        np.savez(tmp_path / "mes données.npz", *positional, **arrays)
        return tmp_path / "mes données.npz"

    return save


@pytest.fixture
def loaded(saved):
    """Load images and labels through an archive that has them as both splits."""
    return lambda x, y, **more: load(
        "npz", path=saved(x_train=x, y_train=y, x_test=x, y_test=y, **more)
    )


@pytest.mark.parametrize(
    "keys",
    [
        "x_train y_train x_test y_test",
        "X_train Y_train X_val Y_val",
        "train_images train_labels test_images test_labels",
        "trainX trainY testX testY",
        "images labels validation_images validation_labels",
        "train_data train_targets test_data test_targets",
    ],
)
def test_common_keys(keys, saved, same):
    arrays = (COLOUR[:20], LABELS[:20], COLOUR[20:], LABELS[20:])
    data = load("npz", path=saved(**dict(zip(keys.split(), arrays, strict=True)), notes="unused"))
    same(data.train, *arrays[:2])
    same(data.test, *arrays[2:])
    assert (data.name, data.classes) == ("mes données", ("0", "1", "2"))


def test_test_is_preferred_to_validation(loaded, same):
    same(loaded(GREY, LABELS, x_val=GREY[:3], y_val=LABELS[:3]).test, GREY, LABELS)


@pytest.mark.parametrize(
    ("clean", "variant"),
    [
        (GREY, GREY[..., 0]),
        (GREY, GREY.reshape(30, 36)),
        (GREY, GREY.astype(np.int64)),
        (GREY, GREY / 255),
        (GREY, GREY * np.float32(1 / 255)),
        (GREY, (GREY / 255).astype(np.float16)),
        (GREY, (GREY / 255).astype(">f4")),
        ((GREY > 99) * np.uint8(255), GREY > 99),
        (COLOUR, np.asfortranarray(COLOUR)),
        (COLOUR, np.asfortranarray(COLOUR / 255)),
        (COLOUR, np.concatenate([COLOUR, np.full_like(COLOUR[..., :1], 255)], -1)),
    ],
)
def test_images_as_people_save_them(clean, variant, loaded, same):
    same(loaded(variant, LABELS).train, clean, LABELS)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_floats_off_the_grid_are_not_rounded(dtype, saved, same):
    fine = (GREY / 255).astype(dtype)
    fine[-1, -1, -1] = 0.5
    data = load("npz", path=saved(x_train=fine, y_train=LABELS, x_test=GREY, y_test=LABELS))
    same(data.train, fine.astype(np.float32), LABELS)
    same(data.test, GREY / np.float32(255), LABELS)


@pytest.mark.parametrize(
    ("variant", "classes"),
    [
        (LABELS[:, None].astype(np.uint8), "0 1 2"),
        (LABELS.astype(float), "0 1 2"),
        (np.eye(3)[LABELS], "0 1 2"),
        (np.eye(4, dtype=bool)[LABELS], "0 1 2 3"),
        (LABELS + 1, "1 2 3"),
        (np.array([-1, 7, 10**12])[LABELS], f"-1 7 {10**12}"),
        (np.array(["2", "10", "11"])[LABELS], "2 10 11"),
        (NAMES[LABELS], " ".join(NAMES)),
        (np.char.encode(NAMES, "utf-8")[LABELS, None], " ".join(NAMES)),
        (np.array(["a", "b", "é", "a ", " b", "e\u0301"])[np.arange(30) % 6], "a b é"),
    ],
)
def test_labels_as_people_save_them(variant, classes, loaded, same):
    data = loaded(GREY, variant)
    same(data.test, GREY, LABELS)
    assert data.classes == tuple(classes.split())


@pytest.mark.parametrize("labels", [LABELS + 1, np.array(["z", "y", "x"])[LABELS]])
def test_class_names_fix_the_numbering(labels, loaded, same):
    data = loaded(GREY, labels, class_names=["unused", "z", "y", "x"])
    same(data.train, GREY, LABELS + 1)
    assert data.classes == ("unused", "z", "y", "x")


@pytest.mark.parametrize("seed", range(10))
def test_a_fifth_is_held_out_when_there_is_no_test_split(seed, saved):
    rng = np.random.default_rng(seed)
    labels = np.repeat([0, 1, 2], [1, *rng.integers(2, 60, 2)])
    images = rng.integers(0, 256, (len(labels), *rng.integers(5, 9, 2), 3), np.uint8)
    data = load("npz", path=saved(images, labels))

    def pairs(images, labels):
        return [(image.tobytes(), label) for image, label in zip(images, labels, strict=True)]

    assert sorted(pairs(*data.train) + pairs(*data.test)) == sorted(pairs(images, labels))
    assert len(data.test.labels) == round(len(labels) / 5)
    assert set(data.train.labels) == {0, 1, 2}
    assert load("npz", path=saved(x=images / 255, y=labels)).fingerprint == data.fingerprint


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"x": COLOUR.transpose(0, 3, 1, 2)}, "channels first"),
        ({"x": GREY.transpose(0, 3, 1, 2)}, "channels first"),
        ({"x": COLOUR.reshape(30, -1)}, "flat vectors of 126"),
        ({"x": GREY.astype(np.float32)}, "run from 0 to 255; divide by 255"),
        ({"x": GREY / 127.5 - 1}, "normalise inside the classifier"),
        ({"x": np.where(GREY == 7, np.nan, GREY / 255)}, "NaN"),
        ({"x": GREY.astype(np.uint16) * 257}, "integers from 0 to 65535"),
        ({"x": GREY % 2}, "all 0 or 1"),
        ({"x": GREY.astype(complex)}, "complex128"),
        ({"x": GREY[:0], "y": LABELS[:0]}, "must have shape"),
        ({"y": LABELS[1:]}, "29 labels for 30 images"),
        ({"y": LABELS / 2}, "found 0.5"),
        ({"y": np.where(LABELS, LABELS, np.nan)}, "found nan"),
        ({"y": np.full((30, 2), 0.5)}, "not one-hot"),
        ({"y": NAMES[LABELS].astype(object)}, r"y holds Python objects.*astype\(str\)"),
        ({"y": np.array(["a", "", "b"])[LABELS]}, "empty"),
        ({"classes": ["a", "b"]}, "label 2 is not one of its 2"),
        ({"classes": ["a", "b", "a"]}, "each class once"),
        ({"images": GREY}, "x and images could each be the images"),
        ({"x_test": GREY}, r"\(x, y, x_test\) is named like the test labels"),
        ({"x_test": COLOUR, "y_test": LABELS}, r"\(6, 6, 1\) and test images \(6, 7, 3\)"),
        ({"x_test": GREY, "y_test": NAMES[LABELS]}, "with names and the other with numbers"),
        ({"arr_2": GREY}, "no names"),
    ],
)
def test_ambiguous_archives_name_the_file_and_the_cause(changes, cause, saved):
    with pytest.raises(ValueError, match=f"mes données.npz: .*{cause}"):
        load("npz", path=saved(**{"x": GREY, "y": LABELS} | changes))


@pytest.mark.parametrize(
    ("keys", "labels"),
    [("x_test y_test", LABELS), ("val_images val_labels", 2 * LABELS + 1), ("x y", np.arange(30))],
)
def test_what_can_only_be_tested_on_is_whole_and_keeps_its_labels(keys, labels, saved, same):
    data = load("npz", path=saved(**dict(zip(keys.split(), (GREY, labels), strict=True))))
    same(data.test, GREY, labels)
    assert data.train.images.shape == (0, 6, 6, 1)


def test_labels_are_kept_for_a_finished_model_and_never_changed_silently(saved, same, caplog):
    file = saved(x=GREY, y=LABELS + 4)
    same(load("npz", path=file, model_classes=10).test, GREY, LABELS + 4)
    assert not caplog.text
    assert load("npz", path=file).classes == ("4", "5", "6") and "model_classes" in caplog.text


def test_one_class_cannot_be_trained_on(saved):
    with pytest.raises(ValueError, match="only '0'"):
        load("npz", path=saved(x=GREY, y=LABELS * 0))


def test_damage_never_changes_the_result(saved, rng):
    file = saved(x_train=GREY[:6], y_train=LABELS[:6])
    whole, expected = file.read_bytes(), load("npz", path=file).fingerprint
    for position in rng.integers(0, len(whole), 60):
        file.write_bytes(whole[:position])
        with pytest.raises(ValueError, match="truncated"):
            load("npz", path=file)
        file.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        try:
            assert load("npz", path=file).fingerprint == expected
        except ValueError as error:
            assert file.name in str(error)


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({"images": COLOUR, "labels": LABELS}, COLOUR),
        ({"x_train": COLOUR, "y_train": LABELS}, COLOUR),
        ({"x_train": GREY[:9], "x_test": GREY[9:] / 255, "y_test": LABELS[9:]}, GREY),
        ({"apples": GREY[..., 0] / 255}, GREY),
        ({"pattern": COLOUR[0]}, COLOUR[:1]),
        ({"pattern": GREY[0, ..., 0]}, GREY[:1]),
    ],
)
def test_unlabelled_images(arrays, expected, saved):
    np.testing.assert_array_equal(read_images(saved(**arrays)), expected, strict=True)
