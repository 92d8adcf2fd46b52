import json
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from jaxtilt.data import load

tfds = pytest.importorskip("tensorflow_datasets")

IMAGES = np.random.default_rng(0).integers(0, 256, (20, 6, 7, 3), np.uint8)
LABELS = np.arange(20) % 2
CLASSES = ("zebra", "ant")


@pytest.fixture(autouse=True)
def default_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "default"))
    return tmp_path / "default"


def prepare(root, splits, file_format="array_record", keys=("image", "label")):
    """Prepare a set through TFDS itself, from (images, labels) for each split."""

    class Pets(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {key: tfds.features.ClassLabel(names=CLASSES) for key in keys[1:]}
            features[keys[0]] = tfds.features.Image()
            return self.dataset_info_from_configs(
                features=tfds.features.FeaturesDict(features), disable_shuffling=True
            )

        def _split_generators(self, _):
            return {name: self._generate_examples(*split) for name, split in splits.items()}

        def _generate_examples(self, images, labels):
            for index, (image, label) in enumerate(zip(images, labels, strict=True)):
                yield index, {keys[0]: Image.fromarray(image)} | dict.fromkeys(keys[1:], label)

    builder = Pets(data_dir=root, file_format=file_format)
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    return builder


def to_tfrecord(builder):
    """Rewrite a prepared set in TFDS's default format, which only TensorFlow writes."""

    def checksum(content):
        crc = 0xFFFFFFFF
        for byte in content:
            crc ^= byte
            for _ in range(8):
                crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
        crc ^= 0xFFFFFFFF
        return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    folder = Path(builder.data_dir)
    for split in builder.info.splits:
        with (folder / f"pets-{split}.tfrecord-00000-of-00001").open("wb") as stream:
            for record in builder.as_data_source(
                split, deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES
            ):
                size = struct.pack("<Q", len(record))
                stream.write(size + checksum(size) + record + checksum(record))
    info = folder / "dataset_info.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | {"fileFormat": "tfrecord"}))


def prepare_as(file_format, root, splits):
    if file_format == "tfrecord":
        to_tfrecord(prepare(root, splits))
    else:
        prepare(root, splits, file_format)


@pytest.mark.parametrize("file_format", ["array_record", "parquet", "tfrecord"])
def test_a_prepared_set_loads_and_damage_is_named(file_format, tmp_path, same):
    train, test = (IMAGES[:15], LABELS[:15]), (IMAGES[15:], LABELS[15:])
    prepare_as(file_format, tmp_path, {"train": train, "validation": train, "test": test})
    data = load("tfds", path="pets", dir=tmp_path)
    same(data.train, *train)
    same(data.test, *test)
    assert data.classes == CLASSES

    (shard,) = tmp_path.rglob(f"pets-test.{file_format}-*")
    whole = shard.read_bytes()
    for size in (0, 100):
        shard.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"Cannot read .*pets"):
            load("tfds", path="pets", dir=tmp_path)


def test_secret_test_labels_give_way_to_validation(default_folder, tmp_path, same):
    splits = {
        "train": (IMAGES, LABELS),
        "test": (IMAGES, [-1] * 20),
        "validation": (IMAGES[:2], LABELS[:2]),
    }
    prepare(default_folder, splits, keys=("image", "coarse_label", "label"))
    same(load("tfds", path="pets:1.0.0", dir=tmp_path).test, IMAGES[:2], LABELS[:2])


def test_a_lone_test_split_is_read_whole_and_reduced(tmp_path):
    prepare(tmp_path, {"test": (IMAGES, LABELS)})
    data = load("tfds", path="pets", dir=tmp_path, max_side=3)
    assert len(data.test.images) == 20 and max(data.test.images.shape[1:3]) == 3


def test_a_lone_training_split_is_divided(tmp_path):
    prepare(tmp_path, {"train": (IMAGES, LABELS)}, keys=("photo", "species"))
    data = load("tfds", path="pets", dir=tmp_path)
    assert np.bincount(data.train.labels).tolist() == [8, 8]
    assert np.bincount(data.test.labels).tolist() == [2, 2]


@pytest.mark.parametrize(
    ("splits", "keys", "cause"),
    [
        ({"day": (IMAGES, LABELS)}, ("image", "label"), r"splits \(day\) is called train"),
        ({"train": (IMAGES, LABELS)}, ("image", "age", "sex"), "clearly the label"),
        ({"train": ([IMAGES[0], IMAGES[0, 1:]], [0, 1])}, ("image", "label"), r"\[1\] is 7×5"),
    ],
)
def test_unsuitable_sets_are_refused(splits, keys, cause, tmp_path):
    prepare(tmp_path, splits, keys=keys)
    with pytest.raises(ValueError, match=cause):
        load("tfds", path="pets", dir=tmp_path)


def test_an_unprepared_set_says_how_to_prepare_it(tmp_path):
    with pytest.raises(FileNotFoundError, match="no prepared set 'pets'"):
        load("tfds", path="pets", dir=tmp_path)
