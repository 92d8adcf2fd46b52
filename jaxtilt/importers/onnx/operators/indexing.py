"""Operators that read or write at indices."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxtilt.importers.onnx.operators.protocol import Context, Operand, Operator


def _gather(on: Context, x: Operand, indices: Operand, axis: int = 0) -> Operand:
    """One known index is a slice, whose gradient is much cheaper."""
    if isinstance(indices, np.ndarray) and not indices.ndim:
        return x[(slice(None),) * (axis % x.ndim) + (indices.item(),)]
    return on.xp.take(x, indices, axis)


def _gather_elements(on: Context, x: Operand, indices: Operand, axis: int = 0) -> Operand:
    index = list(np.indices(indices.shape, sparse=True))
    return on.xp.asarray(x)[(*index[: axis % x.ndim], indices, *index[axis % x.ndim + 1 :])]


def _gather_nd(on: Context, x: Operand, indices: Operand, batch_dims: int = 0) -> Operand:
    batch = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return on.xp.asarray(x)[(*batch, *on.xp.moveaxis(indices, -1, 0))]


def _scatter_nd(
    on: Context, x: Operand, indices: Operand, updates: Operand, reduction: str = "none"
) -> Operand:
    index = tuple(on.xp.moveaxis(indices, -1, 0))
    if on.xp is np and reduction == "none":
        x = np.array(x)
        x[index] = updates
        return x
    method = {"none": "set", "add": "add", "mul": "multiply", "max": "max", "min": "min"}[reduction]
    return getattr(jnp.asarray(x).at[index], method)(updates)


def _top_k(
    on: Context, x: Operand, k: np.ndarray | int, axis: int = -1, largest: int = 1, sorted: int = 1
) -> Sequence[Operand]:
    ranking = jnp.argsort(x, axis, descending=bool(largest))
    indices = jax.lax.slice_in_dim(ranking, 0, np.asarray(k).item(), axis=axis)
    return jnp.take_along_axis(x, indices, axis), indices


OPERATORS = {
    "Gather": Operator(_gather),
    "GatherElements": Operator(_gather_elements),
    "GatherND": Operator(_gather_nd),
    "NonZero": Operator(lambda on, x: np.array(np.nonzero(x), np.int64), static=(0,)),
    "ScatterND": Operator(_scatter_nd),
    "TopK": Operator(_top_k, static=(1,)),
}
