"""The user's own image files, with one subfolder per class."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxtilt.data.dataset import sample_rows
from jaxtilt.data.errors import reading
from jaxtilt.data.labelling import as_labels, assemble, positions
from jaxtilt.data.own.decoding import Picture
from jaxtilt.data.own.layout import Folder, find_splits
from jaxtilt.data.own.listing import Listing
from jaxtilt.data.own.pictures import decode_all

# Pictures that cannot be decoded are listed too, so that they raise an error and do not vanish.
_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif", ".jp2", ".jxl"),
)
_HIDDEN = (".", "__MACOSX", "@eaDir")  # Dot files, and the sidecars of macOS and Synology.


def list_folder(root: Path) -> Listing:
    """List `root/CLASS/*`, or such folders in splits, as in `root/train/CLASS/*`."""
    with reading(root):
        splits = find_splits(Folder(root, _list_pictures(root)))
        if not any(splits):
            raise ValueError("its images need one subfolder per class")
        names = [[name for name, folder in split.items() for _ in folder.files] for split in splits]
        train, test = positions([as_labels(np.array(part, str)) for part in names])
        listing = assemble(root.resolve().name, train, test)
    files = [file for split in splits for folder in split.values() for file in folder.files]
    return replace(listing, pictures=_pictures(files))


def read_pictures(path: Path, max_side: int | None, limit: int | None) -> np.ndarray:
    """Read one image file, or the images under a folder in the order of their paths."""
    with reading(path):
        files = _list_pictures(path) if path.is_dir() else [path]
        if not files:
            raise ValueError("it holds no image files")
    return decode_all(_pictures([files[row] for row in sample_rows(len(files), limit)]), max_side)


def _pictures(files: Sequence[Path]) -> list[Picture]:
    return [Picture(str(file), file) for file in files]


def _list_pictures(folder: Path, ancestors: tuple[Path, ...] = ()) -> list[Path]:
    target = folder.resolve()
    if target in ancestors:  # A symbolic link that leads back up.
        return []
    files = []
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(_HIDDEN):
            continue
        if entry.is_dir():
            files += _list_pictures(folder / entry.name, (*ancestors, target))
        elif entry.name.lower().endswith(_SUFFIXES):
            files.append(folder / entry.name)
    return files
