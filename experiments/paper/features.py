"""The paper's inputs: position or motion features, and real, shuffled or constant intervals.

Leading values that are undefined (Δt₁, v₁, a₁, a₂) are 0 after standardising, and are excluded
from statistics and shuffles.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, ScalarLike

from experiments.config_values import INTERVAL_CONDITIONS
from experiments.paper import windows
from wfb_jax.tracks.table import Tracks

DERIVATIVE_ORDERS = {"position": 0, "motion": 2}
_CHUNK_SIZE = 16_384  # windows per chunk, so that the float64 copies stay within a few MB

Intervals = Float[np.ndarray, "windows steps"]
ModelInputs = tuple[Float[Array, "batch steps features"], Float[Array, "batch steps"]]


class Statistics(NamedTuple):
    """Means and standard deviations over the training windows."""

    mean: Any  # [3, coords]: position, velocity, acceleration
    std: Any
    dt_mean: Any
    dt_std: Any


class WindowArrays(NamedTuple):
    """All windows of one split, as row indices. Features are computed one batch at a time."""

    pos: Any  # [rows, coords]
    observed: Any  # [windows, steps] row indices
    dt: Any  # [windows, steps] seconds
    shuffled_dt: Any  # [windows, steps] seconds, permuted within each window
    statistics: Statistics


class Windows(NamedTuple):
    """The observations of some windows, before standardising."""

    pos: Any  # [windows, steps, coords]
    dt: Any  # [windows, steps] true intervals, for the motion features
    model_dt: Any  # [windows, steps] the model's Δt input, after the interval condition


def compute_differences(pos: Any, dt: Any, order: int) -> list[Any]:
    """Position and its first `order` backward differences (30)–(32), each one step shorter."""
    series = [pos]
    for i in range(1, order + 1):
        series.append((series[-1][:, 1:] - series[-1][:, :-1]) / dt[:, i:, None])
    return series


def compute_statistics(tracks: Tracks, observed: windows.Rows, dt: Intervals) -> Statistics:
    """The statistics of the given training windows, accumulated in float64."""
    centre = tracks.pos.mean(axis=0)  # avoids cancellation in the squares of large coordinates
    sums, squares = np.zeros((2, 4, len(centre)))  # of position, velocity, acceleration and Δt
    for start in range(0, len(observed), _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        series = compute_differences(
            tracks.pos.take(observed[chunk], axis=0) - centre, dt[chunk], 2
        )
        for i, x in enumerate([*series, dt[chunk, 1:, None].astype(float)]):
            step_count = max(x.shape[1], 1)  # two observations have no acceleration
            sums[i] += np.einsum("wsc->c", x) / step_count
            squares[i] += np.einsum("wsc,wsc->c", x, x) / step_count
    mean, square = sums / len(observed), squares / len(observed)
    std = np.sqrt(np.maximum(square - mean**2, 0))
    std = np.where(std > 1e-6 * np.abs(mean), std, 1)  # a constant standardises to zero
    mean[0] += centre
    mean, std = mean.astype(np.float32), std.astype(np.float32)
    return Statistics(mean=mean[:3], std=std[:3], dt_mean=mean[3, 0], dt_std=std[3, 0])


def apply_interval_condition(dt: Intervals, condition: str, mean: float, seed: int) -> Intervals:
    """Δt unchanged ("real"), permuted within each window, or replaced by the training `mean`."""
    if condition == "real":
        return dt
    model_dt = dt.copy()
    if condition == "shuffled":
        np.random.default_rng(seed).permuted(dt[:, 1:], axis=1, out=model_dt[:, 1:])
    else:
        model_dt[:, 1:] = mean
    return model_dt


def gather_windows(
    data: WindowArrays, batch: Int[Array, " batch"], condition_index: ScalarLike = 0
) -> Windows:
    """The windows `batch`. `condition_index` indexes `INTERVAL_CONDITIONS`, and may be traced."""
    dt = data.dt[batch]
    model_dt = jnp.where(
        condition_index == INTERVAL_CONDITIONS.index("shuffled"), data.shuffled_dt[batch], dt
    )
    model_dt = jnp.where(
        condition_index == INTERVAL_CONDITIONS.index("constant"), data.statistics.dt_mean, model_dt
    )
    return Windows(data.pos[data.observed[batch]], dt, model_dt)


def standardize_windows(
    observed: Windows, statistics: Statistics, features: str, *, true_intervals: bool = False
) -> ModelInputs:
    """The standardised features and intervals that a model receives.

    With `true_intervals`, Δt is only divided by its mean, so that its sums are still ages.
    """
    series = compute_differences(observed.pos, observed.dt, DERIVATIVE_ORDERS[features])
    x = [
        jnp.pad(
            (values - statistics.mean[i, None, None]) / statistics.std[i, None, None],
            ((0, 0), (i, 0), (0, 0)),
        )
        for i, values in enumerate(series)
    ]
    dt = observed.model_dt[:, 1:]
    if true_intervals:
        dt = dt / statistics.dt_mean
    else:
        dt = (dt - statistics.dt_mean) / statistics.dt_std
    return jnp.concatenate(x, axis=-1), jnp.pad(dt, ((0, 0), (1, 0)))


def build_inputs(data: WindowArrays, batch: Int[Array, " batch"], features: str) -> ModelInputs:
    """The standardised inputs of the windows `batch`, with their real intervals."""
    return standardize_windows(gather_windows(data, batch), data.statistics, features)


def gather_targets(
    data: WindowArrays,
    batch: Int[Array, " batch"],
    predicted_length: int = windows.PREDICTED_LENGTH,
) -> Float[Array, "batch predicted coords"]:
    """The absolute, unscaled positions that follow the windows `batch`."""
    return data.pos[data.observed[batch, -1:] + jnp.arange(1, predicted_length + 1)[None]]
