"""The horizon and the history length of a fit, where the user gives none."""

import numpy as np
from jaxtyping import Float

from wfb_jax.errors import WfbError
from wfb_jax.forecast.arguments import TIME_TOLERANCE_FACTOR, describe_duration
from wfb_jax.forecast.fitting.holdout import MIN_TRACKS_TO_HOLD_OUT
from wfb_jax.forecast.windows import horizons
from wfb_jax.tracks.table import Tracks, compute_max_gap
from wfb_jax.tracks.times import TimeFormat

MAX_HORIZON_INTERVALS = 75  # median intervals in the default horizon
HISTORY_RANGE = (8, 16)


def compute_default_horizon(tracks: Tracks, time_format: TimeFormat) -> float:
    """Returns half of a typical track's duration, or a quarter if only ends are held out."""
    durations, interval = _compute_durations(tracks, 0.0), np.median(tracks.compute_intervals())
    duration = np.median(durations)
    fraction = 0.5 if len(tracks.agent_id) >= MIN_TRACKS_TO_HOLD_OUT else 0.25
    horizon = float(
        np.clip(fraction * duration, min(2 * interval, duration), MAX_HORIZON_INTERVALS * interval)
    )
    step = horizons.round_step_up(
        horizon / horizons.DEFAULT_HORIZON_COUNT, horizons.detect_frame_rate(tracks, time_format)
    )
    step_count = int(np.ceil(horizon / TIME_TOLERANCE_FACTOR / step))
    rounded = float(horizons.list_multiples(step, step_count)[-1])
    return rounded if rounded <= durations.max() * TIME_TOLERANCE_FACTOR else horizon


def compute_default_history(tracks: Tracks, horizon: float) -> int:
    """Returns the number of rows in half of `horizon`. Adding 0.25 makes the floor stable."""
    return int(np.clip(horizon / 2 / np.median(tracks.compute_intervals()) + 0.25, *HISTORY_RANGE))


def check_horizon(tracks: Tracks, horizon: float, time_format: TimeFormat) -> None:
    """Refuses a horizon that is longer than every track."""
    longest = float(_compute_durations(tracks, horizon * TIME_TOLERANCE_FACTOR).max())
    if horizon > longest * TIME_TOLERANCE_FACTOR:
        raise WfbError(
            f"The horizon of {describe_duration(horizon, time_format)} is longer than any track; "
            f"the longest lasts {describe_duration(longest, time_format)}. Use a shorter horizon "
            "or longer tracks."
        )


def _compute_durations(tracks: Tracks, min_pause: float) -> Float[np.ndarray, " rows"]:
    """Returns the duration of each row's segment between pauses, for segments of several rows."""
    pause = max(compute_max_gap(tracks.compute_intervals()), min_pause)
    is_start = np.r_[True, (np.diff(tracks.track) != 0) | (np.diff(tracks.t) > pause)]
    starts = np.flatnonzero(is_start)
    row_counts = np.diff(starts, append=len(tracks.t))
    durations = tracks.t[starts + row_counts - 1] - tracks.t[starts]
    return np.repeat(durations, row_counts * (row_counts > 1))
