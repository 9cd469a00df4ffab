# %% [markdown]
# # From a long table to a classifier
#
# Clinical data usually comes as one row per reading: `id`, `time`, `variable` and `value`. Each
# variable has its own times. This notebook gives each variable its own wave memory, and classifies
# every stay from the memories' final outputs.
#
# The table here is **simulated**: in the positive stays, the heart rate rises over time. For real
# records, use `readings, labels = data_prep.physionet.load_physionet()` in its place.

# %%
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import scipy.stats
from flax import nnx

import wfb_jax as wfb

STAY_COUNT, READING_COUNT, PERIOD_HOURS = 1000, 20_000, 48.0
rng = np.random.default_rng(0)

labels = pd.Series(rng.random(STAY_COUNT) < 0.3).astype(int)
ids, hours = rng.integers(STAY_COUNT, size=READING_COUNT), rng.uniform(0, 48, READING_COUNT)
names = rng.choice(["heart_rate", "temperature", "glucose"], READING_COUNT, p=[0.6, 0.3, 0.1])
trend = (names == "heart_rate") * labels.to_numpy()[ids] * (hours - 24) / 16
value = rng.normal(size=STAY_COUNT)[ids] + trend + rng.normal(size=READING_COUNT)
readings = pd.DataFrame({"id": ids, "time": hours, "variable": names, "value": value})
print(readings.head())

# %% [markdown]
# ## Arrays
#
# Values are standardised with statistics of the training stays only. The table then becomes one row
# per stay and time, with NaN where a variable was not read. Rows after the end of a stay are NaN
# too, and lie at the end of the period, so all memories are read at that time.

# %%
training, test = np.split(rng.permutation(len(labels)), [int(0.8 * len(labels))])
training_values = readings[readings["id"].isin(labels.index[training])].groupby("variable")["value"]
wide = readings.pivot_table(index=["id", "time"], columns="variable", values="value")
wide = ((wide - training_values.mean()) / training_values.std()).clip(-3, 3)

stay_index = labels.index.get_indexer(wide.index.get_level_values("id"))
row_index = wide.groupby("id").cumcount().to_numpy()
x = np.full((len(labels), row_index.max() + 2, wide.shape[1]), np.nan, np.float32)
times = np.full(x.shape[:2], PERIOD_HOURS)
x[stay_index, row_index] = wide.to_numpy() / 2  # phases work best on values of about ±1
times[stay_index, row_index] = wide.index.get_level_values("time")
dt, y = np.diff(times, prepend=0), labels.to_numpy(np.float32)

# %% [markdown]
# ## The model
#
# With `per_channel=True`, `last` returns [stays, variables, features]. Time passes over the NaNs,
# so an old reading counts for less than a recent one.


# %%
class Classifier(nnx.Module):
    def __init__(self, variable_count: int, rngs: nnx.Rngs):
        self.memory = wfb.nnx.WaveMemory(
            variable_count, 16, per_channel=True, time_scale=12.0, rngs=rngs
        )
        self.head = nnx.Linear(16 * variable_count, 1, rngs=rngs)

    def __call__(self, x: jax.Array, dt: jax.Array) -> jax.Array:
        return self.head(self.memory.last(x, dt).reshape(len(x), -1))[:, 0]


@nnx.jit
def train_step(model: Classifier, optimizer: nnx.Optimizer, *batch: np.ndarray) -> None:
    def compute_loss(model: Classifier) -> jax.Array:
        x, dt, y = map(jnp.asarray, batch)
        return optax.sigmoid_binary_cross_entropy(model(x, dt), y).mean()

    optimizer.update(model, nnx.grad(compute_loss)(model))


model = nnx.jit(lambda: Classifier(x.shape[-1], nnx.Rngs(0)))()
optimizer = nnx.Optimizer(model, optax.adam(1e-2), wrt=nnx.Param)
for batch in rng.choice(training, (300, 64)):
    train_step(model, optimizer, x[batch], dt[batch], y[batch])

# %% [markdown]
# ## The score
#
# The AUROC is the probability that a positive stay scores above a negative one; chance is 0.5.

# %%
logits = np.asarray(nnx.jit(Classifier.__call__)(model, *map(jnp.asarray, (x[test], dt[test]))))
positive, negative = logits[y[test] == 1], logits[y[test] == 0]
auroc = scipy.stats.mannwhitneyu(positive, negative).statistic / (len(positive) * len(negative))
print(f"Test AUROC: {auroc:.3f}")
assert auroc > 0.75
