"""CPU kernels for the two stages of the paper's wave block."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from wfb_jax.core import embedding, response
from wfb_jax.core.arrays import broadcast_channels, multiply_matrices
from wfb_jax.core.embedding import LAYER_NORM_EPSILON, EmbeddingParams
from wfb_jax.core.response import Field, WaveParams, compute_phase
from wfb_jax.kernels import dispatch_by_platform, store_arrays
from wfb_jax.kernels.derivatives import define_backward
from wfb_jax.kernels.elementary import approximate_cos_sin, approximate_tanh
from wfb_jax.kernels.linear import (
    apply_affine,
    flatten_rows,
    sum_outer_products,
    sum_row_products,
    sum_rows,
)


@dispatch_by_platform(reference=embedding.embed_inputs)
def embed_inputs(
    p: EmbeddingParams, x: Float[Array, "*rows inputs"]
) -> Float[Array, "*rows channels"]:
    """Returns tanh(LayerNorm(Linear(x))).

    Centered weights give a centered output. With few inputs its variance is a small quadratic form
    in x, so no statistic is reduced over the channel axis.
    """
    ones = jnp.ones((*x.shape[:-1], 1), x.dtype)
    x = jnp.concatenate([x, ones], axis=-1)  # the bias becomes one more column of weights
    weight = jnp.column_stack([p.weight, p.bias])
    weight = weight - weight.mean(axis=0, keepdims=True)
    channel_count, input_count = weight.shape
    if 2 * input_count > channel_count:
        centered = apply_affine(x, weight, None)
        variance = jnp.mean(centered**2, axis=-1, keepdims=True)
        scale, shift = broadcast_channels(p.scale, x), broadcast_channels(p.shift, x)
        normalized = centered * jax.lax.rsqrt(variance + LAYER_NORM_EPSILON)
        return approximate_tanh(normalized * scale + shift)

    # Dividing the input by the standard deviation is equivalent to dividing the output.
    columns = store_arrays(flatten_rows(x).T)  # [inputs, rows], so that loops run along the rows
    covariance = multiply_matrices(weight.T, weight) / channel_count
    variance = sum_rows(multiply_matrices(covariance, columns) * columns)
    columns = columns * jax.lax.rsqrt(jnp.maximum(variance, 0) + LAYER_NORM_EPSILON)[None]
    x = jnp.concatenate([columns, flatten_rows(ones).T]).T.reshape(*x.shape[:-1], input_count + 1)
    weight = jnp.column_stack([weight * p.scale[:, None], p.shift])
    return approximate_tanh(apply_affine(x, weight, None))


def _compute_response_and_residuals(p: WaveParams, z: Array, dt: Array) -> tuple[Array, tuple]:
    cos_phase = store_arrays(approximate_cos_sin(compute_phase(p, z, dt))[0])
    return broadcast_channels(p.amp_x * p.amp_t, z) * cos_phase, (p, z, dt, cos_phase)


def _compute_response_cotangents(residuals: tuple, upstream: Array) -> tuple:
    """Evaluates the paper's (15) to (19), ∂f/∂z = −A·k·sin φ and ∂f/∂Δt = A·ω·sin φ."""
    p, z, dt, cos_phase = residuals
    amplitude = p.amp_x * p.amp_t
    delta_sin = store_arrays(upstream * approximate_cos_sin(compute_phase(p, z, dt))[1])
    delta_cos_sum = sum_row_products(upstream, cos_phase)
    dt_and_one = jnp.stack([dt, jnp.ones_like(dt)], axis=-1)
    dt_delta_sin_sum, delta_sin_sum = sum_outer_products(dt_and_one, delta_sin)
    amplitude_k = broadcast_channels(amplitude, p.k) * p.k
    if p.k.ndim == 1:
        z_delta_sin_sum = sum_row_products(z, delta_sin)
        z_cotangent = -broadcast_channels(amplitude_k, z) * delta_sin
    else:
        z_delta_sin_sum = sum_outer_products(z, delta_sin)
        z_cotangent = -multiply_matrices(delta_sin, amplitude_k.T)
    gradients = WaveParams(
        amp_x=p.amp_t * delta_cos_sum,
        amp_t=p.amp_x * delta_cos_sum,
        k=-broadcast_channels(amplitude, p.k) * z_delta_sin_sum,
        omega=amplitude * dt_delta_sin_sum,
        theta_x=amplitude * delta_sin_sum,
        theta_t=amplitude * delta_sin_sum,
    )
    return gradients, z_cotangent, multiply_matrices(delta_sin, amplitude * p.omega)


_compute_response = define_backward(_compute_response_and_residuals, _compute_response_cotangents)


@dispatch_by_platform(reference=response.compute_response)
def compute_response(
    p: WaveParams, z: Float[Array, "*rows inputs"], dt: Float[Array, "*rows"]
) -> Field:
    """Returns f = A_x·A_t·cos φ, with a closed-form backward pass."""
    return _compute_response(p, z, dt)
