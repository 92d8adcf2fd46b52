"""Telling whether a job of a sweep has been run before, on the same inputs and to its end.

The last file that a job writes is its receipt. That holds a key to all that the result depends on,
and the hashes of the user's code and of the job's own files.
"""

import json
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jaxtilt
from jaxtilt import store
from jaxtilt.cli import inputs, schema
from jaxtilt.cli.job import Job
from jaxtilt.experiments.common.caching import code_and_devices
from jaxtilt.experiments.common.subject import SubjectSettings

RECEIPT = ".finished.json"
# Where a job's files go changes nothing in them.
_PLACES = ("out", "tensorboard")

_code_when_first_seen: dict[str, tuple[object, str]] = {}


def job_key(job: Job) -> str | None:
    """A hash of the job's settings, model, code and devices, or None if it cannot be known."""
    settings = {k: v for k, v in schema.settings(job.config).items() if k not in _PLACES}
    typed = sorted(word for word in job.overrides if word.partition("=")[0] not in _PLACES)
    if any(text.startswith("__main__.") for _, text in inputs.texts(settings)):
        return None  # A class in a notebook has no file that would show an edit.
    if "runs" in settings:
        return None  # They may be patterns, and comparing them again costs nothing.
    try:
        model = job.config.fingerprint() if isinstance(job.config, SubjectSettings) else None
    except (ValueError, OSError):
        return None  # The experiment will say what is wrong, unless it needs no such data.
    own_code()
    return store.digest([settings, typed, model, code_and_devices()])


def sign(folder: Path, key: str, read: dict[str, str]) -> None:
    """Writes the receipt of a job whose inputs had these `inputs.states`."""
    receipt = {"key": key, "inputs": read, "code": own_code(), "files": _hashes(folder)}
    store.write_atomically(folder / RECEIPT, json.dumps(receipt).encode())


def find(folders: Iterable[Path], key: str, read: dict[str, str]) -> Path | None:
    """The first of the folders that holds this job's result, whole and from today's code."""
    for folder in folders:
        receipt = receipt_in(folder)
        if (receipt.get("key"), receipt.get("inputs")) != (key, read):
            continue
        try:
            code = {name: inputs.sha256(Path(name)) for name in receipt["code"]}
            if (code, _hashes(folder)) == (receipt["code"], receipt["files"]):
                return folder
        except OSError:
            continue
    return None


def receipt_in(folder: Path) -> dict[str, Any]:
    """Empty unless a job has finished in this folder."""
    try:
        return dict(json.loads((folder / RECEIPT).read_bytes()))
    except (OSError, ValueError):
        return {}


def own_code() -> dict[str, str]:
    """The hash of each module of the user's that is loaded, as it was when first seen here."""
    loaded = dict(_own_modules())
    for name, spec in loaded.items():
        # A module that is loaded again has a new spec.
        if name not in _code_when_first_seen or _code_when_first_seen[name][0] is not spec:
            _code_when_first_seen[name] = spec, inputs.sha256(Path(name))
    return {name: _code_when_first_seen[name][1] for name in loaded}


def _own_modules() -> Iterator[tuple[str, object]]:
    """The files and specs of the modules that belong neither to Python nor to a library."""
    libraries = (sysconfig.get_path("stdlib"), *jaxtilt.__path__)
    for name, module in list(sys.modules.items()):
        spec = getattr(module, "__dict__", {}).get("__spec__")
        if name == "__main__" or spec is None or not spec.has_location:
            continue
        installed = "site-packages" in spec.origin or "dist-packages" in spec.origin
        if not installed and not spec.origin.startswith(libraries) and Path(spec.origin).is_file():
            yield spec.origin, spec


def _hashes(folder: Path) -> dict[str, str]:
    files = (path for path in folder.glob("[!.]*") if path.is_file())
    return {path.name: inputs.sha256(path) for path in files}
