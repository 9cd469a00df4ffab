"""The wave memory: in each channel, a weighted mean of the waves of all observations so far.

    m(t) = Σⱼ uⱼ·Aⱼ·exp(i·(k·zⱼ − ω·(t − tⱼ) − θ)) / (ε + Σⱼ uⱼ)       over tⱼ ≤ t
    uⱼ = wⱼ·exp(−γ·(t − tⱼ))

Observation j sets its own amplitude Aⱼ and weight wⱼ > 0. A row that is not observed has weight
zero. Between observations the numerator only rotates and decays, and the denominator only decays,
so these two sums are the whole state. The output is the real parts of all channels, followed by
their imaginary parts.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from wfb_jax.core.arrays import apply_mask, broadcast_channels, multiply_matrices
from wfb_jax.core.recurrence import add_initial_state, solve_recurrence

# The weight of the empty history. It makes an empty or fully decayed memory read 0, not 0/0.
EPSILON = 0.1
# The bound on |log w|: one row can outweigh 400 others, and no sum can overflow.
MAX_LOG_WEIGHT = 3.0

Inputs = Float[Array, "*batch time inputs"]
Intervals = Float[Array, "*batch time"]
RowMask = Bool[Array, "*batch time"]
Outputs = Float[Array, "*batch time outputs"]


class MemoryParams(NamedTuple):
    """The parameters of N complex channels on D inputs; a pytree."""

    k: Array  # [D, N]
    omega: Array  # [N]
    theta_x: Array  # [N]
    theta_t: Array  # [N]
    log_decay: Array  # [N]; γ = exp(log_decay)
    amp_t: Array  # [N]; Aⱼ = amp_t·(amp_x + zⱼ·amp_slope)
    amp_x: Array  # [N]
    amp_slope: Array  # [D, N]
    trust: Array  # [N]; log wⱼ = trust + zⱼ·trust_slope, bounded by tanh
    trust_slope: Array  # [D, N]


class MemoryState(NamedTuple):
    """The real and imaginary part of the numerator, and the sum of the weights; each [..., N]."""

    real: Array
    imag: Array
    weight: Array


def encode_observation(
    p: MemoryParams, z: Float[Array, "*rows inputs"], is_observed: Bool[Array, "*rows"]
) -> MemoryState:
    """Returns w·A·exp(i·(k·z − θ)) and w, which an observation adds to the two sums."""
    z = apply_mask(z, is_observed)

    def project_inputs(slope: Array, offset: Array) -> Array:
        return multiply_matrices(z, slope) + broadcast_channels(offset, z)

    phase = project_inputs(p.k, -p.theta_x - p.theta_t)
    amplitude = broadcast_channels(p.amp_t, z) * project_inputs(p.amp_slope, p.amp_x)
    log_weight = MAX_LOG_WEIGHT * jnp.tanh(project_inputs(p.trust_slope, p.trust) / MAX_LOG_WEIGHT)
    weight = apply_mask(jnp.exp(log_weight), is_observed)
    magnitude = weight * amplitude
    return MemoryState(magnitude * jnp.cos(phase), magnitude * jnp.sin(phase), weight)


def compute_transition(p: MemoryParams, dt: Float[Array, "*rows"]) -> MemoryState:
    """Returns exp(−(γ + iω)·Δt) and exp(−γ·Δt), by which an interval multiplies the two sums."""
    dt = dt[..., None]
    decay = jnp.exp(-broadcast_channels(jnp.exp(p.log_decay), dt) * dt)
    angle = -broadcast_channels(p.omega, dt) * dt
    return MemoryState(decay * jnp.cos(angle), decay * jnp.sin(angle), decay)


def multiply_states(a: MemoryState, b: MemoryState) -> MemoryState:
    """Returns the complex product of the numerators, and the real product of the weights."""
    return MemoryState(
        real=a.real * b.real - a.imag * b.imag,
        imag=a.real * b.imag + a.imag * b.real,
        weight=a.weight * b.weight,
    )


def compute_output(state: MemoryState) -> Float[Array, "*rows outputs"]:
    """Returns m: the real parts, then the imaginary parts."""
    normalizer = 1 / (EPSILON + state.weight)
    return jnp.concatenate([state.real * normalizer, state.imag * normalizer], axis=-1)


def process_sequence(
    p: MemoryParams, state: MemoryState, z: Inputs, dt: Intervals, is_observed: RowMask
) -> tuple[MemoryState, Outputs]:
    """Returns the final state, and m at every row from that row and the earlier ones."""
    z, dt, is_observed = [jnp.moveaxis(x, dt.ndim - 1, 0) for x in (z, dt, is_observed)]
    factors, terms = compute_transition(p, dt), encode_observation(p, z, is_observed)
    terms = add_initial_state(multiply_states, state, factors, terms)
    states = solve_recurrence(multiply_states, factors, terms)
    final_state = state if dt.shape[0] == 0 else jax.tree.map(lambda sums: sums[-1], states)
    return final_state, jnp.moveaxis(compute_output(states), 0, -2)


def compute_last_output(
    p: MemoryParams, z: Inputs, dt: Intervals, is_observed: RowMask
) -> Float[Array, "*batch outputs"]:
    """Returns m at the last row, directly from the two sums and without a recurrence."""
    factors = compute_transition(p, compute_ages(dt))
    terms = multiply_states(factors, encode_observation(p, z, is_observed))
    return compute_output(jax.tree.map(lambda term: term.sum(axis=-2), terms))


def compute_ages(dt: Intervals) -> Intervals:
    """Returns t − tⱼ for each row j, where t is the time of the last row."""
    next_intervals = jnp.concatenate([dt[..., 1:], jnp.zeros_like(dt[..., :1])], axis=-1)
    return jax.lax.cumsum(next_intervals, axis=dt.ndim - 1, reverse=True)


def query_state(
    p: MemoryParams, state: MemoryState, elapsed_times: Float[Array, "*batch queries"]
) -> Float[Array, "*batch queries outputs"]:
    """Returns m at each of `elapsed_times` after the state's last row."""
    state = jax.tree.map(lambda sums: sums[..., None, :], state)
    return compute_output(multiply_states(compute_transition(p, elapsed_times), state))
