"""Array files that are written whole or not at all.

A file is safetensors. Its header has the `FORMAT` version, the kind of content, a CRC-32 of the
arrays, and notes in JSON. Nothing is ever unpickled.
"""

import contextlib
import json
import os
import re
import uuid
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors
import safetensors.numpy
from flax import traverse_util

from jaxtilt.core.shapes import PyTree

FORMAT = 1
# Stands for a slash within one key, as WeightNorm's variables have. A plain one parts two keys.
_SLASH = "%2F"
_KINDS = dict(F="float", BF="bfloat", I="int", U="uint", C="complex", BOOL="bool")
ONNX = "an ONNX file"
# How the files of other libraries begin.
_FOREIGN = {
    rb"PK\x03\x04.{26}[^/]{1,255}/data\.pkl": "a PyTorch file",
    rb"PK\x03\x04": "a zip archive, as PyTorch, Keras and NumPy write",
    rb"\x80[\x02-\x05]": "a pickle, as older PyTorch and scikit-learn write",
    rb"\x89HDF": "an HDF5 file, as Keras writes",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x08[\x01-\x0f][\x12\x3a]": ONNX,
    rb"version https://git-lfs": "a Git LFS pointer, whose content was not fetched",
}


class ForeignFileError(ValueError):
    """A file that another program wrote."""


class Stored(NamedTuple):
    """A file's arrays, as nested dicts, and its notes."""

    arrays: dict[str, PyTree]
    notes: dict[str, Any]


def save(
    path: str | Path, kind: str, tree: PyTree, notes: Mapping[str, object] | None = None
) -> None:
    """Write a pytree of arrays. Across hosts, only the first process writes."""
    # safetensors reads the raw buffer, and would scramble an array that is not in C order.
    leaves = jax.tree.leaves_with_path(tree)
    arrays = {_stored_name(place): np.asarray(leaf, order="C") for place, leaf in leaves}
    header = {"format": str(FORMAT), "kind": kind, "notes": json.dumps(notes or {})}
    header["crc32"] = _checksum(arrays, header["notes"])
    write_atomically(path, safetensors.numpy.save(arrays, header))


def load(path: str | Path, *kinds: str) -> Stored:
    """Read what `save` wrote as one of these kinds, or say what is wrong with the file."""
    return parse(Path(path).expanduser().read_bytes(), path, *kinds)


def restore(template: PyTree, arrays: dict[str, PyTree]) -> PyTree:
    """Loaded arrays put back into the structure of the tree that was saved."""
    flat = traverse_util.flatten_dict(arrays, sep="/")
    return jax.tree.unflatten(jax.tree.structure(template), [flat[key] for key in named(template)])


def write_atomically(path: str | Path, content: bytes) -> None:
    """Replace a file in one step, so that a crash or a full disk leaves the old one as it was."""
    if jax.process_index():
        return
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def parse(content: bytes, path: str | Path, *kinds: str) -> Stored:
    """`load`, for a file's bytes. `path` names it in errors."""
    try:
        tensors = safetensors.deserialize(content)
    except safetensors.SafetensorError as error:
        if content[8:9] == b"{" or len(content) <= 8:  # Its header starts after eight bytes.
            raise ValueError(f"{path} is cut short or damaged ({error})") from None
        known = (kind for start, kind in _FOREIGN.items() if re.match(start, content, re.DOTALL))
        raise ForeignFileError(f"{path} is {next(known, 'not a safetensors file')}") from None
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    header = header.get("__metadata__") or {}
    if "kind" not in header or not header.get("format", "").isdigit():
        raise ForeignFileError(f"{path} was not written by jaxtilt")
    if int(header["format"]) > FORMAT:
        raise ValueError(f"{path} has format {header['format']}; upgrade jaxtilt to read it")
    if header["kind"] not in kinds:
        raise ValueError(f"{path} holds a {header['kind']}, not a {kinds[0]}")
    arrays = {name: as_array(**tensor) for name, tensor in tensors}
    if header.get("crc32") != _checksum(arrays, header.get("notes", "")):
        raise ValueError(f"{path} is damaged: its checksum does not match")
    nested = traverse_util.unflatten_dict({_keys(name): array for name, array in arrays.items()})
    return Stored(nested, json.loads(header["notes"]))


def named(tree: PyTree) -> dict[str, Any]:
    """A pytree's leaves by their paths."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}


def as_array(dtype: str, shape: list[int], data: bytes) -> np.ndarray:
    """safetensors writes bfloat16 from NumPy, but its own reader does not know that type."""
    kind = dtype.rstrip("0123456789")
    return np.frombuffer(data, _KINDS[kind] + dtype.removeprefix(kind)).reshape(shape)


def _stored_name(place: jax.tree_util.KeyPath) -> str:
    keys = (jax.tree_util.keystr((key,), simple=True) for key in place)
    return "/".join(key.replace("/", _SLASH) for key in keys)


def _keys(stored_name: str) -> tuple[str, ...]:
    return tuple(key.replace(_SLASH, "/") for key in stored_name.split("/"))


def _checksum(arrays: Mapping[str, np.ndarray], notes: str) -> str:
    value = zlib.crc32(notes.encode())
    for name in sorted(arrays):
        value = zlib.crc32(
            arrays[name].reshape(-1).view(np.uint8).data, zlib.crc32(name.encode(), value)
        )
    return f"{value:08x}"
