"""The user's own image files, with one subfolder per class or a table of labels."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxtilt.data.dataset import sample_rows
from jaxtilt.data.errors import reading
from jaxtilt.data.framing import Sizing
from jaxtilt.data.labelling import as_labels, assemble, positions
from jaxtilt.data.own.decoding import Picture
from jaxtilt.data.own.file_names import has_suffix
from jaxtilt.data.own.label_table import LabelTable, read_labels
from jaxtilt.data.own.layout import Folder, find_splits
from jaxtilt.data.own.listing import Listing
from jaxtilt.data.own.pictures import decode_all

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


def list_labelled(root: Path, table: LabelTable) -> Listing:
    """List the pictures under `root`, in the order of their paths, with the table's labels."""
    files = _some_pictures(root)
    splits = read_labels(table, [file.relative_to(root) for file in files])
    train, test = positions([as_labels(np.array(list(split.values()), str)) for split in splits])
    pictures = _pictures([files[position] for split in splits for position in split])
    return replace(assemble(root.resolve().name, train, test), pictures=pictures)


def read_pictures(path: Path, sizing: Sizing, limit: int | None) -> np.ndarray:
    """Read one image file, or the images under a folder in the order of their paths."""
    pictures = pictures_at(path)
    return decode_all([pictures[row] for row in sample_rows(len(pictures), limit)], sizing)


def pictures_at(path: Path) -> list[Picture]:
    """One image file, or those under a folder."""
    return _pictures(_some_pictures(path) if path.is_dir() else [path])


def _some_pictures(folder: Path) -> list[Path]:
    with reading(folder):
        if files := _list_pictures(folder):
            return files
        raise ValueError("it holds no image files")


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
        elif has_suffix(entry.name):
            files.append(folder / entry.name)
    return files
