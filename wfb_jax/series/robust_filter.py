"""The Kalman filter for real data, which has outliers, level shifts and a changing scale.

- The scale is a running mean of the squared standardised innovations. It multiplies every
  variance, so it changes the intervals but not the Kalman gain.
- An innovation beyond `OUTLIER_THRESHOLD` standard deviations gets additional noise variance.
- If the next innovation exceeds the threshold on the same side, the level has shifted.

All three use earlier rows only. Their result is a linear Gaussian model, `Observations`, to which
the exact likelihood and smoother apply.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from wfb_jax.core import kalman_filter as kalman
from wfb_jax.core.kalman_filter import KernelParams, Observations, Scalar
from wfb_jax.kernels.sequential_scan import scan_rows
from wfb_jax.series.column import Column
from wfb_jax.series.kernel import pad_waves

OUTLIER_THRESHOLD = 4.0
RECENT_SCALE_ROWS = 48  # the time constant of the recent scale
RECENT_SCALE_WEIGHT = 0.7  # the remainder is the mean over the whole series
PRIOR_SCALE_HALF_LIFE = 2  # in rows; a new series starts at the scale of the fit
MAX_SHIFT_VARIANCE_RATIO = 100.0  # of the innovation's variance; it bounds the rounding error
CHUNK_ROWS = 4096  # one compiled program serves every length
_STATE_SAMPLES = 16

# An event is (time, interval, value). A NaN value is a query, which changes no state.
Events = Float[np.ndarray, "events 3"]


class FilterOutput(NamedTuple):
    """The forecast for each row or query, from the earlier rows, and the filter's adjustments."""

    mean: np.ndarray
    variance: np.ndarray  # at a scale of 1
    squared_scale: np.ndarray
    excess: np.ndarray  # of the latest row's innovation, beyond the outlier threshold
    offset: np.ndarray  # the series' first value plus its level shifts
    noise_variance: np.ndarray  # as in `Observations`
    level_variance: np.ndarray

    def standardize_errors(self, values: np.ndarray) -> np.ndarray:
        return (values - self.mean) / np.sqrt(self.variance * self.squared_scale)


class _Statistics(NamedTuple):
    offset: Scalar
    excess: Scalar
    row_count: Scalar  # since the first non-zero innovation
    overall_squared_scale: Scalar
    recent_squared_scale: Scalar


@contextlib.contextmanager
def enable_float64_on_cpu() -> Iterator[None]:
    """The filter is sequential and its state is small, so a GPU has nothing to parallelize."""
    has_cpu = "cpu" in (jax.config.values["jax_platforms"] or "cpu")
    with jax.enable_x64(True), jax.default_device("cpu" if has_cpu else None):
        yield


def filter_rows(params: KernelParams, column: Column) -> FilterOutput:
    """Forecasts each row of `column` from the earlier rows of its series."""
    return FilterOutput(*_filter_events(params, _build_events(column), CHUNK_ROWS)[0].T)


def forecast_queries(
    params: KernelParams, column: Column, origin_rows: np.ndarray, horizons: np.ndarray
) -> FilterOutput:
    """Forecasts `horizons[i]` after the row `origin_rows[i]`, from the rows up to that one."""
    rows, order = _build_events(column), np.argsort(origin_rows, kind="stable")
    queries = np.column_stack([rows[origin_rows, 0] + horizons, horizons, horizons * np.nan])
    events = np.insert(rows, origin_rows[order] + 1, queries[order], axis=0)
    event_indices = np.empty_like(order)
    event_indices[order] = origin_rows[order] + 1 + np.arange(len(order))
    outputs = _filter_events(params, events[: event_indices.max(initial=0) + 1], CHUNK_ROWS)[0]
    return FilterOutput(*outputs[event_indices].T)


def measure_wave_amplitudes(params: KernelParams, column: Column) -> np.ndarray:
    """Returns the root mean square of each wave's |ψ|, at times spread over `column`.

    A persistent wave is one sample of its distribution, so this is more precise than its A.
    """
    chunk_size, wave_count = len(column.times) // _STATE_SAMPLES + 1, len(params.wave_omega)
    states = jax.device_get(_filter_events(params, _build_events(column), chunk_size)[1][1:])
    moments = np.mean([state.mean**2 + np.diag(state.covariance) for state in states], axis=0)
    wave_moments = moments[kalman.count_states(params) - 2 * wave_count :]
    return np.sqrt(wave_moments.reshape(-1, 2).sum(axis=1))[:wave_count]


def build_observations(column: Column, output: FilterOutput) -> Observations:
    """Returns the linear model's rows, with the adjustments that `filter_rows` made."""
    return Observations(
        time=column.compute_elapsed_times(),
        interval=column.compute_intervals(),
        value=column.values - output.offset,
        noise_variance=output.noise_variance,
        level_variance=output.level_variance,
    )


