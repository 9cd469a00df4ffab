# %% [markdown]
# # The wave memory on an irregular series
#
# A simulated sensor follows a tide of unknown height and phase. It reports at random times, with
# noise, and one reading in ten is an outlier. The task is the true level at each reading, from that
# reading and the earlier ones. Series differ in length, so a mask marks the padding.

# %%
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import wfb_jax as wfb

TIDE_MINUTES, MEAN_GAP_MINUTES, MAX_LENGTH = 745.0, 30.0, 40
rng = np.random.default_rng(0)


def simulate_readings(count: int) -> tuple:
    """Returns x [count, time, 1], and dt, mask and the true level, each [count, time]."""
    dt = rng.exponential(MEAN_GAP_MINUTES, (count, MAX_LENGTH))
    height, phase = rng.uniform(0.5, 1.5, (count, 1)), rng.uniform(0, 2 * np.pi, (count, 1))
    level = height * np.sin(2 * np.pi * dt.cumsum(axis=1) / TIDE_MINUTES + phase)
    x = level + rng.normal(0, np.where(rng.random(dt.shape) < 0.1, 2.0, 0.3))
    mask = np.arange(MAX_LENGTH) < rng.integers(20, MAX_LENGTH + 1, (count, 1))
    x[~mask] = np.nan  # padding may hold any value
    return jax.device_put((x[..., None], dt, mask, level))


def compute_mse(predicted: jax.Array, mask: jax.Array, level: jax.Array) -> jax.Array:
    return jnp.mean((predicted - level) ** 2, where=mask)


x, dt, mask, level = test = simulate_readings(512)
raw_error = compute_mse(x[..., 0], mask, level)
print(f"The raw readings: error {raw_error:.3f}")

# %% [markdown]
# The memory takes true intervals, in any unit. `time_scale` tells it a typical one.

# %%
memory = wfb.WaveMemory(features=32, time_scale=MEAN_GAP_MINUTES)
adam, STEP_COUNT, BATCH_SIZE = optax.adam(2e-2), 300, 32

# %% [markdown]
# ## With linen


# %%
class Gauge(nn.Module):
    memory: wfb.WaveMemory

    @nn.compact
    def __call__(self, x: jax.Array, dt: jax.Array, mask: jax.Array) -> jax.Array:
        return nn.Dense(1, name="head")(self.memory(x, dt, mask))[..., 0]


model = Gauge(memory)
params = jax.jit(model.init)(jax.random.key(0), x, dt, mask)
optimizer_state = adam.init(params)


@jax.jit
def compute_loss(params: optax.Params, batch: tuple) -> jax.Array:
    x, dt, mask, level = batch
    return compute_mse(jnp.asarray(model.apply(params, x, dt, mask)), mask, level)


@jax.jit
def train_step(params: optax.Params, optimizer_state: optax.OptState, batch: tuple) -> tuple:
    updates, optimizer_state = adam.update(jax.grad(compute_loss)(params, batch), optimizer_state)
    return optax.apply_updates(params, updates), optimizer_state


for _ in range(STEP_COUNT):
    params, optimizer_state = train_step(params, optimizer_state, simulate_readings(BATCH_SIZE))
print(f"linen: error {compute_loss(params, test):.3f}")
assert compute_loss(params, test) < raw_error / 4

# %% [markdown]
# ## One reading at a time
#
# In use, keep the state and call `step` as each reading arrives. It gives what the whole sequence
# gives. `read` gives the memory's output at a later time, with no new reading.

# %%
weights, head = {"params": params["params"]["memory"]}, {"params": params["params"]["head"]}
add_reading = jax.jit(lambda *inputs: memory.apply(weights, *inputs, method="step"))

state = memory.apply(weights, (), method="initial_state")
for reading, minutes in zip(np.asarray(x)[0, :20], np.asarray(dt)[0, :20], strict=True):
    state, output = add_reading(state, reading, minutes)
estimate = nn.Dense(1).apply(head, output)[0]
print(f"After 20 readings: {estimate:.2f}, where the true level is {level[0, 19]:.2f}")
assert abs(estimate - jax.jit(model.apply)(params, x[0], dt[0], mask[0])[19]) < 1e-4

# %% [markdown]
# ## With NNX
#
# `wfb.nnx.WaveMemory` is the same layer, with the same parameter names.


# %%
class NnxGauge(nnx.Module):
    def __init__(self, rngs: nnx.Rngs):
        self.memory = wfb.nnx.WaveMemory(1, 32, time_scale=MEAN_GAP_MINUTES, rngs=rngs)
        self.head = nnx.Linear(self.memory.features, 1, rngs=rngs)

    def __call__(self, x: jax.Array, dt: jax.Array, mask: jax.Array) -> jax.Array:
        return self.head(self.memory(x, dt, mask))[..., 0]


@nnx.jit
def compute_nnx_loss(network: NnxGauge, batch: tuple) -> jax.Array:
    x, dt, mask, level = batch
    return compute_mse(network(x, dt, mask), mask, level)


@nnx.jit
def train_nnx_step(network: NnxGauge, optimizer: nnx.Optimizer, batch: tuple) -> None:
    optimizer.update(network, nnx.grad(compute_nnx_loss)(network, batch))


network = nnx.jit(lambda: NnxGauge(nnx.Rngs(0)))()
optimizer = nnx.Optimizer(network, adam, wrt=nnx.Param)
for _ in range(STEP_COUNT):
    train_nnx_step(network, optimizer, simulate_readings(BATCH_SIZE))
print(f"NNX: error {compute_nnx_loss(network, test):.3f}")
assert compute_nnx_loss(network, test) < raw_error / 4
