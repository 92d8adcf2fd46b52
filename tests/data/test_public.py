import gzip
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from jaxtilt.data import load
from jaxtilt.data.public.sources import SOURCES


def unpack(folder):
    for file in folder.glob("*.gz"):
        if file.name.endswith(".tar.gz"):
            with tarfile.open(file) as archive:
                archive.extractall(folder, filter="data")
        else:
            file.with_suffix("").write_bytes(gzip.decompress(file.read_bytes()))
        file.unlink()


def as_a_browser_unpacks(folder):
    for file in folder.glob("*.gz"):
        file.with_name(file.stem.replace("-idx", ".idx")).write_bytes(
            gzip.decompress(file.read_bytes())
        )
        file.unlink()


def unpack_flat(folder):
    unpack(folder)
    for file in list(folder.glob("*/*")):
        file.rename(folder / file.name)


@pytest.mark.parametrize("prepare", [lambda _: None, unpack, as_a_browser_unpacks, unpack_flat])
@pytest.mark.parametrize("name", SOURCES)
def test_publishers_files_load_packed_or_not(name, prepare, tmp_path, publish, same):
    root = tmp_path / "mes données"
    train, test, *_ = publish(root, name)
    prepare(root / name)
    data = load(name, dir=str(root))
    same(data.train, *train)
    same(data.test, *test)
    assert len(set(data.classes)) == (100 if name == "cifar100" else 10)


def test_svhn_extra_follows_the_training_images(tmp_path, publish, same, monkeypatch):
    train, test, extra = publish(tmp_path, "svhn")
    monkeypatch.setenv("JAXTILT_DATA", str(tmp_path))
    data = load("svhn", extra=True)
    same(data.train, *map(np.concatenate, zip(train, extra, strict=True)))
    same(data.test, *test)


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("name", ["mnist", "cifar10", "cifar100", "svhn"])
def test_any_truncated_or_foreign_file_is_named_and_kept(name, packed, tmp_path, publish, rng):
    publish(tmp_path, name)
    if not packed:
        unpack(tmp_path / name)
    for file in filter(Path.is_file, sorted(tmp_path.rglob("*"))):
        whole = file.read_bytes()
        cuts = [whole[:size] for size in (0, len(whole) - 1, *rng.integers(1, len(whole), 3))]
        for damaged in (*cuts, b"<html>Not found</html>"):
            file.write_bytes(damaged)
            with pytest.raises(ValueError, match=f"Cannot read .*{file.name}: "):
                load(name, dir=tmp_path, extra=name == "svhn")
            assert file.read_bytes() == damaged
        file.write_bytes(whole)


def test_a_flipped_bit_in_an_archive_is_noticed(tmp_path, publish):
    publish(tmp_path, "cifar10")
    file = tmp_path / "cifar10" / "cifar-10-binary.tar.gz"
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    with pytest.raises(ValueError, match=file.name):
        load("cifar10", dir=tmp_path)


@pytest.mark.parametrize(
    ("source", "cause"),
    [("t10k-labels-idx1", "5 labels for the 12 images"), ("t10k-images-idx3", "not an IDX file")],
)
def test_swapped_mnist_files(source, cause, tmp_path, publish):
    publish(tmp_path, "mnist")
    content = (tmp_path / "mnist" / f"{source}-ubyte.gz").read_bytes()
    (tmp_path / "mnist" / "train-labels-idx1-ubyte.gz").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        load("mnist", dir=tmp_path)


def test_the_other_cifar_is_not_accepted(tmp_path, publish):
    publish(tmp_path, "cifar100")
    (tmp_path / "cifar10").mkdir()
    (tmp_path / "cifar100/cifar-100-binary.tar.gz").rename(
        tmp_path / "cifar10/cifar-10-binary.tar.gz"
    )
    with pytest.raises(ValueError, match="lacks data_batch_1"):
        load("cifar10", dir=tmp_path)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"digitStruct": 1}, "lacks SVHN's variables"),
        ({"X": np.zeros((32, 32, 3, 2)), "y": [1, 2]}, "X is float64"),
        ({"X": np.zeros((32, 32, 3, 2), np.uint8), "y": [1, 11]}, "label 11 is outside 1 to 10"),
    ],
)
def test_other_matlab_files_are_refused(variables, cause, tmp_path, publish):
    publish(tmp_path, "svhn")
    savemat(tmp_path / "svhn" / "test_32x32.mat", variables)
    with pytest.raises(ValueError, match=cause):
        load("svhn", dir=tmp_path)


def test_the_sample_is_split_evenly_without_overlap():
    data = load("mnist_sample")
    assert np.bincount(data.train.labels).tolist() == [400] * 10
    assert np.bincount(data.test.labels).tolist() == [100] * 10
    assert len({image.tobytes() for image in [*data.train.images, *data.test.images]}) == 5000
    ink = [data.train.images[data.train.labels == digit].mean() for digit in range(10)]
    assert (np.argmin(ink), np.argmax(ink)) == (1, 0)
    assert len(set(data.test.labels[:20])) == 10


@pytest.mark.parametrize(
    ("name", "size", "first_labels", "mean"),
    [
        ("mnist", 60_000, [5, 0, 4, 1, 9], 0.1307),
        ("fashion_mnist", 60_000, [9, 0, 0, 3, 0], 0.2860),
        ("cifar10", 50_000, [6, 9, 9, 4, 1], 0.4914),
    ],
)
def test_real_data_has_its_well_known_statistics(name, size, first_labels, mean):
    root = os.environ.get("JAXTILT_DATA")
    if not root or not Path(root, name).is_dir():
        pytest.skip(f"JAXTILT_DATA has no {name}")
    data = load(name)
    assert (len(data.train.images), len(data.test.images)) == (size, 10_000)
    assert data.train.labels[:5].tolist() == first_labels
    assert data.train.images[..., 0].mean() / 255 == pytest.approx(mean, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "options", "error", "cause"),
    [
        ("cifar", {}, ValueError, "Unknown data set 'cifar'.*cifar10"),
        ("mnist_sample", {"path": "mine.npz"}, ValueError, "takes no path"),
        ("mnist", {"extra": True}, ValueError, "Only svhn"),
        ("npz", {}, ValueError, "needs a path"),
        ("npz", {"path": "."}, ValueError, "needs an .npz file"),
        ("folder", {"path": __file__}, ValueError, "needs a folder"),
        ("folder", {"path": "no such folder"}, FileNotFoundError, "no such folder does not exist"),
    ],
)
def test_bad_arguments_name_their_cause(name, options, error, cause):
    with pytest.raises(error, match=cause):
        load(name, **options)


def test_the_sample_loads_no_heavy_library():
    heavy = {"pooch", "scipy.io", "tensorflow_datasets", "pandas"}
    code = (
        f"import sys, jaxtilt.data as d; d.load('mnist_sample'); print({heavy} & {{*sys.modules}})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_cifar_batch_cut_between_two_records_is_named(tmp_path):
    (tmp_path / "cifar100").mkdir()
    (tmp_path / "cifar100" / "test.bin").write_bytes(bytes(3074 * 10_000))
    (tmp_path / "cifar100" / "train.bin").write_bytes(bytes(3074 * 7))
    with pytest.raises(ValueError, match=r"train\.bin: it has 7 of 50000 images"):
        load("cifar100", dir=tmp_path)
