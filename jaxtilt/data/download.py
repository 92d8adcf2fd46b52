"""Checked, atomic downloads."""

from pathlib import Path

import pooch
from filelock import FileLock
from rich.console import Console
from rich.progress import DownloadColumn, Progress, TransferSpeedColumn

_CONNECT_SECONDS = 5
_SILENCE_SECONDS = 30


def download(files: dict[str, str], folder: Path) -> None:
    """Fetch files into `folder`. Each appears whole and checked, or not at all.

    Args:
        files: The sha256 of each URL. A file takes the last part of its URL as its name.
        folder: Where they go. Processes that share it take turns, and fetch each file once.
    """
    missing = dict(files)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            for url, sha256 in files.items():
                _fetch(url, sha256, folder)
                del missing[url]
    except (OSError, ValueError) as error:
        listing = "".join(f"\n  {url}" for url in missing)
        raise FileNotFoundError(
            f"Could not download into {folder} ({_root_cause(error)}). Put these files there, or "
            f"set JAXTILT_DATA to a folder whose subfolder '{folder.name}' has them:{listing}"
        ) from error


def _fetch(url: str, sha256: str, folder: Path) -> None:
    name = Path(url).name
    if (folder / name).exists():  # Another process fetched it while this one waited.
        return
    columns = (*Progress.get_default_columns(), DownloadColumn(), TransferSpeedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        downloader = pooch.HTTPDownloader(
            progressbar=_Bar(progress, name),
            chunk_size=1 << 16,
            timeout=(_CONNECT_SECONDS, _SILENCE_SECONDS),
        )
        pooch.retrieve(url, f"sha256:{sha256}", name, folder, downloader=downloader)
    (folder / name).chmod(0o644)  # pooch leaves it private, and groups share data folders.


def _root_cause(error: BaseException) -> BaseException:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return error


class _Bar:
    """A rich progress bar with the methods that pooch calls."""

    def __init__(self, progress: Progress, name: str) -> None:
        self.total = 0
        self._progress = progress
        self._task = progress.add_task(name, total=None)

    def update(self, size: int) -> None:
        self._progress.update(self._task, advance=size, total=self.total or None)

    def reset(self) -> None:
        self._progress.reset(self._task)

    def close(self) -> None:
        self._progress.stop_task(self._task)
