# %% [markdown]
# # The wave layer in your own model
#
# A toy task on simulated data: from a few speeds, each held for its own Δt, predict the distance
# covered. Sequences differ in length, so a mask marks the padding.

# %%
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import nnx

import wfb_jax as wfb

keys = jax.random.split(jax.random.key(0), 4)
x = jax.random.normal(keys[0], (256, 6, 1))
dt = jax.random.uniform(keys[1], (256, 6), maxval=2.0)
mask = jnp.arange(6)[None] < jax.random.randint(keys[2], (256, 1), 2, 7)
y = jnp.sum(x[..., 0] * dt * mask, axis=1, keepdims=True)

# `paper_init`, the default, starts every channel alike. `spread_init` makes them differ.
layer = wfb.WaveLayer(32, rule="combined", lam=1e-5, wave_init=wfb.spread_init)

# %% [markdown]
# ## With linen
#
# The rule acts inside `jax.grad`, so any optimizer works unchanged.


# %%
class Odometer(nn.Module):
    wave: wfb.WaveLayer

    @nn.compact
    def __call__(self, x: jax.Array, dt: jax.Array, mask: jax.Array) -> jax.Array:
        return nn.Dense(1)(self.wave(x, dt, mask).sum(axis=1))


model, adam = Odometer(layer), optax.adam(1e-2)
params = jax.jit(model.init)(keys[3], x, dt, mask)
state = adam.init(params)


@jax.jit
def train_step(params: optax.Params, state: optax.OptState) -> tuple:
    loss, gradients = jax.value_and_grad(
        lambda p: jnp.mean((y - jnp.asarray(model.apply(p, x, dt, mask))) ** 2)
    )(params)
    updates, state = adam.update(gradients, state)
    return optax.apply_updates(params, updates), state, loss


for _ in range(300):
    params, state, loss = train_step(params, state)
print(f"linen: error {loss:.3f}, against a variance of {y.var():.3f}")
assert loss < 0.1 * y.var()

# %% [markdown]
# ## With NNX
#
# The NNX layer takes the number of input features first, and is called like the linen one.


# %%
class NnxOdometer(nnx.Module):
    def __init__(self, rngs: nnx.Rngs):
        self.wave = wfb.nnx.WaveLayer(
            1, 32, rule="combined", lam=1e-5, wave_init=wfb.spread_init, rngs=rngs
        )
        self.head = nnx.Linear(32, 1, rngs=rngs)

    def __call__(self, x: jax.Array, dt: jax.Array, mask: jax.Array) -> jax.Array:
        return self.head(self.wave(x, dt, mask).sum(axis=1))


@nnx.jit
def train_nnx_step(network: NnxOdometer, optimizer: nnx.Optimizer) -> jax.Array:
    loss, gradients = nnx.value_and_grad(lambda m: jnp.mean((y - m(x, dt, mask)) ** 2))(network)
    optimizer.update(network, gradients)
    return loss


network = nnx.jit(lambda: NnxOdometer(nnx.Rngs(0)))()
optimizer = nnx.Optimizer(network, adam, wrt=nnx.Param)
for _ in range(300):
    loss = train_nnx_step(network, optimizer)
print(f"NNX: error {loss:.3f}, against a variance of {y.var():.3f}")
assert loss < 0.1 * y.var()
