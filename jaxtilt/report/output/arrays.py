"""Named arrays in an .npz file, and figures as JSON beside one. Nothing is pickled."""

import dataclasses
import math
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxtilt.report.figures import Bars, Curve, Curves, Figure, HeatMap, Histogram, ImageGrid

_TYPES = {
    kind.__name__: kind for kind in (Bars, Curve, Curves, Figure, HeatMap, Histogram, ImageGrid)
}


def write(path: Path, arrays: Mapping[str, ArrayLike]) -> None:
    """As `np.savez`, which would take the names `file` and `allow_pickle` for its own."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, values in arrays.items():
            array = np.asarray(values)
            if array.dtype.kind == "V":  # NumPy's files do not know bfloat16.
                array = array.astype(np.float32)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)


def read(path: Path, skipped_ending: str | None = None) -> dict[str, np.ndarray]:
    """A file's arrays, except those whose names end in `skipped_ending`."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            names = (n for n in arrays if not (skipped_ending and n.endswith(skipped_ending)))
            return {name: arrays[name] for name in names}
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise ValueError(f"{path} is damaged, or holds more than plain arrays: {error}") from None


def encoded(value: Any, arrays: dict[str, ArrayLike]) -> object:
    """Figures, or a part of one, for JSON. Their arrays are added to `arrays`."""
    if isinstance(value, HeatMap):
        value = value.coarse()
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {type(value).__name__: {k: encoded(v, arrays) for k, v in fields.items()}}
    if isinstance(value, Mapping):
        return {"mapping": {key: encoded(item, arrays) for key, item in value.items()}}
    if hasattr(value, "dtype"):
        array = np.asarray(value)
        if not array.ndim or array.dtype.kind in "OU":
            return encoded(array.tolist(), arrays)
        arrays[name := str(len(arrays))] = array
        return {"array": name}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [encoded(item, arrays) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"number": str(value)}
    return value


def decoded(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """The inverse of `encoded`."""
    if isinstance(value, list):
        return [decoded(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "array":
        return arrays[content]
    if kind == "number":
        return float(content)
    items = {key: decoded(item, arrays) for key, item in content.items()}
    return items if kind == "mapping" else _TYPES[kind](**items)
