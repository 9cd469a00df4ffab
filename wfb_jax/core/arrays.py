"""Array operations that the equations share: broadcasting, masking and precision."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

Mask = Bool[Array, "..."] | None


def broadcast_channels(values: Float[Array, " channels"], like: Array) -> Array:
    """Adds leading axes of size 1 to `values`, up to the rank of `like`."""
    return jax.lax.broadcast_to_rank(values, like.ndim)


def apply_mask(x: Array, mask: Mask, fill_value: float = 0) -> Array:
    """Replaces `x` with `fill_value` where `mask`, shaped like its leading axes, is false."""
    if mask is None:
        return x
    return jnp.where(jnp.expand_dims(mask, range(mask.ndim, x.ndim)), x, fill_value)


def find_observed_rows(x: Float[Array, "*rows inputs"]) -> Bool[Array, "*rows"]:
    """Returns whether each row is free of NaN, which marks a missing value."""
    return ~jnp.isnan(x).any(axis=-1)


def multiply_matrices(x: Array, matrix: Array) -> Array:
    """Returns `x @ matrix` without the rounding to TF32 or bfloat16 that accelerators default to.

    An error in a phase is absolute, so it does not shrink with the output as a relative one does.
    """
    return jnp.matmul(x, matrix, precision=jax.lax.Precision.HIGHEST)


def get_compute_dtype(*arrays: Any) -> np.dtype:
    """Returns the common dtype of the leaves of `arrays`, promoted to at least float32."""
    return jnp.result_type(jnp.float32, *jax.tree.leaves(arrays))


def is_x64_enabled() -> bool:
    return jax.dtypes.canonicalize_dtype(np.float64) == np.float64


def cast_arrays(arrays: Any, dtype: Any) -> Any:
    """Casts each leaf of the pytree `arrays` to `dtype`."""
    return jax.tree.map(lambda array: jnp.asarray(array, dtype), arrays)
