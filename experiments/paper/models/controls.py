"""Control models that also receive Δt: a sine network, a GRU and Time2Vec."""

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, ScalarLike

from experiments.paper.models.paper import (
    DEFAULTS,
    Encoding,
    Intervals,
    Predictor,
    Steps,
    TimedFFN,
    append_intervals,
)
from wfb_jax.kernels.elementary import compute_sin
from wfb_jax.layers import GRULayer, Linear

TIME_FEATURES = 128  # as many as the wave block has channels


class SineFFN(TimedFFN):
    """SIREN (Sitzmann et al., 2020): layers of sin(ω₀·(Wx + b)), without dropout."""

    omega0: ScalarLike = DEFAULTS.model.omega0

    def decode(self, h: Float[Array, "batch encoded"], key: PRNGKeyArray | None) -> Array:
        bound: ScalarLike = 1 / h.shape[-1]
        for _ in range(self.depth):
            h = compute_sin(Linear(self.width, bound)(h) * self.omega0)
            bound = (6 / self.width) ** 0.5 / self.omega0
        return Linear(self.predicted_length * self.coords, bound)(h)


class GRU(Predictor):
    """Two GRU layers, and a linear head on the last state."""

    depth: int = 0

    def encode(self, x: Steps, dt: Intervals) -> Encoding:
        steps = append_intervals(x, dt).swapaxes(0, 1)
        first = GRULayer(self.width)(steps)
        return GRULayer(self.width)(first)[-1]


class Time2Vec(Predictor):
    """Time2Vec (Kazemi et al., 2019): one linear and 127 sine features of Δt, beside x."""

    def encode(self, x: Steps, dt: Intervals) -> Encoding:
        time = Linear(TIME_FEATURES)(dt[..., None])
        is_periodic = jnp.arange(TIME_FEATURES)[None, None] > 0
        return jnp.concatenate([x, jnp.where(is_periodic, compute_sin(time), time)], axis=-1)
