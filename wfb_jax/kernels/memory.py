"""CPU kernels for the wave memory of `core.memory`, with closed-form backward passes.

XLA gives each loop one output. The functions here therefore store every value that is expensive
and has several uses, and leave the rest to be fused.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from wfb_jax.core import memory
from wfb_jax.core.arrays import apply_mask, broadcast_channels, multiply_matrices
from wfb_jax.core.memory import (
    EPSILON,
    MAX_LOG_WEIGHT,
    Inputs,
    Intervals,
    MemoryParams,
    MemoryState,
    Outputs,
    RowMask,
    multiply_states,
)
from wfb_jax.kernels import dispatch_by_platform, store_arrays
from wfb_jax.kernels.derivatives import define_backward
from wfb_jax.kernels.elementary import approximate_cos_sin, approximate_tanh
from wfb_jax.kernels.linear import apply_affine, apply_affine_to_columns, sum_outer_products
from wfb_jax.kernels.recurrence import solve_in_loop

# The values per array of a block. The arrays of its backward pass then stay in the cache.
_BLOCK_VALUES = 2**17
# With fewer blocks, computing each block twice costs more than the cache saves.
_MIN_BLOCK_COUNT = 4


def _build_projections(p: MemoryParams) -> list[tuple[Array, Array]]:
    """Returns the weight [N, D] and the bias of the phase, the amplitude and the scaled trust."""
    return [
        (p.k.T, -p.theta_x - p.theta_t),
        (p.amp_t[:, None] * p.amp_slope.T, p.amp_t * p.amp_x),
        (p.trust_slope.T / MAX_LOG_WEIGHT, p.trust / MAX_LOG_WEIGHT),
    ]


def _convert_to_log_mask(is_observed: Array, like: Array) -> Array:
    return store_arrays(jnp.where(is_observed, 0, -jnp.inf).astype(like.dtype))


def _compute_terms_and_residuals(
    phase: Array, amplitude: Array, trust: Array, log_scale: Array
) -> tuple[MemoryState, tuple]:
    bounded_trust = approximate_tanh(trust)
    weight = store_arrays(jnp.exp(MAX_LOG_WEIGHT * bounded_trust + log_scale))
    cos, sin = store_arrays(approximate_cos_sin(phase))
    terms = MemoryState(weight * amplitude * cos, weight * amplitude * sin, weight)
    return terms, (cos, sin, amplitude, bounded_trust, weight)


def _compute_term_cotangents(residuals: tuple, upstream: MemoryState) -> tuple:
    cos, sin, amplitude, bounded_trust, weight = residuals
    to_phase = weight * amplitude * (upstream.imag * cos - upstream.real * sin)
    to_amplitude = store_arrays(weight * (upstream.real * cos + upstream.imag * sin))
    to_log_weight = amplitude * to_amplitude + weight * upstream.weight
    to_trust = MAX_LOG_WEIGHT * (1 - bounded_trust**2) * to_log_weight
    return to_phase, to_amplitude, to_trust, to_log_weight


_compute_terms = define_backward(_compute_terms_and_residuals, _compute_term_cotangents)


def _compute_outputs_and_residuals(
    rates: Array, state: MemoryState, terms: MemoryState, dt: Array
) -> tuple[tuple, tuple]:
    """`rates` holds −γ and −ω. Time is the first axis of `terms` and `dt`."""
    log_decay, angle = (broadcast_channels(rate, dt[..., None]) * dt[..., None] for rate in rates)
    decay = store_arrays(jnp.exp(log_decay))
    cos, sin = approximate_cos_sin(angle)
    factors = MemoryState(store_arrays(decay * cos), store_arrays(decay * sin), decay)
    carried = multiply_states(_slice_rows(factors, 0), state)
    terms = jax.tree.map(lambda x, first: _add_to_row(x, first, 0), terms, carried)
    states = solve_in_loop(multiply_states, factors, terms)
    normalizer = store_arrays(1 / (EPSILON + states.weight))
    parts = store_arrays((states.real * normalizer, states.imag * normalizer))
    result = _slice_rows(states, -1), parts
    return result, (rates, state, dt, factors, states, normalizer)


def _compute_output_cotangents(residuals: tuple, upstream: tuple) -> tuple:
    rates, state, dt, factors, states, normalizer = residuals
    to_final_state, (to_real, to_imag) = upstream
    to_real, to_imag = store_arrays((to_real * normalizer, to_imag * normalizer))
    to_weight = -(to_real * states.real + to_imag * states.imag) * normalizer
    to_states = MemoryState(to_real, to_imag, to_weight)
    to_states = jax.tree.map(
        lambda x, last: _add_to_row(x, last, len(x) - 1), to_states, to_final_state
    )
    to_terms = solve_in_loop(multiply_states, factors, to_states, transpose=True)

    def compute_rate_cotangents(rows: slice, previous: MemoryState) -> tuple:
        carried = multiply_states(_slice_rows(factors, rows), previous)
        adjoint = _slice_rows(to_terms, rows)
        to_log_decay = sum(map(jnp.multiply, adjoint, carried))
        to_angle = adjoint.imag * carried.real - adjoint.real * carried.imag
        pair = store_arrays((to_log_decay, to_angle))
        to_rates = jnp.concatenate([sum_outer_products(dt[rows, ..., None], x) for x in pair])
        return to_rates, sum(map(multiply_matrices, pair, rates))

    first = compute_rate_cotangents(slice(0, 1), _slice_rows(state, None))
    later = compute_rate_cotangents(slice(1, None), _slice_rows(states, slice(0, -1)))
    conjugate = _slice_rows(factors, 0)._replace(imag=-factors.imag[0])
    to_state = multiply_states(conjugate, _slice_rows(to_terms, 0))
    return first[0] + later[0], to_state, to_terms, jnp.concatenate([first[1], later[1]])


_compute_outputs = define_backward(_compute_outputs_and_residuals, _compute_output_cotangents)


def _slice_rows(state: MemoryState, rows: Any) -> MemoryState:
    return jax.tree.map(lambda x: x[rows], state)


def _add_to_row(x: Array, row: Array, index: int) -> Array:
    x = store_arrays(x)
    return jax.lax.dynamic_update_index_in_dim(x, x[index] + row, index, 0)


@dispatch_by_platform(reference=memory.compute_last_output)
def compute_last_output(
    p: MemoryParams, z: Inputs, dt: Intervals, is_observed: RowMask
) -> Float[Array, "*batch outputs"]:
    """Returns the output at the last row."""
    *batch_shape, length = dt.shape
    # Channels become the first axis. Loops run along the batch or the time, whichever is longer.
    time_axis = 0 if math.prod(batch_shape) > length else 1

    def arrange_rows(x: Array) -> Array:
        return store_arrays(jnp.moveaxis(x.reshape(-1, length), 1, time_axis))

    columns = jax.vmap(arrange_rows, in_axes=-1)(apply_mask(z, is_observed))
    ages = arrange_rows(memory.compute_ages(dt))[None]
    log_mask = _convert_to_log_mask(arrange_rows(is_observed), z)[None]
    (k, phase_bias), *other_projections = _build_projections(p)
    phase_weight = jnp.column_stack([k, -p.omega])
    terms = _compute_terms(
        apply_affine_to_columns(jnp.concatenate([columns, ages]), phase_weight, phase_bias),
        *(apply_affine_to_columns(columns, *projection) for projection in other_projections),
        apply_affine_to_columns(ages, -jnp.exp(p.log_decay)[:, None], 0 * phase_bias) + log_mask,
    )
    sums = store_arrays(jax.tree.map(lambda term: term.sum(axis=1 + time_axis), terms))
    return memory.compute_output(jax.tree.map(lambda x: x.T.reshape(*batch_shape, -1), sums))


@dispatch_by_platform(reference=memory.process_sequence)
def process_sequence(
    p: MemoryParams, state: MemoryState, z: Inputs, dt: Intervals, is_observed: RowMask
) -> tuple[MemoryState, Outputs]:
    """Returns the final state, and the output at every row.

    A large input is processed in blocks, which the backward pass computes again. That is faster
    than storing the residuals, and needs far less memory.
    """

    def process_block(state: MemoryState, block: tuple) -> tuple[MemoryState, Array]:
        z, dt, is_observed = [jnp.moveaxis(x, block[1].ndim - 1, 0) for x in block]
        rates = jnp.stack([-jnp.exp(p.log_decay), -p.omega])
        z = apply_mask(z, is_observed)
        projections = [apply_affine(z, *projection) for projection in _build_projections(p)]
        log_mask = _convert_to_log_mask(is_observed, z)[..., None]
        terms = _compute_terms(*projections, jnp.broadcast_to(log_mask, projections[0].shape))
        state, parts = _compute_outputs(rates, state, terms, dt)
        return state, jnp.moveaxis(jnp.concatenate(parts, axis=-1), 0, -2)

    *batch_shape, length = dt.shape
    batch_size, block_rows = math.prod(batch_shape), max(1, _BLOCK_VALUES // len(p.omega))
    if batch_size * length < _MIN_BLOCK_COUNT * block_rows:
        return process_block(state, (z, dt, is_observed))

    # A block holds several whole sequences or a part of one, so it is contiguous in memory.
    group_count = _choose_part_count(batch_size, max(1, block_rows // length))
    chunk_count = _choose_part_count(length, block_rows)

    def split_sequences(x: Array) -> Array:
        return _split_axis(x.reshape(batch_size, *x.shape[len(batch_shape) :]), group_count, 0)

    def split_rows(x: Array) -> Array:
        chunks = _split_axis(split_sequences(x), chunk_count, 2)
        return chunks.reshape(group_count * chunk_count, -1, *chunks.shape[4:])

    def merge_sequences(x: Array) -> Array:
        return jax.lax.collapse(x, 0, 2)[:batch_size].reshape(*batch_shape, *x.shape[2:])

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def advance_block(state: MemoryState, step: tuple) -> tuple[MemoryState, tuple]:
        is_first_chunk, initial_state, block = step
        state = jax.tree.map(functools.partial(jnp.where, is_first_chunk), initial_state, state)
        block = jax.tree.map(lambda x: _split_axis(x, len(state.weight), 0), block)
        state, y = process_block(state, block)
        return state, (state, jax.lax.collapse(y, 0, 2))

    initial_states = jax.tree.map(lambda x: split_sequences(x).repeat(chunk_count, axis=0), state)
    is_first_chunk = np.arange(group_count * chunk_count) % chunk_count == 0
    steps = is_first_chunk, initial_states, jax.tree.map(split_rows, (z, dt, is_observed))
    states, y = jax.lax.scan(advance_block, _slice_rows(initial_states, 0), steps)[1]
    y = y.reshape(group_count, states.weight.shape[1], -1, y.shape[-1])[:, :, :length]
    final_state = _slice_rows(states, slice(chunk_count - 1, None, chunk_count))
    return jax.tree.map(merge_sequences, (final_state, y))


def _choose_part_count(size: int, max_part_size: int) -> int:
    """Prefers a count that divides `size`, since padding copies the whole array."""
    min_count = math.ceil(size / max_part_size)
    return min(range(min_count, 2 * min_count), key=lambda count: -size % count)


def _split_axis(x: Array, part_count: int, axis: int) -> Array:
    """Splits `axis` in two. The zero padding consists of unobserved rows that take no time."""
    padding = [(0, -size % part_count if i == axis else 0) for i, size in enumerate(x.shape)]
    return jnp.pad(x, padding).reshape(*x.shape[:axis], part_count, -1, *x.shape[axis + 1 :])
