"""Image classification sets prepared with TensorFlow Datasets, read without TensorFlow."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import google_crc32c
import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.read_only_builder import builder_from_files
from tensorflow_datasets.core.registered import DatasetNotFoundError
from tensorflow_datasets.proto import tf_example_pb2

from jaxtilt.data.errors import reading
from jaxtilt.data.labelling import assemble, positions
from jaxtilt.data.own.decoding import Picture
from jaxtilt.data.own.listing import Listing
from jaxtilt.data.own.pictures import check_size, decode_all
from jaxtilt.data.split_names import TESTING, TRAINING, pick

_BATCH = 1024  # Records per read.


def list_tfds(name: str, root: Path, max_side: int | None, limit: int | None) -> Listing:
    """List a prepared set in `root`, or else in TFDS's own folder. Nothing is downloaded."""
    builder = _builder(name, [root, Path(tfds.core.constants.DATA_DIR).expanduser()])
    info = builder.info
    with reading(builder.data_dir):
        image = _feature(info, tfds.features.Image, "image")
        label = _feature(info, tfds.features.ClassLabel, "label")
        train = pick(info.splits, TRAINING)
        tests = list(filter(None, (pick(info.splits, [word]) for word in TESTING)))
        if train is None and not tests:
            raise ValueError(
                f"none of its splits ({', '.join(info.splits)}) is called train or test"
            )
        if info.features[image].np_dtype == np.float32:
            raise ValueError("its images are floats with no fixed range; save them as an .npz")
        # A few images settle most refusals, before hundreds of gigabytes are read.
        main = train or tests[0]
        first, _ = _parse(islice(_records(builder, main), 32), main, image, label)
        count = info.splits[main].num_examples
        check_size(min(count, limit or count), *decode_all(first, max_side).shape[1:])

        pictures, labels = _parse(_records(builder, train) if train else (), main, image, label)
        test_labels = labels[:0]
        for test in tests:
            more, found = _parse(_records(builder, test), test, image, label)
            if (found >= 0).any():  # A test split whose labels are secret has -1 throughout.
                pictures, test_labels = pictures + more, found
                break
        if not pictures:
            raise ValueError("none of its images has a label")
        training, testing = positions([labels, test_labels])
        listing = assemble(name, training, testing, info.features[label].names)
        return replace(listing, pictures=pictures)


def _builder(name: str, folders: Sequence[Path]) -> tfds.core.DatasetBuilder:
    for folder in folders:
        with reading(folder / name), suppress(DatasetNotFoundError):
            return builder_from_files(name, data_dir=folder)
    raise FileNotFoundError(
        f"TFDS has no prepared set {name!r} in {folders[0]} or {folders[1]}. Where TensorFlow is "
        f"installed, run tfds.builder({name!r}, data_dir={str(folders[0])!r})"
        ".download_and_prepare() first."
    )


def _feature(info: tfds.core.DatasetInfo, kind: type, role: str) -> str:
    """The key of the image or label: the set's own choice, the usual name, or the only one."""
    keys = [key for key, feature in info.features.items() if isinstance(feature, kind)]
    for key in (*(info.supervised_keys or ()), role):
        if key in keys:
            return key
    if len(keys) != 1:
        raise ValueError(f"none of its features ({', '.join(info.features)}) is clearly the {role}")
    return keys[0]


def _parse(
    records: Iterable[bytes], split: str, image: str, label: str
) -> tuple[list[Picture], np.ndarray]:
    pictures, labels = [], []
    for index, record in enumerate(records):
        fields = tf_example_pb2.Example.FromString(record).features.feature
        pictures.append(Picture(f"{split}[{index}]", fields[image].bytes_list.value[0]))
        labels.append(fields[label].int64_list.value[0])
    return pictures, np.array(labels, np.int64)


def _records(builder: tfds.core.DatasetBuilder, split: str) -> Iterator[bytes]:
    info = builder.info.splits[split]
    if builder.info.file_format in (None, tfds.core.FileFormat.TFRECORD):
        for file, count in zip(info.filepaths, info.shard_lengths, strict=True):
            yield from _tfrecords(Path(file), count)
    else:
        raw = tfds.decode.DeserializeMethod.RAW_BYTES
        source = builder.as_data_source(split, deserialize_method=raw)
        for start in range(0, info.num_examples, _BATCH):
            yield from source.__getitems__(range(start, min(start + _BATCH, info.num_examples)))


def _tfrecords(file: Path, count: int) -> Iterator[bytes]:
    """The records of TFDS's default format, which TFDS itself reads only through TensorFlow."""
    with file.open("rb") as stream:

        def checked(size: int) -> bytes:
            content = stream.read(size)
            crc = google_crc32c.value(content)
            masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
            if stream.read(4) != masked.to_bytes(4, "little"):
                raise ValueError(f"{file.name} is truncated or damaged")
            return content

        for _ in range(count):
            yield checked(int.from_bytes(checked(8), "little"))
