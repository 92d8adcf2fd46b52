"""Parsers for the publishers' formats: IDX, CIFAR's binary records and SVHN's MATLAB files."""

import gzip
import math
import struct
import tarfile
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from jaxtilt.data.dataset import Split
from jaxtilt.data.errors import reading


def read_idx(images_file: Path, labels_file: Path) -> Split:
    """Read a pair of MNIST-style files with ten classes, gzipped or not."""
    images, labels = _idx_array(images_file, ndim=3), _idx_array(labels_file, ndim=1)
    with reading(labels_file):
        if len(labels) != len(images):
            raise ValueError(
                f"it has {len(labels)} labels for the {len(images)} images in {images_file.name}"
            )
        return Split(images[..., None], _checked(labels, range(10)))


def parse_cifar(content: bytes, classes: int) -> Split:
    """Parse one CIFAR-10 or CIFAR-100 batch. The images are a view of `content`."""
    label_bytes = 2 if classes == 100 else 1  # CIFAR-100 puts a coarse label before the fine one.
    size = label_bytes + 3 * 32 * 32
    if not content or len(content) % size:
        raise ValueError(
            f"its {len(content):,} bytes are not a whole number of {size:,}-byte records, so it "
            "is truncated or another file"
        )
    records = np.frombuffer(content, np.uint8).reshape(-1, size)
    images = records[:, label_bytes:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return Split(images, _checked(records[:, label_bytes - 1], range(classes)))


def read_svhn(file: Path) -> Split:
    """Read one file of cropped SVHN digits. The images are a view in MATLAB's order."""
    from scipy.io import loadmat

    with reading(file):
        content = loadmat(file, variable_names=("X", "y"))
        if not {"X", "y"} <= content.keys():
            raise ValueError("it lacks SVHN's variables X and y")
        images, labels = content["X"], content["y"].ravel()
        expected = (32, 32, 3, len(labels))
        if images.shape != expected or images.dtype != np.uint8:
            raise ValueError(f"X is {images.dtype} {images.shape}, not uint8 {expected}")
        return Split(np.moveaxis(images, 3, 0), _checked(labels, range(1, 11)) % 10)


def join(parts: Sequence[Split]) -> Split:
    """Copy views of colour planes into one channels-last array, in a single pass."""
    labels = np.concatenate([part.labels for part in parts])
    images = np.empty((len(labels), 32, 32, 3), np.uint8)
    # Plane by plane, NumPy's inner loop runs along a row instead of over three channels.
    for channel in range(3):
        np.concatenate([part.images[..., channel] for part in parts], out=images[..., channel])
    return Split(images, labels)


def archive_members(file: Path, names: Iterable[str]) -> dict[str, bytes]:
    """Read files by base name from a tar archive, in one pass and without writing to disk."""
    wanted, found = set(names), {}
    with reading(file), tarfile.open(file) as archive:
        for member in archive:
            name = PurePosixPath(member.name).name
            if name in wanted and (stream := archive.extractfile(member)):
                found[name] = stream.read()
        archive.fileobj.read(-1)  # gzip checks its CRC at the end of the stream.
        if missing := wanted - found.keys():
            raise ValueError(f"it lacks {', '.join(sorted(missing))}")
    return found


def _idx_array(file: Path, ndim: int) -> np.ndarray:
    with reading(file):
        content = file.read_bytes()
        if file.suffix == ".gz":
            content = gzip.decompress(content)
        header = 4 + 4 * ndim
        if len(content) <= header or content[:4] != bytes([0, 0, 8, ndim]):
            raise ValueError(f"it is not an IDX file of {'labels' if ndim == 1 else 'images'}")
        shape = struct.unpack(f">{ndim}I", content[4:header])
        if len(content) - header != math.prod(shape):
            raise ValueError(
                f"its header promises {math.prod(shape):,} bytes and {len(content) - header:,} "
                "follow, so it is truncated or damaged"
            )
        return np.frombuffer(content, np.uint8, offset=header).reshape(shape).copy()


def _checked(labels: np.ndarray, allowed: range) -> np.ndarray:
    wrong = labels[~np.isin(labels, allowed)]
    if wrong.size:
        raise ValueError(
            f"label {wrong[0]} is outside {allowed[0]} to {allowed[-1]}, so it is damaged or "
            "another file"
        )
    return labels.astype(np.int32)
