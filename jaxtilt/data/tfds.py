"""Image classification sets prepared with TensorFlow Datasets, read without TensorFlow."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.read_only_builder import builder_from_files
from tensorflow_datasets.core.registered import DatasetNotFoundError
from tensorflow_datasets.proto import tf_example_pb2

from jaxtilt.data.dataset import Dataset, Split
from jaxtilt.data.errors import reading
from jaxtilt.data.labelling import assemble
from jaxtilt.data.pictures import Picture, check_size, decode_all
from jaxtilt.data.split_names import TESTING, TRAINING, pick


def load_tfds(name: str, root: Path) -> Dataset:
    """Load a prepared set from `root`, or else from TFDS's own folder. Nothing is downloaded."""
    builder = _builder(name, [root, Path(tfds.core.constants.DATA_DIR).expanduser()])
    info = builder.info
    with reading(builder.data_dir):
        image = _feature(info, tfds.features.Image, "image")
        label = _feature(info, tfds.features.ClassLabel, "label")
        train = pick(info.splits, TRAINING)
        if train is None:
            raise ValueError(f"none of its splits ({', '.join(info.splits)}) is called train")
        if info.features[image].np_dtype == np.float32:
            raise ValueError("its images are floats with no fixed range; save them as an .npz")
        if None not in (shape := info.features[image].shape):
            check_size(info.splits[train].num_examples, *shape)
        parts = [_read_split(builder, train, image, label)]
        for test in filter(None, (pick(info.splits, [word]) for word in TESTING)):
            part = _read_split(builder, test, image, label)
            if (part[1] >= 0).any():  # A test split whose labels are secret has -1 throughout.
                parts.append(part)
                break
    images = np.split(decode_all([one for part in parts for one in part[0]]), [len(parts[0][0])])
    with reading(builder.data_dir):
        splits = [Split(images[index], labels) for index, (_, labels) in enumerate(parts)]
        return assemble(name, splits, info.features[label].names)


def _builder(name: str, folders: Sequence[Path]) -> Any:
    for folder in folders:
        with reading(folder / name), suppress(DatasetNotFoundError):
            return builder_from_files(name, data_dir=folder)
    raise FileNotFoundError(
        f"TFDS has no prepared set '{name}' in {folders[0]} or {folders[1]}. Prepare it with: "
        f"tfds build {name} --data_dir {shlex.quote(str(folders[0]))}"
    )


def _feature(info: Any, kind: type, role: str) -> str:
    """The key of the image or label: the set's own choice, the usual name, or the only one."""
    keys = [key for key, feature in info.features.items() if isinstance(feature, kind)]
    chosen = [key for key in (*(info.supervised_keys or ()), role) if key in keys] or keys
    if not chosen or (chosen is keys and len(keys) > 1):
        raise ValueError(
            f"no one of its features ({', '.join(info.features)}) is clearly the {role}"
        )
    return chosen[0]


def _read_split(
    builder: Any, split: str, image: str, label: str
) -> tuple[list[Picture], np.ndarray]:
    pictures, labels = [], []
    for index, record in enumerate(_records(builder, split)):
        fields = tf_example_pb2.Example.FromString(record).features.feature
        name = f"{builder.name} {split}[{index}]"
        pictures.append(Picture(name, fields[image].bytes_list.value[0]))
        labels.append(fields[label].int64_list.value[0])
    expected = builder.info.splits[split].num_examples
    if len(labels) != expected:
        raise ValueError(f"its {split} split is truncated: {len(labels)} of {expected} examples")
    return pictures, np.array(labels, np.int64)


def _records(builder: Any, split: str) -> Iterator[bytes]:
    if builder.info.file_format in (None, tfds.core.FileFormat.TFRECORD):
        for file in builder.info.splits[split].filepaths:
            yield from _tfrecords(Path(file))
    else:
        raw = tfds.decode.DeserializeMethod.RAW_BYTES
        source = builder.as_data_source(split, deserialize_method=raw)
        for start in range(0, len(source), 4096):
            yield from source.__getitems__(range(len(source))[start : start + 4096])


def _tfrecords(file: Path) -> Iterator[bytes]:
    """The records of TFDS's default format, which TFDS itself reads only through TensorFlow."""
    with file.open("rb") as stream:

        def checked(size: int) -> bytes:
            content = stream.read(size)
            crc = google_crc32c.value(content)
            masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
            if stream.read(4) != masked.to_bytes(4, "little"):
                raise ValueError(f"{file.name} is truncated or damaged")
            return content

        while stream.peek(1):
            yield checked(int.from_bytes(checked(8), "little"))
