"""Checked, atomic downloads."""

import shutil
from pathlib import Path

import pooch
from filelock import FileLock
from tqdm import tqdm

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
                _fetch(url, sha256, folder / Path(url).name)
                del missing[url]
    except (OSError, ValueError) as error:
        listing = "".join(f"\n  {url}" for url in missing)
        raise FileNotFoundError(
            f"Could not download into {folder} ({_root_cause(error)}). Put these files there, or "
            f"set JAXTILT_DATA to a folder whose subfolder '{folder.name}' has them:{listing}"
        ) from error


def _fetch(url: str, sha256: str, file: Path) -> None:
    if file.exists():  # Another process fetched it while this one waited.
        return
    # One name for all attempts, so that the next one removes what a killed process left.
    staging = file.with_name(".downloading")
    timeout = (_CONNECT_SECONDS, _SILENCE_SECONDS)
    try:
        with tqdm(total=1, unit="B", unit_scale=True, leave=False, delay=1) as bar:
            downloader = pooch.HTTPDownloader(bar, chunk_size=2**16, timeout=timeout)
            pooch.retrieve(url, f"sha256:{sha256}", file.name, staging, downloader=downloader)
        fetched = staging / file.name
        fetched.chmod(0o644)  # pooch leaves it private, and groups share data folders.
        fetched.rename(file)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _root_cause(error: BaseException) -> BaseException:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return error
