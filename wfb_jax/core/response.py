"""The wave response and its closed-form gradients. Equation numbers are the paper's.

    φ = k·z − ω·Δt − θ_x − θ_t
    f = A_x · A_t · cos φ                                                    (7)

`k` is [N], and multiplies z[..., N] elementwise; or [D, N], for an inner product with
z[..., D] (5). The phase is computed in at least float32.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from wfb_jax.core.arguments import ArrayInput, convert_inputs, convert_intervals
from wfb_jax.core.arrays import (
    broadcast_channels,
    cast_arrays,
    get_compute_dtype,
    multiply_matrices,
)
from wfb_jax.errors import WfbError

Field = Float[Array, "*rows channels"]


class WaveParams(NamedTuple):
    """The parameters of N wave channels; a pytree."""

    amp_x: Array  # [N]
    amp_t: Array  # [N]
    k: Array  # [N] or [D, N]
    omega: Array  # [N]
    theta_x: Array  # [N]
    theta_t: Array  # [N]


# The public functions also accept the mapping that a `WaveLayer` stores under "wave".
WaveParamsInput = WaveParams | Mapping[str, Any]


def convert_wave_arguments(
    p: WaveParamsInput, z: ArrayInput, dt: ArrayInput
) -> tuple[WaveParams, Array, Array, np.dtype]:
    """Returns `p`, `z` and `dt` in the compute dtype, and the dtype of the response."""
    if isinstance(p, Mapping):
        if set(p) != set(WaveParams._fields):
            raise WfbError(
                f"`p` must have the keys {', '.join(WaveParams._fields)}, got {', '.join(p)}. "
                'Pass the entry "wave" of the parameters of a WaveLayer.'
            )
        p = WaveParams(**{name: values[...] for name, values in p.items()})
    z = convert_inputs("z", z, input_count=len(p.k))
    dt = convert_intervals(dt, z.shape[:-1])
    arrays = cast_arrays((p, z, dt), get_compute_dtype(p, z))
    return arrays[0], arrays[1], arrays[2], jnp.result_type(z, *p)


def compute_phase(p: WaveParams, z: Float[Array, "*rows inputs"], dt: ArrayInput) -> Field:
    """Returns φ = k·z − ω·Δt − θ. `dt` is a scalar or has shape [*rows]."""
    kz = broadcast_channels(p.k, z) * z if p.k.ndim == 1 else multiply_matrices(z, p.k)
    omega_dt = broadcast_channels(p.omega, z) * jnp.broadcast_to(dt, z.shape[:-1])[..., None]
    return kz - omega_dt - broadcast_channels(p.theta_x + p.theta_t, z)


def compute_response(
    p: WaveParams, z: Float[Array, "*rows inputs"], dt: Float[Array, "*rows"]
) -> Field:
    """Returns f = A_x·A_t·cos φ (7)."""
    return broadcast_channels(p.amp_x * p.amp_t, z) * jnp.cos(compute_phase(p, z, dt))


def wave_response(p: WaveParamsInput, z: ArrayInput, dt: ArrayInput) -> Field:
    """Returns f = A_x·A_t·cos φ (7), with ordinary derivatives in forward and reverse mode.

    >>> one, zero = jnp.ones(1), jnp.zeros(1)
    >>> p = WaveParams(amp_x=2 * one, amp_t=one, k=one, omega=one, theta_x=zero, theta_t=zero)
    >>> wave_response(p, z=jnp.array([[0.5]]), dt=jnp.array([0.5])).tolist()
    [[2.0]]
    """
    p, z, dt, dtype = convert_wave_arguments(p, z, dt)
    return compute_response(p, z, dt).astype(dtype)


def wave_gradients(
    p: WaveParamsInput, z: ArrayInput, dt: ArrayInput, upstream: ArrayInput
) -> WaveParams:
    """Returns ∂L/∂q for each parameter q, summed over all rows, given upstream δ = ∂L/∂f."""
    p, z, dt, dtype = convert_wave_arguments(p, z, dt)
    phase, amplitude = compute_phase(p, z, dt), p.amp_x * p.amp_t
    delta_cos, delta_sin = upstream * jnp.cos(phase), upstream * jnp.sin(phase)
    rows = tuple(range(dt.ndim))
    if p.k.ndim == 1:
        z_delta_sin = (z * delta_sin).sum(rows)
    else:
        z_delta_sin = jnp.tensordot(z, delta_sin, (rows, rows), precision=jax.lax.Precision.HIGHEST)
    gradients = WaveParams(
        amp_x=p.amp_t * delta_cos.sum(rows),  # (15)
        amp_t=p.amp_x * delta_cos.sum(rows),  # (16)
        k=-broadcast_channels(amplitude, p.k) * z_delta_sin,  # (17)
        omega=amplitude * (dt[..., None] * delta_sin).sum(rows),  # (18)
        theta_x=amplitude * delta_sin.sum(rows),  # (19)
        theta_t=amplitude * delta_sin.sum(rows),  # (19)
    )
    return cast_arrays(gradients, dtype)
