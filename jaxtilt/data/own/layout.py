"""Which folders of a tree of images are splits, which are classes, and which only wrap others."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxtilt.data.split_names import TESTING, TRAINING, UNLABELLED, mentions, pick

_SPLITS = (*TRAINING, *TESTING)
# Alone in a split, these hold unlabelled images: other loaders demand a subfolder.
_NO_CLASS = ("images", "imgs", "data", "unknown", "all", "all_classes")


class Folder(NamedTuple):
    """A folder, and all the image files under it."""

    path: Path
    files: list[Path]

    def children(self) -> dict[str, "Folder"]:
        """Its subfolders that have images."""
        depth, found = len(self.path.parts), dict[str, Folder]()
        for file in self.files:
            if len(parts := file.parts) > depth + 1:
                if parts[depth] not in found:
                    found[parts[depth]] = Folder(self.path / parts[depth], [])
                found[parts[depth]].files.append(file)
        return found


Classes = dict[str, Folder]


def find_splits(root: Folder) -> tuple[Classes, Classes]:
    """The class folders for training and for testing. Those with no split count as training."""
    if splits := _named_splits(root):
        return splits
    top = root.children()
    # Beside a folder that holds a whole data set, the others are previews and the like.
    nested = [splits for child in top.values() if (splits := _named_splits(child, both=True))]
    if len(nested) == 1:
        return nested[0]
    if len(top) == 1 and _mostly_nested(only := next(iter(top.values()))):
        return find_splits(only) if _branches(only) else (_classes(root), {})
    if not top:
        raise ValueError(
            "it has no subfolders with images; make one per class, or give a table of labels, as "
            "with data.labels=labels.csv"
        )
    if all(mentions(name, _SPLITS + UNLABELLED) for name in top):
        raise ValueError(f"the images in {', '.join(top)} need one subfolder per class")
    classes = _without_copies(top)
    shared = sorted(set.intersection(*(set(child.children()) for child in classes.values())))
    if len(classes) > 1 and len(shared) > 1:
        raise ValueError(
            f"the classes could be {', '.join(list(top)[:3])} or the folders inside them, such as "
            f"{', '.join(shared[:3])}; use CLASS/image.png, or train/CLASS and test/CLASS"
        )
    return classes, {}


def _named_splits(folder: Folder, both: bool = False) -> tuple[Classes, Classes] | None:
    """The splits directly in `folder`. "train" can also be a class, but a split has classes."""
    top = folder.children()
    train = _split(top, TRAINING, ())
    others = {name: child for name, child in top.items() if not mentions(name, TRAINING)}
    test = next(filter(None, (_split(others, [word], train) for word in TESTING)), {})
    if train and test:
        return train, test
    if both or not (train or test):
        return None
    strangers = [name for name in top if not mentions(name, _SPLITS + UNLABELLED)]
    if not strangers:
        return train, test
    if len(train or test) == 1:
        return None
    raise ValueError(
        f"it has one split with class subfolders, but {strangers[0]} beside it is no split; make "
        "train and test folders, or give the path of the split alone"
    )


def _split(top: Classes, spellings: Sequence[str], known: Collection[str]) -> Classes:
    """The classes of the split that is called one of `spellings`; none if it is unlabelled."""
    found = {name: _classes(top[name], known) for name in top if mentions(name, spellings)}
    found = {name: classes for name, classes in found.items() if classes}
    if exact := pick(found, spellings):
        return found[exact]
    if len(found) > 1 and max(map(len, found.values())) > 1:
        raise ValueError(f"{' and '.join(found)} could each be its {spellings[0]} split; keep one")
    return next(iter(found.values()), {})


def _classes(folder: Folder, known: Collection[str] = ()) -> Classes:
    """The class folders of one split, below any folders that only wrap them."""
    top = folder.children()
    if len(top) != 1:
        return _without_copies(top)
    ((name, only),) = top.items()
    if name in known:
        return top
    inner = _classes(only, known) if _mostly_nested(only) else {}
    no_class = mentions(name, _SPLITS + UNLABELLED) or name.lower() in _NO_CLASS
    return inner or ({} if no_class else top)


def _mostly_nested(folder: Folder) -> bool:
    return 2 * sum(len(child.files) for child in folder.children().values()) > len(folder.files)


def _branches(folder: Folder) -> bool:
    """Whether it has two subfolders somewhere, or a split."""
    top = folder.children()
    return len(top) > 1 or any(mentions(name, _SPLITS) or _branches(top[name]) for name in top)


def _without_copies(top: Classes) -> Classes:
    """Archives can hold their class folders twice, as flowers/rose and flowers/flowers/rose."""

    def repeats_the_others(name: str) -> bool:
        inner = top[name].children()
        return len(inner) > 1 and set(inner) == set(top) - {name}

    return {name: child for name, child in top.items() if not repeats_the_others(name)}
