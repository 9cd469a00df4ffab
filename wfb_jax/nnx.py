"""The two wave layers as Flax NNX modules, with the parameter trees of their linen counterparts."""

from typing import Any

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, ScalarLike

from wfb_jax.core.arguments import ArrayInput, convert_inputs
from wfb_jax.core.embedding import EmbeddingParams
from wfb_jax.core.memory import MemoryParams
from wfb_jax.core.response import WaveParams
from wfb_jax.core.rules import UpdateRule
from wfb_jax.layers.initializers import WaveInitializer, draw_uniform, paper_init
from wfb_jax.layers.memory import DEFAULT_DECAY_RANGE, DEFAULT_MAX_OMEGA, WaveMemoryMixin
from wfb_jax.layers.wave_block import apply_wave_block


class WaveLayer(nnx.Module):
    """The paper's wave block. `wfb.WaveLayer` documents the arguments.

    >>> layer = WaveLayer(2, 16, rngs=nnx.Rngs(0))
    >>> layer(jnp.ones((4, 8, 2)), jnp.ones((4, 8))).shape
    (4, 8, 16)
    """

    def __init__(
        self,
        in_features: int,
        features: int = 128,
        *,
        rule: str = "standard",
        lam: ScalarLike = 0.0,
        vector_k: bool = False,
        wave_init: WaveInitializer = paper_init,
        reduction: str = "mean",
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ):
        UpdateRule(rule, lam, reduction).validate()
        self.in_features, self.features, self.dtype = in_features, features, dtype
        self.rule, self.lam, self.reduction = rule, lam, reduction
        shape, bound = (features, in_features), in_features**-0.5
        self.weight = nnx.Param(draw_uniform(rngs.params(), shape, bound, param_dtype))
        self.bias = nnx.Param(draw_uniform(rngs.params(), (features,), bound, param_dtype))
        self.scale = nnx.Param(jnp.ones(features, param_dtype))
        self.shift = nnx.Param(jnp.zeros(features, param_dtype))
        wave = wave_init(rngs.params(), (features, features) if vector_k else (features,))
        self.wave = _create_params(wave._asdict(), param_dtype)

    def __call__(
        self, x: ArrayInput, dt: ArrayInput, mask: ArrayInput = None
    ) -> Float[Array, "*rows features"]:
        embedding = EmbeddingParams(*(getattr(self, name)[...] for name in EmbeddingParams._fields))
        wave = WaveParams(*(self.wave[name][...] for name in WaveParams._fields))
        x = convert_inputs("x", x, input_count=self.in_features)
        rule = UpdateRule(self.rule, self.lam, self.reduction)
        return apply_wave_block(embedding, wave, x, dt, mask, rule=rule, dtype=self.dtype)


class WaveMemory(WaveMemoryMixin, nnx.Module):
    """The wave memory. `wfb.WaveMemory` documents the arguments.

    >>> layer = WaveMemory(2, 16, rngs=nnx.Rngs(0))
    >>> state, y = layer.process_sequence(layer.initial_state((4,)), jnp.ones((4, 8, 2)), 1.0)
    >>> y.shape, layer.query_state(state, jnp.ones((4, 3))).shape
    ((4, 8, 16), (4, 3, 16))
    """

    def __init__(
        self,
        in_features: int,
        features: int = 64,
        *,
        rule: str = "standard",
        lam: ScalarLike = 0.0,
        reduction: str = "mean",
        time_scale: ScalarLike | None = None,
        decay_range: tuple[float, float] = DEFAULT_DECAY_RANGE,
        max_omega: float = DEFAULT_MAX_OMEGA,
        per_channel: bool = False,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ):
        self.in_features, self.features, self.per_channel = in_features, features, per_channel
        self.rule, self.lam, self.reduction = rule, lam, reduction
        self.time_scale, self.decay_range, self.max_omega = time_scale, decay_range, max_omega
        self.dtype, self.param_dtype = dtype, param_dtype
        self._validate_attributes()
        self.wave = _create_params(self._init_params(rngs.params(), in_features), param_dtype)

    def _get_params(self, input_count: int | None = None) -> MemoryParams:
        return MemoryParams(*(self.wave[name][...] for name in MemoryParams._fields))


def _create_params(values: dict[str, Array], dtype: DTypeLike) -> Any:
    return nnx.Dict({name: nnx.Param(value.astype(dtype)) for name, value in values.items()})
