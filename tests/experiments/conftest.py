"""A data folder with a small set of every kind, and a guard that keeps the tests offline."""

import socket

import numpy as np
import pytest
from PIL import Image
from shrinking import stripes, write_data


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """A missing file fails the test before any download can start."""
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: pytest.fail(f"{host=}"))


def write_own(root):
    """The same oblong images as `own.npz` and as the folder `own`."""
    splits = {"train": stripes(96, (8, 12, 3), 3, 1), "test": stripes(24, (8, 12, 3), 3, 2)}
    arrays = {}
    for split, (images, labels) in splits.items():
        arrays |= {f"x_{split}": images, f"y_{split}": labels}
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            (folder := root / "own" / split / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / f"{number}.png")
    np.savez(root / "own.npz", **arrays)


@pytest.fixture(scope="session")
def data_folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    write_data(root)
    write_own(root)
    return root


@pytest.fixture
def tfds_name(data_folder):
    """Prepares `own.npz` through TFDS itself."""
    tfds = pytest.importorskip("tensorflow_datasets")
    arrays = dict(np.load(data_folder / "own.npz"))

    class Stripes(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            label = tfds.features.ClassLabel(num_classes=3)
            features = tfds.features.FeaturesDict({"image": tfds.features.Image(), "label": label})
            return self.dataset_info_from_configs(features=features)

        def _split_generators(self, _):
            return {split: self._generate_examples(split) for split in ("train", "test")}

        def _generate_examples(self, split):
            for number, image in enumerate(arrays[f"x_{split}"]):
                yield number, {"image": Image.fromarray(image), "label": number % 3}

    builder = Stripes(data_dir=data_folder, file_format="array_record")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    return builder.name
