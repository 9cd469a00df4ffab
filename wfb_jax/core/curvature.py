"""The curvature correction. Equation numbers are the paper's.

    ∇²f = −k²·f                                                              (21)
    P = (λ/2) · Σ k⁴·f²                                                      (22)

`reduction="sum"` sums over batch, time and channels, as the paper prints it. The default, "mean",
divides by their count, as its authors' code does. Rows where `mask` is false do not count.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, ScalarLike

from wfb_jax.core.arguments import ArrayInput, convert_mask
from wfb_jax.core.arrays import Mask, apply_mask, broadcast_channels, cast_arrays
from wfb_jax.core.response import (
    Field,
    WaveParams,
    WaveParamsInput,
    compute_response,
    convert_wave_arguments,
    wave_gradients,
)
from wfb_jax.errors import check_choice

REDUCTIONS = ("mean", "sum")
# The correction reaches only these parameters.
TEMPORAL_PARAMS = ("amp_t", "omega", "theta_t")


def compute_k_squared(k: Array) -> Float[Array, " channels"]:
    """Returns k², or ‖kₙ‖² for a vector wavenumber."""
    return k**2 if k.ndim == 1 else jnp.sum(k**2, axis=0)


def laplacian(p: WaveParamsInput, z: ArrayInput, dt: ArrayInput) -> Field:
    """Returns ∇²f = −k²·f (21), the Laplacian of each channel with respect to `z`."""
    p, z, dt, dtype = convert_wave_arguments(p, z, dt)
    k_squared = broadcast_channels(compute_k_squared(p.k), z)
    return (-k_squared * compute_response(p, z, dt)).astype(dtype)


def compute_penalty_cotangent(
    f: Field, k: Array, lam: ScalarLike, mask: Mask, reduction: str
) -> Field:
    """Returns ∂P/∂f = λ·k⁴·f, divided by the number of unmasked entries for the mean."""
    check_choice("reduction", reduction, REDUCTIONS)
    weight = compute_k_squared(k) ** 2 * jnp.asarray(lam, f.dtype)
    if reduction == "mean":
        row_count = apply_mask(jnp.ones(f.shape[:-1], int), mask).sum()
        # Under `shard_map`, shards of the batch that share `k` also share one mean.
        batch_axes = tuple(_get_varying_axes(f) - _get_varying_axes(k))
        row_count = jax.lax.psum(row_count, batch_axes)
        weight = weight / jnp.maximum(row_count, 1).astype(f.dtype) / f.shape[-1]
    return apply_mask(broadcast_channels(weight, f) * f, mask)


def _get_varying_axes(x: Array) -> frozenset:
    return jax.typeof(x).manual_axis_type.varying


def curvature_penalty(
    p: WaveParamsInput,
    z: ArrayInput,
    dt: ArrayInput,
    lam: ScalarLike,
    mask: ArrayInput = None,
    reduction: str = "mean",
) -> Float[Array, ""]:
    """Returns P (22), in at least float32. It is zero if every row is masked."""
    p, z, dt, _ = convert_wave_arguments(p, z, dt)
    mask = convert_mask(mask, dt.shape)
    f = compute_response(p, apply_mask(z, mask), apply_mask(dt, mask))
    return jnp.sum(f * compute_penalty_cotangent(f, p.k, lam, mask, reduction)) / 2


def curvature_gradients(
    p: WaveParamsInput,
    z: ArrayInput,
    dt: ArrayInput,
    lam: ScalarLike,
    mask: ArrayInput = None,
    reduction: str = "mean",
) -> WaveParams:
    """Returns ∂P/∂q for A_t, ω and θ_t, and zeros for the other parameters.

    (24), (25) and (26) are the standard gradients (16), (18) and (19), with ∂P/∂f as the upstream.
    """
    p, z, dt, dtype = convert_wave_arguments(p, z, dt)
    mask = convert_mask(mask, dt.shape)
    z, dt = apply_mask(z, mask), apply_mask(dt, mask)
    upstream = compute_penalty_cotangent(compute_response(p, z, dt), p.k, lam, mask, reduction)
    gradients = cast_arrays(wave_gradients(p, z, dt, upstream), dtype)
    zeros = jax.tree.map(jnp.zeros_like, gradients)
    return zeros._replace(**{name: getattr(gradients, name) for name in TEMPORAL_PARAMS})
