"""Default horizons: round multiples of the sampling interval, or round parts of a fit's horizon."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float

from wfb_jax.forecast.arguments import (
    TIME_TOLERANCE_FACTOR,
    check_max_horizon,
    parse_positive_duration,
)
from wfb_jax.tracks.table import Tracks
from wfb_jax.tracks.times import TimeFormat

DEFAULT_HORIZON_COUNT = 12
MIN_VIDEO_STEP = 0.1  # seconds; with a step of one frame, the forecast would last half a second
_FRAME_TOLERANCE = 0.05  # of a frame, and of the rows, for times in seconds to count as video
_STEP_TOLERANCE_FACTOR = 1.02  # 29.97 frames a second round like 30
_INTERVAL_TOLERANCE_FACTOR = 1.2  # a median interval of 70 s gives steps of 1 min, not 2 min

_DECIMAL_STEPS = np.outer(10.0 ** np.arange(-12, 16), [1, 2, 4, 5]).ravel()
_ROUND_SECONDS = np.concatenate(
    [
        _DECIMAL_STEPS[_DECIMAL_STEPS < 1].round(13),
        [1, 2, 3, 5, 10, 15, 20, 30],
        60 * np.array([1, 2, 3, 5, 10, 15, 20, 30]),
        3600 * np.array([1, 2, 3, 6, 12]),
        86_400 * _DECIMAL_STEPS[_DECIMAL_STEPS >= 1],
    ]
)


def compute_default_horizons(
    tracks: Tracks, time_format: TimeFormat, max_horizon: float | None = None
) -> Float[np.ndarray, " horizons"]:
    """Returns twelve round steps of about the median interval, or round steps to `max_horizon`."""
    time_format = detect_frame_rate(tracks, time_format)
    if max_horizon is not None:
        return _divide_horizon(max_horizon, time_format)
    intervals = tracks.compute_intervals()
    min_step = float(np.median(intervals)) if len(intervals) else 1.0
    if time_format.frame_rate is not None:
        min_step = max(min_step, MIN_VIDEO_STEP * time_format.units_per_second)
    step = round_step_up(min_step / _INTERVAL_TOLERANCE_FACTOR, time_format)
    return list_multiples(step, DEFAULT_HORIZON_COUNT)


def resolve_horizon(
    horizon: Any, tracks: Tracks, time_format: TimeFormat, max_horizon: float | None
) -> float:
    """Returns the user's `horizon`, or else a fit's `max_horizon`, or else the last default one."""
    duration = parse_positive_duration("horizon", horizon, time_format) or max_horizon
    duration = duration or float(compute_default_horizons(tracks, time_format)[-1])
    check_max_horizon(duration, max_horizon, time_format)
    return duration


def detect_frame_rate(tracks: Tracks, time_format: TimeFormat) -> TimeFormat:
    """Returns `time_format`, with a frame rate if the times are multiples of a short period."""
    intervals = tracks.compute_intervals()
    if time_format.frame_rate is not None or not len(intervals):
        return time_format
    period = float(np.median(intervals))
    frame_counts = intervals / period
    is_whole = np.abs(frame_counts - np.round(frame_counts)) < _FRAME_TOLERANCE
    is_video = period <= MIN_VIDEO_STEP * time_format.units_per_second
    if not is_video or is_whole.mean() <= 1 - _FRAME_TOLERANCE:
        return time_format
    frame_rate = float(f"{1 / period:.9g}")
    return dataclasses.replace(time_format, counts_frames=True, ticks_per_unit=frame_rate)


def round_step_up(min_step: float, time_format: TimeFormat) -> float:
    """Returns the shortest round duration from `min_step` on; in video, whole frames."""
    min_step, second = min_step / _STEP_TOLERANCE_FACTOR, time_format.units_per_second
    step = second * float(_ROUND_SECONDS[np.searchsorted(_ROUND_SECONDS[:-1], min_step / second)])
    if (frame_rate := time_format.frame_rate) is None:
        return step
    return max(round(step * frame_rate), int(np.ceil(min_step * frame_rate))) / frame_rate


def list_multiples(step: float, count: int) -> Float[np.ndarray, " horizons"]:
    """Returns 1 to `count` times `step`, rounded so that 3 × 0.4 is 1.2."""
    return np.array([float(f"{step * factor:.15g}") for factor in range(1, count + 1)])


def _divide_horizon(horizon: float, time_format: TimeFormat) -> Float[np.ndarray, " horizons"]:
    """Returns twelve steps if they are round, and otherwise fewer."""
    step = float(f"{horizon / DEFAULT_HORIZON_COUNT:.2g}")
    frame_count = 1.0 if time_format.frame_rate is None else step * time_format.frame_rate
    is_exact = np.isclose(step * DEFAULT_HORIZON_COUNT, horizon)
    if not (is_exact and np.isclose(frame_count, round(frame_count))):
        step = round_step_up(horizon / DEFAULT_HORIZON_COUNT, time_format)
    if step > horizon:
        return np.array([horizon])
    return list_multiples(step, int(horizon * TIME_TOLERANCE_FACTOR / step))
