"""Which picture of a folder a cell in a table names."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

# Pictures that cannot be decoded are listed too, so that they raise an error and do not vanish.
SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif", ".jp2", ".jxl"),
)


class FileNames:
    """Finds pictures by name: in any case, with a folder, or without the extension.

    >>> names = FileNames([Path("007.png"), Path("cats/Tom.JPG")])
    >>> [names.find(cell) for cell in ("7", "C:/pets/cats/tom.jpg", "dogs/tom")]
    [[0], [1], []]
    """

    def __init__(self, paths: Sequence[Path]) -> None:
        """`paths` are relative to the folder."""
        self.paths = paths
        self._by_name: dict[str, list[int]] = defaultdict(list)
        for position, path in enumerate(paths):
            for name in (path.name, path.stem):
                self._by_name[_key(name)].append(position)

    def find(self, cell: str) -> list[int]:
        """The positions of the pictures that fit `cell` best."""
        *folders, name = re.split(r"[/\\]+", cell)
        folders = [_key(folder) for folder in folders if folder not in ("", ".")]
        found = [
            position
            for position in self._by_name.get(_key(name), ())
            if _end_alike(folders, self.paths[position].parent.parts)
        ]
        if len(found) < 2:
            return found

        def fit(position: int) -> tuple[bool, bool]:
            path = self.paths[position]
            return len(path.parent.parts) == len(folders), name in (path.name, path.stem)

        best = max(map(fit, found))
        return [position for position in found if fit(position) == best]


def has_suffix(name: str) -> bool:
    """Whether a name ends like a picture's."""
    return name.lower().endswith(SUFFIXES)


def whole_number(cell: str) -> int | None:
    """The whole number in a cell, however a spreadsheet wrote it.

    >>> [whole_number(cell) for cell in ("007", "3.0", "3,00", "3.05e+02", "3.5", "1.000", "12e3")]
    [7, 3, 3, 305, None, None, None]
    """
    # Three digits after the mark could be thousands, and 12e3 could be a name.
    if not re.fullmatch(r"[+-]?\d{1,30}([.,](?!\d{3}$)\d+)?([eE]\+\d\d?)?", cell):
        return None
    number = Decimal(cell.replace(",", "."))
    return int(number) if number == int(number) else None


def _key(name: str) -> str:
    number = whole_number(name)
    return unicodedata.normalize("NFKC", name).casefold().strip() if number is None else str(number)


def _end_alike(given: Sequence[str], actual: Sequence[str]) -> bool:
    return all(one == _key(other) for one, other in zip(given[::-1], actual[::-1], strict=False))
