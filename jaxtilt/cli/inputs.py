"""The files and folders that a job's settings name, and the state that they are in."""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from jaxtilt import store
from jaxtilt.classifiers.files import MODEL_FILE
from jaxtilt.cli import schema
from jaxtilt.data.loading import data_dir
from jaxtilt.experiments.common.dataset import DataConfig
from jaxtilt.experiments.common.settings import Settings

_NOT_READ = re.compile(r"out|tensorboard|experiment|data\.dir|(data|model|student)\.name")


def states(config: Settings) -> dict[str, str]:
    """For each input that exists, a hash that changes when it does."""
    paths = [*_named(config).values(), *_data_folders(config)]
    return {
        os.fspath(path.absolute()): sha256(path) if path.is_file() else _listing(path)
        for path in paths
        if path.is_file() or path.is_dir()
    }


def file_hashes(config: Settings) -> dict[str, str]:
    """The SHA-256 of each file that a setting names. A training run stands for its model."""
    files = {text: p / MODEL_FILE if p.is_dir() else p for text, p in _named(config).items()}
    return {text: sha256(path) for text, path in files.items() if path.is_file()}


def sha256(path: Path) -> str:
    """That of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def texts(settings: object, key: str = "") -> Iterator[tuple[str, str]]:
    """Each piece of text in nested settings, after its dotted key."""
    if isinstance(settings, dict):
        for name, value in settings.items():
            yield from texts(value, f"{key}.{name}" if key else name)
    elif isinstance(settings, list | tuple):
        for value in settings:
            yield from texts(value, key)
    elif isinstance(settings, str) and settings:
        yield key, settings


def _named(config: Settings) -> dict[str, Path]:
    """Any text may be a path, since the user's own code takes settings under any name."""
    found = (text for key, text in texts(schema.settings(config)) if not _NOT_READ.fullmatch(key))
    # Unlike Path's methods, these take any text without an error.
    paths = {text: os.path.expanduser(text) for text in found}  # noqa: PTH111
    return {text: Path(path) for text, path in paths.items() if os.path.lexists(path)}


def _data_folders(config: Settings) -> list[Path]:
    data = getattr(config, "data", None)
    if not isinstance(data, DataConfig):
        return []
    if data.name != "tfds":
        return [data_dir(data.dir) / data.name]
    name = re.split("[/:]", str(data.path))[0]
    default = Path(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser()
    return [data_dir(data.dir) / name, default / name]


def _listing(folder: Path) -> str:
    """A folder may be too large to read. Its files' ctime changes even if mtime is put back."""
    entries, visited = [], set()
    for root, folders, files in os.walk(folder, followlinks=True):
        visited.add(Path(root).resolve())
        visible = (name for name in folders if not name.startswith("."))
        folders[:] = sorted(name for name in visible if Path(root, name).resolve() not in visited)
        for path in (Path(root, name) for name in files if not name.startswith(".")):
            if path.is_file():
                state = path.stat()
                entries.append((os.fspath(path), state.st_size, state.st_mtime, state.st_ctime))
    return store.digest(sorted(entries))
