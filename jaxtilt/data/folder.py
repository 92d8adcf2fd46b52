"""The user's own image files, with one subfolder per class."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxtilt.data.dataset import Dataset
from jaxtilt.data.errors import reading
from jaxtilt.data.labelling import as_labels, assemble, positions
from jaxtilt.data.pictures import Picture, decode_all, decode_dataset
from jaxtilt.data.split_names import TESTING, TRAINING, pick

# Pictures that cannot be decoded are listed too, so that they raise an error and do not vanish.
_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif", ".jp2", ".jxl"),
)
_HIDDEN = (".", "__MACOSX", "@eaDir")  # Dot files, and the sidecars of macOS and Synology.

Groups = dict[str, list[Path]]


def load_folder(root: Path) -> Dataset:
    """Load `root/CLASS/*`, or `root/train/CLASS/*` with a test split beside it."""
    with reading(root):
        layout = _splits(root)
        names = [[name for name, group in groups.items() for _ in group] for groups in layout]
        plan = assemble(root.resolve().name, positions([as_labels(np.array(n)) for n in names]))
    files = [file for groups in layout for group in groups.values() for file in group]
    return decode_dataset(plan, _pictures(files))


def read_pictures(path: Path) -> np.ndarray:
    """Read one image file, or every image under a folder in the order of their paths."""
    with reading(path):
        files = _list_pictures(path) if path.is_dir() else [path]
        if not files:
            raise ValueError("it holds no image files")
    return decode_all(_pictures(files))


def _pictures(files: Sequence[Path]) -> list[Picture]:
    return [Picture(str(file), file) for file in files]


def _splits(root: Path) -> list[Groups]:
    """The files of each class, for the training split and for the test split if there is one."""
    top = _group(root, _list_pictures(root))
    if not top:
        raise ValueError("it has no subfolders with images; make one per class")
    inner = {name: _group(root / name, files) for name, files in top.items()}
    train, test = pick(top, TRAINING), pick([name for name in top if inner[name]], TESTING)
    # "train" can also be a class, as in CIFAR-100. A split has class folders of its own.
    if train and len(inner[train]) > 1:
        if not test and len(top) > 1:
            raise ValueError(
                f"it has {', '.join(top)}, but no test or val folder with class subfolders; make "
                f"one, or give the path of {train} alone"
            )
        return [inner[name] for name in (train, test) if name]
    if all(name.lower() in TRAINING + TESTING for name in top):
        raise ValueError("it needs a train folder with one subfolder per class")
    if len(shared := sorted(set.intersection(*map(set, inner.values())))) > 1:
        raise ValueError(
            f"the classes could be {', '.join(list(top)[:3])} or the folders inside them, such as "
            f"{', '.join(shared[:3])}; use CLASS/image.png, or train/CLASS and test/CLASS"
        )
    return [top]


def _group(folder: Path, files: Sequence[Path]) -> Groups:
    """Group files by the subfolder of `folder` that they are under. Loose files have no group."""
    depth = len(folder.parts)
    groups: Groups = {}
    for file in files:
        if len(parts := file.parts) > depth + 1:
            groups.setdefault(parts[depth], []).append(file)
    return groups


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
