"""Conversion and validation of the arrays that users pass to the layers."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from wfb_jax.core.arrays import Mask, is_x64_enabled
from wfb_jax.errors import WfbError

# A JAX or NumPy array, a number or a nested list. The functions below validate it.
ArrayInput = Any


def get_concrete_values(values: ArrayInput) -> np.ndarray | None:
    """Returns `values` as a NumPy array, or None if they are traced or partly on other hosts."""
    for leaf in jax.tree.leaves(values):
        if isinstance(leaf, jax.core.Tracer) or not getattr(leaf, "is_fully_addressable", True):
            return None
    return np.asarray(values)


def convert_to_float(name: str, values: ArrayInput) -> Array:
    """Converts the argument `name` to a floating-point JAX array."""
    if not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(values)):
        return _convert_host_values(name, values)
    array = jnp.asarray(values)
    if jnp.issubdtype(array.dtype, jnp.floating):
        return array
    if jnp.iscomplexobj(array):
        raise WfbError(f"`{name}` must hold real numbers, got dtype {array.dtype}.")
    if array.dtype.itemsize == 4 and not array.weak_type and not is_x64_enabled():
        raise WfbError(
            f"`{name}` has dtype {array.dtype}. JAX truncates 64-bit integers to 32 bits without a "
            f"warning, so convert it before JAX receives it: np.asarray({name}, np.float32)."
        )
    return array.astype(jnp.float32)


def _convert_host_values(name: str, values: ArrayInput) -> Array:
    array = np.asarray(values)
    if array.dtype.kind in "mM":
        raise WfbError(
            f"`{name}` has dtype {array.dtype}. Pass numbers in a unit of your choice, for "
            "example `intervals / np.timedelta64(1, 's')`."
        )
    if array.dtype.kind in "biu":  # converted on the host, where 64-bit integers are intact
        return jnp.asarray(array.astype(np.float32))
    if not jnp.issubdtype(array.dtype, jnp.floating):
        description = "None" if values is None else f"dtype {array.dtype}"
        raise WfbError(f"`{name}` must be a real number or an array of them, got {description}.")
    return jnp.asarray(values if isinstance(values, float) else array)


def convert_inputs(name: str, values: ArrayInput, input_count: int | None = None) -> Array:
    """Converts the argument `name` to a floating-point array of shape [..., input_count]."""
    array = convert_to_float(name, values)
    if array.ndim == 0 or input_count not in (None, array.shape[-1]):
        raise WfbError(
            f"`{name}` must have shape [..., {input_count or 'inputs'}], got {array.shape}."
        )
    return array


def convert_intervals(dt: ArrayInput, *shapes: tuple, name: str = "dt") -> Array:
    """Converts `dt` to an array with one of `shapes`. A scalar is broadcast to the first."""
    intervals = convert_to_float(name, dt)
    if intervals.ndim == 0:
        return jnp.broadcast_to(intervals, shapes[0])
    if intervals.shape not in shapes:
        raise WfbError(
            f"`{name}` must be a scalar or have shape {_format_shapes(shapes)}, "
            f"got {intervals.shape}."
        )
    return intervals


def convert_mask(mask: ArrayInput, *shapes: tuple) -> Mask:
    """Converts `mask` to a boolean array with one of `shapes`."""
    if mask is None:
        return None
    remedy = "For sequence lengths, pass `np.arange(time) < lengths[:, None]`."
    array = jnp.asarray(mask)
    if array.shape not in shapes:
        raise WfbError(
            f"`mask` must have shape {_format_shapes(shapes)}, got {array.shape}. {remedy}"
        )
    values = None if array.dtype == bool else get_concrete_values(mask)
    if values is not None and not np.isin(values, (0, 1)).all():
        raise WfbError(f"`mask` must hold booleans, or 0 and 1. {remedy}")
    return array.astype(bool)


def _format_shapes(shapes: tuple) -> str:
    return " or ".join(map(str, shapes))
