"""Names for the arrays that recur in signatures. ``*image`` is usually rows, columns, channels.

The shapes are documentation: nothing checks them at run time.
"""

from typing import Any, TypeAlias

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, PRNGKeyArray, Shaped

Key: TypeAlias = PRNGKeyArray
# Weights or state in any nesting of dicts, tuples and dataclasses.
PyTree: TypeAlias = Any
# An array of JAX inside a trace, and of NumPy or JAX outside. A union would make every caller cast.
AnyArray: TypeAlias = Any

# One example, as an attack sees it.
Image: TypeAlias = Float[jax.Array, "*image"]
Logits: TypeAlias = Float[jax.Array, " classes"]
Scalar: TypeAlias = Float[jax.Array, ""]
Count: TypeAlias = Int[jax.Array, ""]
Flag: TypeAlias = Bool[jax.Array, ""]

# A batch inside the library.
Images: TypeAlias = Float[jax.Array, " batch *image"]
BatchLogits: TypeAlias = Float[jax.Array, "batch classes"]

# A batch as users give it: in JAX or NumPy, and the images as uint8 or as floats in [0, 1].
ImagesLike: TypeAlias = Shaped[jax.Array | np.ndarray, " batch *image"]
LabelsLike: TypeAlias = Shaped[jax.Array | np.ndarray, " batch"]