def pad_rows(array: np.ndarray, row_count: int) -> np.ndarray:
    padding = np.full((row_count - len(array), *array.shape[1:]), np.nan)
    return np.concatenate([array, padding])


def _build_events(column: Column) -> Events:
    return np.column_stack(
        [column.compute_elapsed_times(), column.compute_intervals(), column.values]
    )


def _filter_events(
    params: KernelParams, events: Events, chunk_size: int
) -> tuple[np.ndarray, list[kalman.Gaussian]]:
    """Returns the fields of `FilterOutput` for each event, and the state after each chunk."""
    params = pad_waves(params)
    state_count = kalman.count_states(params)
    gaussian = kalman.Gaussian(np.zeros(state_count), np.zeros((state_count, state_count)))
    state, outputs, gaussians = (gaussian, np.zeros(len(_Statistics._fields))), [], []
    with enable_float64_on_cpu():
        for start in range(0, max(len(events), 1), chunk_size):
            chunk = events[start : start + chunk_size]
            state, output = _filter_chunk(params, state, pad_rows(chunk, CHUNK_ROWS), len(chunk))
            outputs.append(np.asarray(output)[: len(chunk)])
            gaussians.append(state[0])
    return np.concatenate(outputs), gaussians


@jax.jit
def _filter_chunk(params: KernelParams, state: tuple, events: Array, count: Array) -> tuple:
    model = kalman.build_model(params)
    return scan_rows(lambda state, event: _filter_event(model, state, event), state, events, count)


def _filter_event(model: kalman.StateSpaceModel, state: tuple, event: Array) -> tuple[tuple, Array]:
    """Filters one row or query. A query returns `state` unchanged."""
    (gaussian, previous), (time, interval, value) = state, event
    initial = jnp.stack(_Statistics(value, *jnp.zeros(4)))
    statistics = _Statistics(*jnp.where(jnp.isinf(interval), initial, previous))
    prior = kalman.propagate_state(model, gaussian, kalman.compute_transition(model, interval))
    prediction = kalman.predict_observation(model, prior, kalman.compute_loading(model, time))
    mean, variance = prediction.mean + statistics.offset, prediction.variance
    squared_scale = _compute_squared_scale(statistics)

    innovation, threshold = value - mean, OUTLIER_THRESHOLD * jnp.sqrt(variance * squared_scale)
    clipped = jnp.clip(innovation, -threshold, threshold)
    excess = innovation - clipped
    # The part of the excess that the previous row also had is a level shift. The rest is noise.
    confirmed = jnp.clip(
        excess, jnp.minimum(statistics.excess, 0), jnp.maximum(statistics.excess, 0)
    )
    level_variance = jnp.minimum(confirmed**2 / squared_scale, MAX_SHIFT_VARIANCE_RATIO * variance)
    required_variance = variance * ((clipped + (excess - confirmed)) / threshold) ** 2
    noise_variance = jnp.maximum(required_variance - variance - level_variance, 0.0)

    offset = statistics.offset + confirmed
    prior, prediction = kalman.add_variances(prior, prediction, level_variance, noise_variance)
    posterior = kalman.update_state(prior, prediction, value - offset)
    updated = _update_scale(statistics, clipped**2 / variance)._replace(
        offset=offset, excess=excess - confirmed
    )
    state = jax.tree.map(
        lambda old, new: jnp.where(jnp.isnan(value), old, new),
        state,
        (posterior, jnp.stack(updated)),
    )
    adjustments = statistics.excess, offset, noise_variance, level_variance
    return state, jnp.stack([mean, variance, squared_scale, *adjustments])


def _compute_squared_scale(statistics: _Statistics) -> Scalar:
    estimate = RECENT_SCALE_WEIGHT * statistics.recent_squared_scale
    estimate += (1 - RECENT_SCALE_WEIGHT) * statistics.overall_squared_scale
    return estimate ** (1 - 0.5 ** (statistics.row_count / PRIOR_SCALE_HALF_LIFE))


def _update_scale(statistics: _Statistics, squared_innovation: Scalar) -> _Statistics:
    """A series that has been constant so far has no scale of its own."""
    count = statistics.row_count + ((statistics.row_count > 0) | (squared_innovation > 0))
    overall, recent = statistics.overall_squared_scale, statistics.recent_squared_scale
    return statistics._replace(
        row_count=count,
        overall_squared_scale=overall + (squared_innovation - overall) / jnp.maximum(count, 1),
        recent_squared_scale=recent
        + (squared_innovation - recent) / jnp.clip(count, 1, RECENT_SCALE_ROWS),
    )
