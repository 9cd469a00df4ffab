"""One causal network for the pendulum. Its variants differ in the layer that mixes over time."""

import dataclasses
import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from experiments.benchmarks.pendulum.augment import augment_batch
from experiments.benchmarks.pendulum.data import POOLED_SIZE, Sequences
from wfb_jax.kernels.elementary import compute_cos_sin
from wfb_jax.kernels.recurrence import scan_linear_recurrence
from wfb_jax.layers import GRULayer, Linear, WaveLayer, WaveMemory
from wfb_jax.training.task import Batch, Hyperparams, Params

BLOCKS, WIDTH, ENCODER_WIDTH = 3, 32, 64
GRU_WIDTH = 24  # at WIDTH, the GRU alone would exceed its block's parameter budget
PARAMETERS = 30_000

Features = Float[Array, "batch time features"]
Mixed = Float[Array, "batch time mixed"]
Intervals = Float[Array, "batch time"]


class DiagonalState(nn.Module):
    """h′ = (−γ − iω)·h + B·x, solved exactly over each Δt with x held constant, as in S5.

    It has as many complex channels as the memory, and starts from the same γ and ω.
    """

    @nn.compact
    def __call__(self, x: Features, dt: Intervals) -> Mixed:
        memory = WaveMemory(WIDTH)
        slowest, fastest = jnp.log(jnp.array(memory.decay_range))
        log_decay = self.param(
            "log_decay", lambda _: jnp.linspace(slowest, fastest, memory.channels)
        )
        omega = self.param("omega", nn.initializers.uniform(memory.max_omega), (memory.channels,))
        decay, omega = jnp.exp(log_decay)[None, None], omega[None, None]

        x, dt = x.swapaxes(0, 1), dt.T[..., None]
        attenuation, (cos, sin) = jnp.exp(-decay * dt), compute_cos_sin(-omega * dt)
        factor = attenuation * cos, attenuation * sin
        inverse_rate = -decay / (decay**2 + omega**2), omega / (decay**2 + omega**2)
        gain = _multiply_complex((factor[0] - 1, factor[1]), inverse_rate)
        drive = Linear(memory.channels)(x), Linear(memory.channels)(x)
        states = scan_linear_recurrence(_multiply_complex, factor, _multiply_complex(gain, drive))
        return jnp.concatenate(states, axis=-1).swapaxes(0, 1)


def _multiply_complex(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _apply_gru(x: Features, dt: Intervals) -> Mixed:
    inputs = jnp.concatenate([x, dt[..., None]], axis=-1)
    return GRULayer(GRU_WIDTH)(inputs.swapaxes(0, 1)).swapaxes(0, 1)


MIXERS: dict[str, Callable[[Array, Array], Array]] = {
    "memory": lambda x, dt: WaveMemory(WIDTH)(x, dt),
    "gru_dt": _apply_gru,
    "diagonal_state": lambda x, dt: DiagonalState()(x, dt),
    "memory_no_dt": lambda x, dt: WaveMemory(WIDTH)(x, jnp.ones_like(dt)),
    "wave_layer": lambda x, dt: WaveLayer(WIDTH)(x, dt),
}


class Network(nn.Module):
    """Two dense layers on each image, residual blocks that mix over time, and a linear head."""

    variant: str
    hidden: int

    @nn.compact
    def __call__(
        self, pixels: Float[Array, "batch time pixels"], dt: Intervals
    ) -> Float[Array, "batch time 2"]:
        h = Linear(WIDTH)(nn.gelu(Linear(ENCODER_WIDTH)(pixels)))
        for _ in range(BLOCKS):
            # Affine layers follow, so a scale and a shift here would add nothing.
            normed = nn.LayerNorm(use_scale=False, use_bias=False)(h)
            mixed = MIXERS[self.variant](normed, dt)
            hidden = nn.gelu(Linear(self.hidden)(mixed) + Linear(self.hidden)(normed))
            h = h + Linear(WIDTH)(hidden)
        return Linear(2)(h)


@functools.cache
def count_parameters(network: Network) -> int:
    pixels, dt = jnp.zeros((1, 1, POOLED_SIZE**2)), jnp.zeros((1, 1))
    shapes = jax.eval_shape(network.init, jax.random.key(0), pixels, dt)
    return sum(leaf.size for leaf in jax.tree.leaves(shapes))


def build_matched_network(variant: str) -> Network:
    """Returns the network whose hidden width brings its size nearest to `PARAMETERS`."""
    one, two = (count_parameters(Network(variant, hidden)) for hidden in (1, 2))
    return Network(variant, hidden=1 + round((PARAMETERS - one) / (two - one)))


@dataclasses.dataclass(frozen=True)
class PendulumTask:
    """The mean squared error over all kept frames and both targets, as a trainer task."""

    network: Network

    def init_params(self, key: PRNGKeyArray, hyperparams: Hyperparams, data: Sequences) -> Params:
        return self.network.init(key, data.pixels[:1, :1], data.dt[:1, :1])["params"]

    def compute_loss(
        self, params: Params, hyperparams: Hyperparams, data: Sequences, batch: Batch, key: Array
    ) -> Float[Array, ""]:
        return self._compute_errors(params, augment_batch(key, data.select_rows(batch))).mean()

    def compute_metrics(
        self, params: Params, hyperparams: Hyperparams, data: Sequences, batch: Batch
    ) -> dict[str, Array]:
        return {"val_error": self._compute_errors(params, data.select_rows(batch))}

    def _compute_errors(self, params: Params, batch: Sequences) -> Float[Array, " batch"]:
        predicted = self.network.apply({"params": params}, batch.pixels, batch.dt)
        return jnp.mean((jnp.asarray(predicted) - batch.targets) ** 2, axis=(1, 2))
