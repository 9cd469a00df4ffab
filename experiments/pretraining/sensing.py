"""Simulated sensors: when they report, and how they err.

Times are in steps of the paths' grid, relative to the window's last row.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from experiments.pretraining.paths import PathBank, SensorProfile
from experiments.pretraining.processes import STEP_COUNT
from wfb_jax.forecast.network.arrays import compute_lengths
from wfb_jax.forecast.network.window import LAG_GAPS, ROW_COUNT, Windows
from wfb_jax.forecast.windows.history import WINDOW_LAGS

TARGET_COUNT = 8
DRAW_COUNT = 640  # uniform values for one example
_ORIGIN_RANGE = (1900, 2800)  # steps
_MAX_BATCH_SIZE, _EXAMPLES_PER_VISIT = 1024, 16
_WARM_UP_STEPS = 50  # at the start of a path, where its filters have not settled
_LAGS = WINDOW_LAGS.astype(np.float32)

Scalar = Float[Array, ""]


class Example(NamedTuple):
    """One window with its labels."""

    window: Windows
    is_inlier: Array  # [rows]
    horizons: Array  # [targets]
    truth: Array  # [2, targets] with ordinary noise, but no outliers
    is_target: Array  # [targets] false beyond the end of the path


class Draws:
    """Hands out consecutive parts of one uniform vector, since each JAX draw compiles slowly."""

    def __init__(self, uniform: Float[Array, " draws"]):
        self._uniform, self._used_count = uniform, 0

    def take_uniform(self, *shape: int) -> Array:
        start, self._used_count = self._used_count, self._used_count + math.prod(shape)
        return self._uniform[start : self._used_count].reshape(shape)

    def take_flag(self, probability: float | Array, *shape: int) -> Array:
        return self.take_uniform(*shape) < probability

    def take_scale(self, low: float | Array, high: float | Array, *shape: int) -> Array:
        """Returns log-uniform values."""
        return low * jnp.exp(jnp.log(high / low) * self.take_uniform(*shape))

    def take_normal(self, *shape: int) -> Array:
        return 2**0.5 * jax.lax.erf_inv(1.99999 * (self.take_uniform(*shape) - 0.5))

    def take_optional_scale(
        self, probability: float | Array, low: float, high: float, default: float = 0.0
    ) -> Scalar:
        """Returns a log-uniform value with `probability`, and otherwise `default`."""
        return jnp.where(self.take_flag(probability), self.take_scale(low, high), default)


class Schedule(NamedTuple):
    """When a sensor reports."""

    intervals: Array  # [rows] before each row, as reported
    path_intervals: Array  # [rows] the same, without the part of a pause that the agent rested
    interval: Array  # [] the usual one at present
    is_regular: Array  # [] whether rows fall on the grid
    pause_row: Array  # [rows] true for the row after a pause


def simulate_examples(bank: PathBank, seed: int, count: int) -> Example:
    """Returns `count` examples as NumPy arrays, with the examples on the first axis."""
    rng, batch_size = np.random.default_rng(seed), min(count, _MAX_BATCH_SIZE)

    def observe_batch(start: int) -> Example:
        # Each batch takes consecutive paths, so its shapes do not depend on the size of the bank.
        paths = np.arange(start, start + batch_size, _EXAMPLES_PER_VISIT) // _EXAMPLES_PER_VISIT
        paths %= len(bank.positions)
        sensors = SensorProfile(*(values[paths] for values in bank.sensors))
        indices = np.arange(batch_size, dtype=np.int32) // _EXAMPLES_PER_VISIT
        uniform = rng.random((batch_size, DRAW_COUNT), np.float32)
        part = PathBank(bank.positions[paths], sensors, bank.noise_drift)
        return jax.device_get(_observe_paths(part, indices, uniform))

    batches = [observe_batch(start) for start in range(0, count, batch_size)]
    return jax.tree.map(lambda *arrays: np.concatenate(arrays)[:count], *batches)


@jax.jit
def _observe_paths(bank: PathBank, indices: Array, uniform: Array) -> Example:
    return jax.vmap(observe_path, in_axes=(None, 0, 0))(bank, indices, uniform)


def observe_path(bank: PathBank, index: Int[Array, ""], uniform: Float[Array, " draws"]) -> Example:
    """Returns a window of path `index` as a random sensor reports it, and its future."""
    draws = Draws(uniform)
    sensor = SensorProfile(*(values[index] for values in bank.sensors))
    origin = jnp.floor(_ORIGIN_RANGE[0] + draws.take_uniform() * np.ptp(_ORIGIN_RANGE).item())
    schedule = _draw_schedule(draws, sensor)
    horizons = _draw_horizons(draws, sensor, schedule)
    times = _accumulate_backwards(schedule.intervals)
    row_times = _accumulate_backwards(schedule.path_intervals)

    path_times = jnp.concatenate([row_times, horizons])
    path_times += _draw_timing_errors(draws, sensor) * schedule.interval
    # Some agents stay parked throughout. Without them, every long rest would end in a departure.
    is_parked = draws.take_flag(0.06)
    path_steps = origin + _change_speed(draws, path_times, schedule, row_times) * ~is_parked
    positions = _interpolate_series(bank.positions, index, path_steps)
    positions -= bank.positions[index, origin.astype(jnp.int32)][:, None]
    is_one_axis = jnp.all(positions[1] == 0) & (bank.positions[index, 0, 1] == 0)
    axis_mask = jnp.stack([1.0, 1.0 - is_one_axis])[:, None]
    positions = _apply_zoom(draws, sensor, positions, path_times / schedule.interval)
    errors, noise_level = _draw_noise(draws, sensor, bank, jnp.concatenate([times, horizons]))
    positions = _round_positions(draws, sensor, positions + errors) * axis_mask

    history, truth = positions[:, :ROW_COUNT], positions[:, ROW_COUNT:]
    offsets, is_outlier = _draw_outliers(draws, history, noise_level, schedule.interval)
    history += offsets * axis_mask

    row_count = jnp.where(is_parked, draws.take_scale(20.0, 2000.0), _draw_row_count(draws, sensor))
    is_row = (row_count > _LAGS) & (path_steps[:ROW_COUNT] >= _WARM_UP_STEPS)
    indices = jnp.maximum(jnp.arange(ROW_COUNT), ROW_COUNT - jnp.maximum(is_row.sum(), 1))
    window = Windows(
        times=times[indices],
        positions=history[:, indices],
        prior_speeds=jnp.exp(0.7 * draws.take_normal()),
        prior_intervals=schedule.interval * jnp.exp(0.3 * draws.take_normal()),
    )
    return Example(window, ~is_outlier, horizons, truth, path_steps[ROW_COUNT:] < STEP_COUNT - 1)


def _draw_schedule(draws: Draws, sensor: SensorProfile) -> Schedule:
    """Regular, thinned or irregular rows, with bursts, changes of rate, close pairs and pauses."""
    stride = draws.take_scale(1.0, sensor.max_stride + 0.01)
    stride = jnp.round(stride * draws.take_optional_scale(0.12, 2, 16, default=1))
    irregularity = draws.take_optional_scale(sensor.irregular_fraction, 0.03, 1.2)
    variation = jnp.exp(irregularity * draws.take_normal(ROW_COUNT) / np.sqrt(LAG_GAPS))
    drop_rate = draws.take_optional_scale(0.08 + 0.3 * sensor.irregular_fraction, 0.02, 0.6) + 1e-9
    dropped = jnp.floor(jnp.log(draws.take_uniform(ROW_COUNT) + 1e-7) / jnp.log(drop_rate))
    counts = LAG_GAPS + dropped + jnp.round((LAG_GAPS - 1) * drop_rate / (1 - drop_rate))

    burst_gap = jnp.round(draws.take_optional_scale(0.06, 4, 320) / stride)
    burst_size = jnp.floor(draws.take_scale(2.0, 12.0))
    phase = _LAGS + jnp.floor(draws.take_uniform() * burst_size)
    counts += burst_gap * ((phase + LAG_GAPS) // burst_size - phase // burst_size)

    rate_ratio = jnp.round(draws.take_optional_scale(0.1, 2, 70, default=1))
    is_before_change = draws.take_scale(0.7, 60.0) <= _LAGS
    has_slowed = draws.take_flag(0.6)
    intervals = (
        stride * counts * variation * jnp.where(is_before_change ^ has_slowed, rate_ratio, 1)
    )
    interval = stride * jnp.where(has_slowed, rate_ratio, 1)

    is_close = _select_row(draws, probability=0.05, max_lag=16.0)
    intervals *= jnp.where(is_close, draws.take_scale(2e-4, 0.2), 1)
    pause_row = _select_row(draws, probability=0.14, max_lag=200.0)
    pause = jnp.round(draws.take_scale(8.0, 1500.0))
    # An agent may rest for all of a pause, or for far longer than a path lasts.
    path_intervals = intervals + pause_row * pause * draws.take_flag(0.8)
    intervals += pause_row * pause * draws.take_optional_scale(0.35, 1, 200, default=1)
    return Schedule(intervals, path_intervals, interval, irregularity == 0, pause_row)


def _select_row(draws: Draws, *, probability: float, max_lag: float) -> Bool[Array, " rows"]:
    """With `probability`, marks one row. Recent rows are the most probable."""
    lag = jnp.floor(draws.take_scale(0.7, max_lag + 1) - 1).clip(0)
    return draws.take_flag(probability) & (lag >= _LAGS) & (lag < _LAGS + LAG_GAPS)


def _draw_row_count(draws: Draws, sensor: SensorProfile) -> Scalar:
    row_count = sensor.typical_rows * jnp.exp(1.2 * draws.take_normal())
    return jnp.floor(jnp.where(draws.take_flag(0.15), draws.take_scale(1.4, 12.0), row_count))


def _draw_horizons(
    draws: Draws, sensor: SensorProfile, schedule: Schedule
) -> Float[Array, " targets"]:
    is_long = draws.take_flag(0.45)
    longest = jnp.where(
        is_long, draws.take_scale(20.0, sensor.max_horizon), draws.take_scale(3.0, 25.0)
    )
    strata = np.arange(TARGET_COUNT, dtype=np.float32) + draws.take_uniform(TARGET_COUNT)
    horizons = longest * strata / TARGET_COUNT
    horizons = jnp.where(schedule.is_regular, jnp.ceil(horizons), horizons)
    shortest = draws.take_optional_scale(0.3, 0.02, 1, default=1)
    first = jnp.where(draws.take_flag(0.5), shortest, horizons[0])
    return horizons.at[0].set(first) * schedule.interval


def _draw_timing_errors(draws: Draws, sensor: SensorProfile) -> Float[Array, " points"]:
    """Returns errors in intervals: jitter of the time stamps, and positions that are stale."""
    count = ROW_COUNT + TARGET_COUNT
    jitter = draws.take_normal(count) * jnp.exp(draws.take_uniform() * draws.take_normal(count))
    jitter *= draws.take_optional_scale(sensor.mistimed_fraction, 0.005, 0.25)
    stale_rate = draws.take_optional_scale(sensor.mistimed_fraction / 4, 0.02, 0.3)
    return jitter - draws.take_flag(stale_rate, count)


def _change_speed(
    draws: Draws,
    times: Float[Array, " points"],
    schedule: Schedule,
    row_times: Float[Array, " rows"],
) -> Float[Array, " points"]:
    """Maps times to steps of the path, with at most one departure, stop, sprint or slowdown."""
    is_past = draws.take_flag(0.7)
    change_time = schedule.interval * jnp.where(is_past, -1, 1) * draws.take_scale(0.3, 100.0)
    # Many trips begin during a pause.
    has_pause = schedule.pause_row.any() & draws.take_flag(0.3)
    pause_time = row_times - schedule.path_intervals * draws.take_uniform()
    change_time = jnp.where(has_pause, jnp.sum(pause_time * schedule.pause_row), change_time)
    slow_rate = draws.take_optional_scale(0.5, 0.1, 0.6)
    slow_rate = jnp.where(draws.take_flag(0.1) | has_pause, slow_rate, 1)
    is_speedup = draws.take_flag(0.55) | has_pause
    earlier_rate, later_rate = (
        jnp.where(is_speedup, slow_rate, 1),
        jnp.where(is_speedup, 1, slow_rate),
    )

    def warp_time(time: Array | float) -> Array:
        return (time - change_time) * jnp.where(time < change_time, earlier_rate, later_rate)

    return warp_time(times) - warp_time(0.0)


def _apply_zoom(
    draws: Draws, sensor: SensorProfile, positions: Float[Array, "2 points"], row_times: Array
) -> Float[Array, "2 points"]:
    """An approaching camera magnifies all motion, and moves agents away from the image centre."""
    rate = sensor.max_zoom_rate * draws.take_optional_scale(0.85, 0.15, 1)
    rate *= 0.6 + 0.35 * draws.take_normal()
    log_zoom = rate * row_times
    log_zoom = 3 * jnp.tanh(
        (log_zoom + 0.25 * draws.take_normal() * log_zoom**2 * (log_zoom > 0)) / 3
    )
    # The displacement at a constant speed that grows as exp(log_zoom).
    return positions * jnp.where(jnp.abs(log_zoom) > 1e-3, jnp.expm1(log_zoom) / log_zoom, 1)[None]


def _draw_noise(
    draws: Draws, sensor: SensorProfile, bank: PathBank, times: Float[Array, " points"]
) -> tuple[Float[Array, "2 points"], Scalar]:
    """Returns white, heavy-tailed and correlated errors, and the level of the white noise."""
    level = sensor.noise * jnp.where(
        draws.take_flag(0.1), draws.take_scale(1.0, 15.0), draws.take_scale(0.01, 1.0)
    )
    has_noise = ~draws.take_flag(sensor.noiseless_fraction)
    level *= has_noise
    tail_weight = draws.take_flag(0.5) * draws.take_uniform()
    sizes = level * jnp.exp(tail_weight * draws.take_normal(len(times)))
    drift_steps = draws.take_uniform() * STEP_COUNT + times * draws.take_scale(0.1, 6.0)
    drift = _interpolate_series(bank.noise_drift[None], 0, drift_steps % (STEP_COUNT - 1))
    drift *= has_noise * sensor.noise * draws.take_optional_scale(0.3, 0.03, 2)
    return sizes[None] * draws.take_normal(2, len(times)) + drift, level


def _round_positions(
    draws: Draws, sensor: SensorProfile, positions: Float[Array, "2 points"]
) -> Float[Array, "2 points"]:
    # In video, a slow agent takes several frames to cross a pixel.
    spacing = sensor.noise * jnp.where(
        draws.take_flag(0.35), draws.take_scale(1.0, 15.0), draws.take_scale(0.2, 3.0)
    )
    rounded = jnp.round(positions / spacing + draws.take_uniform(2, 1)) * spacing
    return jnp.where(draws.take_flag(sensor.rounded_fraction), rounded, positions)


def _draw_outliers(
    draws: Draws, history: Float[Array, "2 rows"], noise_level: Scalar, interval: Scalar
) -> tuple[Float[Array, "2 rows"], Bool[Array, " rows"]]:
    """Returns the offsets of bad fixes and of a lasting jump, and the mask of the bad fixes."""
    is_outlier = draws.take_flag(draws.take_optional_scale(0.12, 0.01, 0.15), ROW_COUNT)
    run_end = _select_row(draws, probability=0.1, max_lag=12.0)
    run_length = jnp.floor(draws.take_optional_scale(0.35, 2, 4, default=1))
    run_lags = _LAGS - jnp.sum(run_end * _LAGS)
    is_in_run = run_end.any() & (run_lags >= 0) & (run_lags < run_length)

    steps = jnp.sqrt(compute_lengths(jnp.diff(history[:, -9:], axis=1)))
    unit = jnp.where(draws.take_flag(0.7), steps.mean() ** 2, interval * 0.5) + 2 * noise_level
    unit = jnp.where(unit > 0, unit, 1)
    typical_size = jnp.where(
        draws.take_flag(0.8), draws.take_scale(4.0, 200.0), draws.take_scale(200.0, 1e5)
    )
    sizes = unit * jnp.maximum(typical_size * jnp.exp(0.7 * draws.take_normal(ROW_COUNT)), 3)
    angles = 2 * np.pi * draws.take_uniform(ROW_COUNT)
    is_shared = is_in_run & draws.take_flag(0.6)  # the fixes of a run often share one error
    angles, sizes = jnp.where(is_shared, angles[0], angles), jnp.where(is_shared, sizes[0], sizes)
    errors = sizes[None] * jnp.stack([jnp.cos(angles), jnp.sin(angles)])
    # A fix with a wrong time stamp lies on the track's own line, and looks like a sprint.
    along_track = (history[:, -1:] - history[:, -2:-1]) * draws.take_scale(2.0, 8.0)
    errors = jnp.where((is_in_run & draws.take_flag(0.12))[None], along_track, errors)

    # After a switch of identity or of sensor, all earlier rows lie elsewhere.
    jump_row = _select_row(draws, probability=0.03, max_lag=100.0)
    is_before_jump = jump_row.any() & (jnp.sum(jump_row * _LAGS) < _LAGS)
    is_outlier = (is_outlier | is_in_run) & errors.any(axis=0)
    return errors * is_outlier[None] + errors[:, 1:2] * is_before_jump[None], is_outlier


def _accumulate_backwards(intervals: Float[Array, " rows"]) -> Float[Array, " rows"]:
    """Returns the rows' times relative to the last, from the interval before each."""
    return -jnp.append(jnp.cumsum(intervals[:0:-1])[::-1], 0)


def _interpolate_series(
    series: Float[Array, "series steps 2"], index: int | Array, steps: Float[Array, " points"]
) -> Float[Array, "2 points"]:
    steps = steps.clip(0, STEP_COUNT - 1.001)
    before = steps.astype(jnp.int32)
    start, end = series[index, before].T, series[index, before + 1].T
    return start + (end - start) * (steps - before)[None]
