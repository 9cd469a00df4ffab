"""The paper's predictors: a window of observations in, a sequence of positions out."""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, ScalarLike

from experiments.configs import default
from wfb_jax.kernels import prevent_fusion
from wfb_jax.kernels.dropout import apply_dropout
from wfb_jax.layers import Linear, WaveLayer, paper_init, spread_init

Steps = Float[Array, "batch steps features"]
Intervals = Float[Array, "batch steps"]
Encoding = Float[Array, "batch *encoded"]
Forecast = Float[Array, "batch predicted coords"]

WAVE_INITIALIZERS = {"paper": paper_init, "spread": spread_init}
DEFAULTS = default.get_config()


class Predictor(nn.Module):
    """An encoder of the window, then the MLP head; with `depth=0`, a linear head.

    A subclass implements `encode`. Each of its fields can be set as `config.model.FIELD`.
    """

    coords: int = 2
    predicted_length: int = DEFAULTS.data.predicted_length
    width: int = DEFAULTS.model.width
    depth: int = DEFAULTS.model.depth
    dropout: float = DEFAULTS.model.dropout  # after each hidden layer
    # Whether Δt is in units of the mean interval. Otherwise it is standardised, as in the paper.
    true_intervals: ClassVar[bool] = False

    def encode(self, x: Steps, dt: Intervals) -> Encoding:
        """Maps standardised features and intervals to any array with a leading batch axis."""
        raise NotImplementedError

    def decode(self, h: Float[Array, "batch encoded"], key: PRNGKeyArray | None) -> Array:
        keys = jax.random.split(key, self.depth) if key is not None and self.dropout else None
        for i in range(self.depth):
            h = nn.relu(Linear(self.width)(h))
            if keys is not None:
                h = apply_dropout(keys[i], h, self.dropout)
        return Linear(self.predicted_length * self.coords)(h)

    @nn.compact
    def __call__(self, x: Steps, dt: Intervals, key: PRNGKeyArray | None = None) -> Forecast:
        """Dropout acts only when it is given a `key`."""
        h = self.encode(x, dt).reshape(len(x), -1)
        return self.decode(h, key).reshape(len(x), self.predicted_length, self.coords)


class FFN(Predictor):
    """The head alone. It never sees Δt."""

    def encode(self, x: Steps, dt: Intervals) -> Encoding:
        return x


class TimedFFN(Predictor):
    """The head alone, with Δt as one more input of each step."""

    def encode(self, x: Steps, dt: Intervals) -> Encoding:
        return append_intervals(x, dt)


class WFB(Predictor):
    """The wave block on each step."""

    channels: int = DEFAULTS.model.channels
    vector_k: bool = DEFAULTS.model.vector_k
    wave_init: str = DEFAULTS.model.wave_init
    rule: str = DEFAULTS.model.rule
    lam: ScalarLike = DEFAULTS.model.lam
    reduction: str = DEFAULTS.model.reduction

    def encode(self, x: Steps, dt: Intervals) -> Encoding:
        block = WaveLayer(
            self.channels,
            rule=self.rule,
            lam=self.lam,
            reduction=self.reduction,
            vector_k=self.vector_k,
            wave_init=WAVE_INITIALIZERS[self.wave_init],
            name="block",
        )
        return prevent_fusion(block(x.reshape(dt.size, -1), dt.reshape(-1))).reshape(len(x), -1)


def append_intervals(x: Steps, dt: Intervals) -> Float[Array, "batch steps features+1"]:
    return jnp.concatenate([x, dt[..., None]], axis=-1)
