"""The mortality classifiers: an encoder of each stay, and a head that all variants share."""

import dataclasses
import zlib
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from wfb_jax.core.memory import EPSILON, MAX_LOG_WEIGHT, compute_ages
from wfb_jax.kernels import prevent_fusion
from wfb_jax.kernels.dropout import apply_dropout
from wfb_jax.kernels.elementary import compute_tanh
from wfb_jax.layers import Linear, WaveMemory
from wfb_jax.layers.initializers import draw_uniform
from wfb_jax.training.task import Batch, Hyperparams, Params

NETWORK_VARIANTS = ("memory", "memory_no_omega", "relu_pooling", "gru_d")
MEMORY_FEATURES = 16  # per variable
EMBEDDING_FEATURES = 16  # per variable
HEAD_COUNT, HEAD_WIDTH = 4, 32
TIME_SCALE_HOURS = 24.0
DECAY_RANGE = (0.1, 4.0)  # per time scale
MAX_OMEGA = 1.0
GRU_WIDTH = 48
STATE_DECAY_SCALE = 0.125  # the initial state then decays over about a day, not a few hours
PRIOR_LOGIT = -1.8  # one stay in seven ends in death
READING_DROPOUT, VARIABLE_DROPOUT, FEATURE_DROPOUT = 0.15, 0.15, 0.15

Series = Float[Array, "batch slots variables"]
Key = PRNGKeyArray | None


def _drop_features(key: Key, stream: str, x: Array, rate: float) -> Array:
    """Applies dropout in training. Each `stream` name has its own random mask."""
    if key is None:
        return x
    return apply_dropout(jax.random.fold_in(key, zlib.crc32(stream.encode())), x, rate)


def _drop_readings(key: Key, stream: str, values: Series) -> Series:
    is_kept = _drop_features(key, stream, jnp.ones_like(values), READING_DROPOUT) > 0
    return jnp.where(is_kept, values, jnp.nan)


class ReluPooling(nn.Module):
    """The memory's weighted mean, with its trust and decay, of ReLU features in place of waves."""

    @nn.compact
    def __call__(self, values: Series, dt: Series) -> Float[Array, "batch variables features"]:
        shape = values.shape[-1], MEMORY_FEATURES // 2, 1, 1  # [variables, channels, slots, batch]
        slope = self.param("slope", draw_uniform, (3, *shape), 1.0)
        offset = self.param("offset", draw_uniform, (3, *shape), 1.0)
        min_log, max_log = jnp.log(jnp.array(DECAY_RANGE))
        initial = jnp.linspace(min_log, max_log, shape[1]).reshape(1, -1, 1, 1)
        log_decay = self.param("log_decay", lambda _: jnp.broadcast_to(initial, shape))
        ages = compute_ages(dt.swapaxes(1, 2)).swapaxes(1, 2) / TIME_SCALE_HOURS
        log_mask = jnp.where(jnp.isnan(values), -jnp.inf, 0)
        z, ages, log_mask = prevent_fusion(
            [x.T[:, None] for x in (jnp.nan_to_num(values), ages, log_mask)]
        )
        trust, *features = (slope[index] * z + offset[index] for index in range(3))
        log_weight = (
            MAX_LOG_WEIGHT * compute_tanh(trust / MAX_LOG_WEIGHT) - jnp.exp(log_decay) * ages
        )
        weight = prevent_fusion(jnp.exp(log_weight + log_mask))
        normalizer = 1 / (EPSILON + weight.sum(axis=2))
        means = [(weight * nn.relu(x)).sum(axis=2) * normalizer for x in features]
        return jnp.concatenate(prevent_fusion(means), axis=1).transpose(2, 0, 1)


class PoolingEncoder(nn.Module):
    """Pools each variable over time, and passes it with its count through its own dense layer."""

    variant: str

    @nn.compact
    def __call__(self, groups: list[dict], key: Key) -> Float[Array, "batch features"]:
        pooled = []
        for index, group in enumerate(groups):
            values = _drop_readings(key, f"readings_{index}", group["values"])
            features = self._build_pooling(f"pooling_{index}")(values, group["dt"])
            pooled.append(jnp.dstack([features, group["log_counts"] / 2]))
        x = jnp.concatenate(pooled, axis=1)
        shape = *x.shape[1:], EMBEDDING_FEATURES
        weight = self.param("weight", draw_uniform, shape, (3 / x.shape[-1]) ** 0.5)
        bias = self.param("bias", nn.initializers.zeros, (1, shape[0], shape[2]))
        scale = _drop_features(key, "variables", jnp.ones_like(x[..., :1]), VARIABLE_DROPOUT)
        return (scale * nn.relu(jnp.einsum("bvi,vio->bvo", x, weight) + bias)).reshape(len(x), -1)

    def _build_pooling(self, name: str) -> Any:
        if self.variant == "relu_pooling":
            return ReluPooling(name=name)
        has_omega = self.variant == "memory"
        return (WaveMemory if has_omega else MemoryWithoutOmega)(
            MEMORY_FEATURES,
            per_channel=True,
            time_scale=TIME_SCALE_HOURS,
            decay_range=DECAY_RANGE,
            max_omega=MAX_OMEGA,
            name=name,
        ).last


