"""Initial parameter values, shared by the linen and NNX modules."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, PRNGKeyArray, ScalarLike

from wfb_jax.core.memory import MemoryParams
from wfb_jax.core.response import WaveParams

WaveInitializer = Callable[[PRNGKeyArray, tuple[int, ...]], WaveParams]


def draw_uniform(
    key: PRNGKeyArray, shape: tuple[int, ...], bound: ScalarLike, dtype: DTypeLike = jnp.float32
) -> Array:
    """Draws values in ±`bound`. Every `dtype` receives the same values, up to rounding."""
    return (jax.random.uniform(key, shape, jnp.float32, -1, 1) * bound).astype(dtype)


def paper_init(key: PRNGKeyArray, k_shape: tuple[int, ...]) -> WaveParams:
    """Returns the paper's initial values, which are the same in every channel."""
    ones = jnp.ones(k_shape[-1], jnp.float32)
    return WaveParams(
        amp_x=-0.1 * ones,
        amp_t=-0.1 * ones,
        k=jnp.full(k_shape, -1.2 / _compute_fan_in_scale(k_shape), jnp.float32),
        omega=-1.2 * ones,
        theta_x=0 * ones,
        theta_t=0 * ones,
    )


def spread_init(key: PRNGKeyArray, k_shape: tuple[int, ...]) -> WaveParams:
    """Returns initial values that differ by channel, with A ≈ 0.5."""
    k_key, omega_key, theta_key = jax.random.split(key, 3)
    ones = jnp.ones(k_shape[-1], jnp.float32)
    return WaveParams(
        amp_x=0.7 * ones,
        amp_t=0.7 * ones,
        k=jax.random.normal(k_key, k_shape, jnp.float32) / _compute_fan_in_scale(k_shape),
        omega=0.3 * jax.random.normal(omega_key, ones.shape, jnp.float32),
        theta_x=draw_uniform(theta_key, ones.shape, jnp.pi),
        theta_t=0 * ones,
    )


def _compute_fan_in_scale(k_shape: tuple[int, ...]) -> float:
    """Returns √D. Dividing by it gives a vector wavenumber the norm of a scalar one."""
    return math.prod(k_shape[:-1]) ** 0.5


def init_memory_params(
    key: PRNGKeyArray,
    input_count: int,
    channel_count: int,
    decay_range: tuple[float, float],
    max_omega: float,
) -> MemoryParams:
    """Returns parameters with γ log-spaced over `decay_range` and ω uniform up to `max_omega`."""
    k_key, amp_key, trust_key, omega_key, theta_key = jax.random.split(key, 5)
    shape, bound = (input_count, channel_count), input_count**-0.5
    ones = jnp.ones(channel_count, jnp.float32)
    min_log_decay, max_log_decay = map(math.log, decay_range)
    return MemoryParams(
        k=draw_uniform(k_key, shape, bound),
        omega=jax.random.uniform(omega_key, ones.shape, jnp.float32, 0, max_omega),
        theta_x=draw_uniform(theta_key, ones.shape, jnp.pi),
        theta_t=0 * ones,
        log_decay=jnp.linspace(min_log_decay, max_log_decay, channel_count, dtype=jnp.float32),
        amp_t=1 * ones,
        amp_x=1 * ones,
        amp_slope=draw_uniform(amp_key, shape, bound),
        trust=0 * ones,
        trust_slope=draw_uniform(trust_key, shape, bound),
    )
