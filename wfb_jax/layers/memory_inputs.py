"""Converts the arguments of a `WaveMemory` call into the arrays that `core.memory` takes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from wfb_jax.core.arguments import (
    ArrayInput,
    convert_intervals,
    convert_mask,
    get_concrete_values,
)
from wfb_jax.core.arrays import Mask, apply_mask, find_observed_rows
from wfb_jax.errors import WfbError

# The default time scale is refused if the slowest channel decays by more than exp(−5) over the
# median interval, or the fastest by less than exp(−0.002).
_MAX_SLOWEST_DECAY = 5.0
_MIN_FASTEST_DECAY = 0.002


class SequenceInputs(NamedTuple):
    """With a memory per input, each array has an axis for the input before its time axis."""

    z: Array  # [..., time, D]; any value where `is_observed` is false
    dt: Array  # [..., time]; zero at padding
    is_observed: Array  # [..., time]
    output_mask: Mask  # [..., time]; false at padding


def convert_sequence(
    x: Array, dt: ArrayInput, mask: ArrayInput, per_channel: bool, has_time_axis: bool = True
) -> SequenceInputs:
    """Separates padding, over which no time passes, from missing values, over which it does.

    A `mask` shaped like `dt` marks padding. One shaped like `x` marks missing values, as NaN does.
    """
    if has_time_axis and x.ndim < 2:
        raise WfbError(f"`x` must have shape [..., time, inputs], got {x.shape}.")
    dt = convert_intervals(dt, x.shape[:-1], *([x.shape] if per_channel else []))
    mask = convert_mask(mask, x.shape[:-1], x.shape)
    if mask is not None and mask.ndim > dt.ndim:
        x, mask = apply_mask(x, mask, jnp.nan), None
    if not has_time_axis:
        time_axis = x.ndim - 1
        x, dt, mask = jax.tree.map(lambda array: jnp.expand_dims(array, time_axis), (x, dt, mask))
    if per_channel:
        shape = x.shape

        def split_inputs(array: Array) -> Array:
            array = jnp.expand_dims(array, range(array.ndim, len(shape)))
            return jnp.broadcast_to(array, shape).swapaxes(-1, -2)

        x, dt, mask = jax.tree.map(split_inputs, (x, dt, mask))
        x = x[..., None]
    is_observed = find_observed_rows(x) if mask is None else find_observed_rows(x) & mask
    return SequenceInputs(x, apply_mask(dt, mask), is_observed, mask)


def drop_unused_intervals(inputs: SequenceInputs, has_history: Bool[Array, "*batch"]) -> Array:
    """Returns `inputs.dt` with zeros while the memory is empty, and for NaN at missing rows."""
    dt, is_observed = inputs.dt, inputs.is_observed
    index = jax.lax.broadcasted_iota(jnp.int32, dt.shape, dt.ndim - 1)
    max_index = jnp.iinfo(jnp.int32).max
    first_observed = apply_mask(index, is_observed, max_index).min(axis=-1, initial=max_index)
    is_used = has_history[..., None] | (index > first_observed[..., None])
    return apply_mask(dt, is_used & (is_observed | ~jnp.isnan(dt)))


def validate_intervals(name: str, intervals: Array) -> Array:
    """Raises for a negative or non-finite interval. If it is traced, it becomes NaN instead."""
    values = get_concrete_values(intervals)
    if values is not None and (is_invalid := ~(np.isfinite(values) & (values >= 0))).any():
        raise WfbError(
            f"`{name}` must be finite and not negative, got {float(values[is_invalid][0]):g}. Pass "
            "the elapsed times of rows in chronological order, without standardising them."
        )
    return jnp.where(intervals < 0, jnp.nan, intervals)


def check_default_time_scale(dt: Array, decay_range: tuple[float, float]) -> None:
    """Raises if the median interval is far outside what the initial decay rates resolve."""
    values = get_concrete_values(dt)
    if values is None or not (values > 0).any():
        return
    median = float(np.median(values[values > 0]))
    if median * min(decay_range) > _MAX_SLOWEST_DECAY:
        consequence = "forgets every observation before the next one"
    elif median * max(decay_range) < _MIN_FASTEST_DECAY:
        consequence = "hardly depends on time"
    else:
        return
    raise WfbError(
        f"The median `dt` is {median:g}, so with the default `time_scale` of 1 the memory "
        f"{consequence}. Set time_scale={median:g}, a typical interval in the unit of `dt`."
    )
