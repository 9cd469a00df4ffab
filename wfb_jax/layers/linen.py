"""The two wave layers as Flax linen modules."""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, ScalarLike

from wfb_jax.core.arguments import ArrayInput, convert_inputs
from wfb_jax.core.arrays import cast_arrays
from wfb_jax.core.embedding import EmbeddingParams
from wfb_jax.core.memory import MemoryParams
from wfb_jax.core.response import WaveParams
from wfb_jax.core.rules import UpdateRule
from wfb_jax.errors import WfbError
from wfb_jax.layers.initializers import WaveInitializer, draw_uniform, paper_init
from wfb_jax.layers.memory import DEFAULT_DECAY_RANGE, DEFAULT_MAX_OMEGA, WaveMemoryMixin
from wfb_jax.layers.wave_block import apply_wave_block


class WaveLayer(nn.Module):
    """The paper's wave block: z = tanh(LayerNorm(Linear(x))), then A_x·A_t·cos(k·z − ω·Δt − θ).

    `x` is [..., D]. `dt` is [...] or a scalar, and `mask` is [...]. A row that is masked or has a
    NaN in `x` gives zeros. A NaN in `dt` counts as 0.

    >>> import jax
    >>> layer = WaveLayer(features=16, rule="combined", lam=1e-5)
    >>> x, dt = jnp.ones((4, 8, 2)), jnp.ones((4, 8))
    >>> layer.apply(layer.init(jax.random.key(0), x, dt), x, dt).shape
    (4, 8, 16)

    Attributes:
      features: the number of channels.
      rule, lam, reduction: the update rule, its weight, and "mean" or "sum"; see `wave`.
      vector_k: whether the wavenumber is a [features, features] matrix (5), not one per channel.
      wave_init: `paper_init`, `spread_init`, or a function with their signature.
      dtype: the dtype of the output; by default that of `x` and the parameters. The layer
        computes in this dtype, promoted to at least float32.
      param_dtype: the dtype of the parameters.
    """

    features: int = 128
    rule: str = "standard"
    lam: ScalarLike = 0.0
    vector_k: bool = False
    wave_init: WaveInitializer = paper_init
    reduction: str = "mean"
    dtype: DTypeLike | None = None
    param_dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, x: ArrayInput, dt: ArrayInput, mask: ArrayInput = None
    ) -> Float[Array, "*rows features"]:
        x = convert_inputs("x", x)
        width, bound, dtype = self.features, x.shape[-1] ** -0.5, self.param_dtype
        embedding = EmbeddingParams(
            weight=self.param("weight", draw_uniform, (width, x.shape[-1]), bound, dtype),
            bias=self.param("bias", draw_uniform, (width,), bound, dtype),
            scale=self.param("scale", nn.initializers.ones, (width,), dtype),
            shift=self.param("shift", nn.initializers.zeros, (width,), dtype),
        )
        k_shape = (width, width) if self.vector_k else (width,)
        # A plain dict, which every checkpoint library can store.
        wave = self.param(
            "wave", lambda key: cast_arrays(self.wave_init(key, k_shape)._asdict(), dtype)
        )
        rule = UpdateRule(self.rule, self.lam, self.reduction)
        return apply_wave_block(
            embedding, WaveParams(**wave), x, dt, mask, rule=rule, dtype=self.dtype
        )


class WaveMemory(WaveMemoryMixin, nn.Module):
    """A weighted mean of the waves of all observations so far, each aged by the time since it.

    `x` is [..., time, D]. `dt` is [..., time] or a scalar: the unstandardised time since the
    previous row. A NaN in `x` is a missing value, and time still passes over it. A `mask` shaped
    like `x` marks missing values too. A `mask` shaped like `dt` marks padding, which changes
    nothing and gives zeros.

    >>> import jax
    >>> layer = WaveMemory(features=16)
    >>> x, dt = jnp.ones((4, 8, 2)), jnp.ones((4, 8))
    >>> params = layer.init(jax.random.key(0), x, dt)
    >>> layer.apply(params, x, dt).shape
    (4, 8, 16)
    >>> state = layer.apply(params, (4,), method="initial_state")
    >>> state, y = layer.apply(params, state, x, dt, method="process_sequence")
    >>> layer.apply(params, state, jnp.ones((4, 3)), method="query_state").shape
    (4, 3, 16)

    Attributes:
      features: the width of the output, which is two numbers for each complex channel.
      rule, lam, reduction: the update rule, its weight, and "mean" or "sum"; see `wave`.
      time_scale: a typical interval, in the unit of `dt`. None means 1, and raises `WfbError` if
        concrete intervals are far from 1.
      decay_range: the initial γ of the slowest and the fastest channel, per `time_scale`.
      max_omega: the initial ω is uniform between 0 and this, in radians per `time_scale`.
      per_channel: whether each of the D inputs has its own memory and parameters. The output is
        then [..., time, D, features], and `dt` may also be shaped like `x`.
      dtype: the dtype of the output; by default that of `x` and the parameters. Phases and the
        state use this dtype, promoted to at least float32.
      param_dtype: the dtype of the parameters.
    """

    features: int = 64
    rule: str = "standard"
    lam: ScalarLike = 0.0
    reduction: str = "mean"
    time_scale: ScalarLike | None = None
    decay_range: tuple[float, float] = DEFAULT_DECAY_RANGE
    max_omega: float = DEFAULT_MAX_OMEGA
    per_channel: bool = False
    dtype: DTypeLike | None = None
    param_dtype: DTypeLike = jnp.float32

    # Linen instruments only the methods that a module class defines itself.
    __call__ = WaveMemoryMixin.__call__

    def __post_init__(self) -> None:
        self._validate_attributes()
        super().__post_init__()

    @nn.compact
    def _get_params(self, input_count: int | None = None) -> MemoryParams:
        if self.has_variable("params", "wave"):
            return MemoryParams(**self.get_variable("params", "wave"))
        if input_count is None:
            raise WfbError(
                "The memory has no parameters yet. Call it on a sequence first; "
                "`process_sequence` accepts None as its initial state."
            )
        return MemoryParams(**self.param("wave", self._init_params, input_count))
