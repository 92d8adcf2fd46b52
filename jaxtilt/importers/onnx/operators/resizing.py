"""Resizing, as one interpolation matrix for each axis."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxtilt.importers.onnx.operators.protocol import Context, Integers, Layout, Operand, Operator

_ROUNDING: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class _Method(NamedTuple):
    """The attributes of ``Resize`` that say how to interpolate."""

    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    antialias: int = 0
    exclude_outside: int = 0
    extrapolation_value: float = 0.0

    def places(self, old: int, new: int, scale: float) -> np.ndarray:
        """Where each new pixel lies among the old ones."""
        index = np.arange(new)
        centred = (index + 0.5) / scale - 0.5
        known = {
            "half_pixel": centred,
            "half_pixel_symmetric": centred + (old - new / scale) / 2,
            "pytorch_half_pixel": centred if new > 1 else np.zeros(1),
            "align_corners": index * (old - 1) / max(new - 1, 1),
            "asymmetric": index / scale,
            "tf_half_pixel_for_nn": centred + 0.5,
        }
        if self.coordinate_transformation_mode not in known:
            raise ValueError(f"{self.coordinate_transformation_mode} is not supported")
        return known[self.coordinate_transformation_mode]

    def matrix(self, old: int, new: int, scale: float) -> np.ndarray:
        """The share of each old pixel in each new one, ``(old, new)``."""
        places = self.places(old, new, scale)
        if self.mode == "nearest":
            nearest = np.clip(_ROUNDING[self.nearest_mode](places), 0, old - 1)
            return np.arange(old)[:, None] == nearest
        stretch = max(1 / scale, 1) if self.antialias else 1
        rim = 0 if self.exclude_outside else int(2 * stretch) + 2
        taps = np.arange(-rim, old + rim)
        shares = self.filter(abs(taps[:, None] - places) / stretch)
        matrix = np.zeros((old, new))
        np.add.at(matrix, np.clip(taps, 0, old - 1), shares / shares.sum(0))
        return matrix

    def filter(self, distance: np.ndarray) -> np.ndarray:
        """The triangle, or Keys's cubic."""
        if self.mode != "cubic":
            return np.maximum(1 - distance, 0)
        a = self.cubic_coeff_a
        near = np.polyval([a + 2, -(a + 3), 0, 1], distance)
        far = a * np.polyval([1, -5, 8, -4], distance)
        return np.select([distance <= 1, distance < 2], [near, far])


def _resize(
    on: Context,
    x: Operand,
    roi: np.ndarray | None = None,
    scales: np.ndarray | None = None,
    sizes: np.ndarray | None = None,
    axes: Integers | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    **options: str | float,
) -> Operand:
    if on.opset < 11:
        scales = roi if scales is None else scales
        options |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    method = _Method._make((_Method()._asdict() | options).values())
    resized = on.axes(range(x.ndim) if axes is None else axes)
    before = np.array([x.shape[axis] for axis in resized])
    if sizes is None or not sizes.size:
        factors = np.asarray(scales, np.float32)
        after = np.floor(before.astype(np.float32) * factors)
    elif keep_aspect_ratio_policy == "stretch":
        factors, after = sizes / before, sizes
    else:
        choose = np.min if keep_aspect_ratio_policy == "not_larger" else np.max
        factors = np.full(len(before), choose(sizes / before))
        after = np.floor(before * factors + 0.5)
    for axis, old, new, scale in zip(resized, before, after, factors, strict=True):
        if scale != 1:
            matrix = method.matrix(old, int(new), float(scale)).astype(x.dtype)
            x = jnp.moveaxis(jnp.tensordot(x, matrix, (axis, 0), precision="highest"), -1, axis)
    return x


OPERATORS = {
    "Resize": Operator(_resize, Layout.AXISWISE, static=(1, 2, 3)),
    "Upsample": Operator(_resize, Layout.AXISWISE, static=(1,)),
}