class MemoryWithoutOmega(WaveMemory):
    """The memory with ω = 0, so that time acts only through the decay."""

    def _get_params(self, input_count: int | None = None) -> Any:
        p = super()._get_params(input_count)
        return p._replace(omega=jnp.zeros_like(p.omega))


class GRUDEncoder(nn.Module):
    """GRU-D (Che et al., 2018) on hourly means.

    A missing input decays from its last value to the training mean, which is zero, and the state
    decays too. Both rates are learned functions of the time since each variable's last reading.
    """

    width: int = GRU_WIDTH

    @nn.compact
    def __call__(self, values: Series, key: Key) -> Float[Array, "batch features"]:
        scale = _drop_features(key, "variables", jnp.ones_like(values[:, :1]), VARIABLE_DROPOUT)
        values = _drop_readings(key, "readings", jnp.where(scale > 0, values, jnp.nan))
        values = values.swapaxes(0, 1)

        def fill_missing(carry: tuple, x: Array) -> tuple[tuple, tuple]:
            last_values, ages = carry
            is_missing = jnp.isnan(x)
            last_values = jnp.where(is_missing, last_values, x)
            next_ages = jnp.where(is_missing, ages, 0) + 1 / TIME_SCALE_HOURS
            return (last_values, next_ages), (last_values, ages)

        zeros = jnp.zeros_like(values[0])
        last_values, ages = jax.lax.scan(fill_missing, (zeros, zeros), values)[1]
        rate = self.param("input_decay_rate", nn.initializers.uniform(0.5), (1, 1, zeros.shape[-1]))
        offset = self.param("input_decay_offset", nn.initializers.zeros, rate.shape)
        is_observed = ~jnp.isnan(values)
        x = last_values * jnp.where(is_observed, 1, jnp.exp(-nn.relu(rate * ages + offset)))
        input_gates = Linear(3 * self.width)(jnp.concatenate([x, is_observed], axis=-1))
        state_decays = jnp.exp(
            -nn.relu(Linear(self.width, name="state_decay")(ages)) * STATE_DECAY_SCALE
        )
        weight = self.param("weight", draw_uniform, (self.width, 3 * self.width), self.width**-0.5)

        def advance_row(state: Array, row: tuple) -> tuple[Array, None]:
            state = state * row[1]
            reset, update, candidate = jnp.split(row[0], 3, axis=-1)
            from_state = jnp.split(state @ weight, 3, axis=-1)
            candidate = jnp.tanh(candidate + nn.sigmoid(reset + from_state[0]) * from_state[2])
            return state + nn.sigmoid(update + from_state[1]) * (candidate - state), None

        return jax.lax.scan(
            advance_row, jnp.zeros_like(state_decays[0]), (input_gates, state_decays)
        )[0]


class Classifier(nn.Module):
    """Returns [heads, batch] logits. Each head has its own dropout and its own loss."""

    variant: str
    head_width: int = HEAD_WIDTH

    @nn.compact
    def __call__(self, inputs: Any, key: Key = None) -> Float[Array, "heads batch"]:
        encoder = GRUDEncoder() if self.variant == "gru_d" else PoolingEncoder(self.variant)
        features, logits = encoder(inputs, key), []
        for index in range(HEAD_COUNT):
            x = _drop_features(key, f"head_{index}", features, FEATURE_DROPOUT)
            logits.append(Linear(1)(nn.relu(Linear(self.head_width)(x)))[:, 0])
        return jnp.stack(logits) + PRIOR_LOGIT


def count_parameters(network: Classifier, inputs: Any) -> int:
    example = jax.tree.map(lambda x: x[:1], inputs)
    shapes = jax.eval_shape(network.init, jax.random.key(0), example)
    return sum(shape.size for shape in jax.tree.leaves(shapes))


@dataclasses.dataclass(frozen=True)
class MortalityTask:
    """The data is the inputs and labels of all stays, and the stay index of each example."""

    network: Classifier

    def init_params(self, key: PRNGKeyArray, hyperparams: Hyperparams, data: Any) -> Params:
        return self.network.init(key, jax.tree.map(lambda x: x[:1], data["inputs"]))["params"]

    def _compute_logits(self, params: Params, data: Any, batch: Batch, key: Key) -> tuple:
        stays = data["stays"][batch]
        inputs, labels = jax.tree.map(lambda x: x[stays], (data["inputs"], data["labels"]))
        return self.network.apply({"params": params}, inputs, key), labels

    def compute_loss(
        self, params: Params, hyperparams: Hyperparams, data: Any, batch: Batch, key: PRNGKeyArray
    ) -> Float[Array, ""]:
        logits, labels = self._compute_logits(params, data, batch, key)
        return optax.sigmoid_binary_cross_entropy(logits, labels[None]).mean()

    def compute_metrics(
        self, params: Params, hyperparams: Hyperparams, data: Any, batch: Batch
    ) -> dict[str, Array]:
        logits, labels = self._compute_logits(params, data, batch, None)
        logit = logits.mean(axis=0)
        return {"val_error": optax.sigmoid_binary_cross_entropy(logit, labels), "val_logit": logit}
