"""The spatial wave encoding: a bank of plane waves cos(k·z − θ) that is a learned map of a scene.

z holds the agent's position, its heading and the index of its scene. So the two directions of one
lane, and the same coordinates in two scenes, get different phases.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from wfb_jax.core.response import WaveParams, compute_phase
from wfb_jax.kernels.elementary import compute_cos_sin

POSITION_DIMS, HEADING_DIMS = 3, 2
# In radians per unit of `map_position`: the longest waves span the scene, the shortest a lane.
WAVENUMBER_RANGE = (1.0, 100.0)
HEADING_WAVENUMBER = 1.0

MapState = Float[Array, "batch dims"]


class SpatialWaves(nn.Module):
    """Returns the cosine and the sine of each wave's phase. The wave vectors `k` are learned."""

    channels: int

    @nn.compact
    def __call__(self, z: MapState) -> Float[Array, "batch features"]:
        # k is stored relative to each wave's scale, so that one learning rate suits all waves.
        scales = np.ones((z.shape[-1], self.channels), np.float32)
        scales[:POSITION_DIMS] = np.geomspace(*WAVENUMBER_RANGE, self.channels)
        scales[POSITION_DIMS : POSITION_DIMS + HEADING_DIMS] = HEADING_WAVENUMBER
        k = jnp.asarray(scales) * self.param("k", _init_wave_vectors, scales.shape)
        # The next layer weights the cosine and the sine, which sets each amplitude and phase.
        ones, zeros = jnp.ones(self.channels, z.dtype), jnp.zeros(self.channels, z.dtype)
        waves = WaveParams(amp_x=ones, amp_t=ones, k=k, omega=zeros, theta_x=zeros, theta_t=zeros)
        phase = compute_phase(waves, z, jnp.zeros(len(z), z.dtype))
        return jnp.concatenate(compute_cos_sin(phase), axis=-1)


def _init_wave_vectors(key: PRNGKeyArray, shape: tuple[int, int]) -> Float[Array, "dims channels"]:
    """Returns normal draws whose position components are unit vectors in uniform directions."""
    position, rest = jnp.split(jax.random.normal(key, shape, jnp.float32), [POSITION_DIMS])
    return jnp.vstack([position / jnp.linalg.norm(position, axis=0, keepdims=True), rest])
