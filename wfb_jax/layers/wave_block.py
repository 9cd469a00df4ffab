"""The paper's wave block as a pure function, shared by the linen and NNX modules."""

import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from wfb_jax.core.arguments import ArrayInput, convert_intervals, convert_mask
from wfb_jax.core.arrays import apply_mask, cast_arrays, find_observed_rows, get_compute_dtype
from wfb_jax.core.embedding import EmbeddingParams
from wfb_jax.core.response import WaveParams
from wfb_jax.core.rules import UpdateRule, attach_update_rule
from wfb_jax.kernels.wave_block import compute_response, embed_inputs


def apply_wave_block(
    embedding: EmbeddingParams,
    wave: WaveParams,
    x: Float[Array, "*rows inputs"],
    dt: ArrayInput,
    mask: ArrayInput,
    *,
    rule: UpdateRule,
    dtype: DTypeLike | None,
) -> Float[Array, "*rows features"]:
    """Returns the response to each row of `x`, which is zero where it is masked or has a NaN."""
    dt, mask = convert_intervals(dt, x.shape[:-1]), convert_mask(mask, x.shape[:-1])
    dtype = jnp.result_type(x, *embedding, *wave) if dtype is None else dtype
    compute_dtype = get_compute_dtype(dtype)
    embedding, wave, x, dt = cast_arrays((embedding, wave, x, dt), compute_dtype)

    is_observed = find_observed_rows(x) if mask is None else find_observed_rows(x) & mask
    z = embed_inputs(embedding, apply_mask(x, is_observed))
    dt = apply_mask(dt, is_observed & ~jnp.isnan(dt))
    wave = attach_update_rule(rule, compute_response, wave, (z, dt), is_observed)
    return apply_mask(compute_response(wave, z, dt), is_observed).astype(dtype)
