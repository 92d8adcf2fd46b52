"""Small files in the publishers' formats, and a guard that keeps tests off the internet."""

import gzip
import io
import socket
import struct
import tarfile

import numpy as np
import pytest
from scipy.io import savemat

from jaxtilt.data import Split
from jaxtilt.data.public.sources import SOURCES


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """Move every publisher to a loopback port on which nothing listens."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        for name, source in SOURCES.items():
            monkeypatch.setitem(SOURCES, name, source._replace(url=url))
        yield url


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def same():
    """Assert that a split holds exactly these images and labels, in the promised types."""

    def check(split, images, labels):
        np.testing.assert_array_equal(split.images, images, strict=True)
        np.testing.assert_array_equal(split.labels, np.asarray(labels, np.int32), strict=True)
        assert split.images.flags.c_contiguous

    return check


@pytest.fixture
def publish(rng):
    """Write a small set to `root/name` as its publisher would, and return its splits."""

    def draw(count, shape, classes):
        return Split(
            rng.integers(0, 256, (count, *shape), np.uint8), rng.integers(0, classes, count)
        )

    def idx(folder):
        splits = [draw(count, (28, 28, 1), 10) for count in (12, 5)]
        for prefix, (images, labels) in zip(("train", "t10k"), splits, strict=True):
            content = struct.pack(">4i", 2051, len(labels), 28, 28) + images.tobytes()
            (folder / f"{prefix}-images-idx3-ubyte.gz").write_bytes(gzip.compress(content))
            content = struct.pack(">2i", 2049, len(labels)) + bytes(labels.tolist())
            (folder / f"{prefix}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(content))
        return splits

    def cifar(folder, classes):
        train, test = draw(15, (32, 32, 3), classes), draw(3, (32, 32, 3), classes)
        if classes == 10:
            batches = {
                f"cifar-10-batches-bin/data_batch_{i + 1}.bin": [
                    a[3 * i : 3 * i + 3] for a in train
                ]
                for i in (3, 0, 4, 2, 1)
            } | {"cifar-10-batches-bin/test_batch.bin": test}
        else:
            batches = {"cifar-100-binary/test.bin": test, "cifar-100-binary/train.bin": train}
        with tarfile.open(folder / f"cifar-{classes}-binary.tar.gz", "w:gz") as archive:
            for name, batch in batches.items():
                content = b"".join(
                    bytes([19, label] if classes == 100 else [label])
                    + b"".join(image[..., channel].tobytes() for channel in range(3))
                    for image, label in zip(*batch, strict=True)
                )
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        return [train, test]

    def svhn(folder):
        splits = [draw(count, (32, 32, 3), 10) for count in (30, 5, 7)]
        for prefix, (images, labels) in zip(("train", "test", "extra"), splits, strict=True):
            labels[0] = 0
            variables = {"X": np.stack(images, -1), "y": np.where(labels, labels, 10.0)[:, None]}
            savemat(folder / f"{prefix}_32x32.mat", variables, do_compression=True)
        return splits

    def write(root, name):
        folder = root / name
        folder.mkdir(parents=True)
        if name.startswith("cifar"):
            return cifar(folder, int(name.removeprefix("cifar")))
        return svhn(folder) if name == "svhn" else idx(folder)

    return write
