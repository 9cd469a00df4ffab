"""The input stage of the paper's wave block: z = tanh(LayerNorm(Linear(x)))."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from wfb_jax.core.arrays import broadcast_channels, multiply_matrices

LAYER_NORM_EPSILON = 1e-5  # PyTorch's default; Flax uses 1e-6


class EmbeddingParams(NamedTuple):
    """The parameters of the linear layer and the LayerNorm, from D inputs to N channels."""

    weight: Array  # [N, D]
    bias: Array  # [N]
    scale: Array  # [N]
    shift: Array  # [N]


def embed_inputs(
    p: EmbeddingParams, x: Float[Array, "*rows inputs"]
) -> Float[Array, "*rows channels"]:
    """Returns z = tanh(LayerNorm(x·weightᵀ + bias)·scale + shift)."""
    projected = multiply_matrices(x, p.weight.T) + broadcast_channels(p.bias, x)
    centered = projected - projected.mean(axis=-1, keepdims=True)
    variance = jnp.mean(centered**2, axis=-1, keepdims=True)
    normalized = centered * jax.lax.rsqrt(variance + LAYER_NORM_EPSILON)
    return jnp.tanh(normalized * broadcast_channels(p.scale, x) + broadcast_channels(p.shift, x))
