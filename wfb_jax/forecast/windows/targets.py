"""The rows after each origin that a fit trains on and a backtest scores."""

import numpy as np
from jaxtyping import Float, Int

from wfb_jax.forecast.arguments import TIME_TOLERANCE_FACTOR
from wfb_jax.forecast.windows.origins import (
    Origins,
    compute_phases,
    find_latest_rows,
    get_first_rows,
)
from wfb_jax.tracks.table import Tracks

MAX_TARGET_COUNT = 12  # for each origin, so that the cost does not grow with the sampling rate


def count_future_rows(
    tracks: Tracks, origins: Origins, horizon: float
) -> Int[np.ndarray, " origins"]:
    """Returns how many rows follow each origin within `horizon` and its own `max_horizons`."""
    limits = horizon if origins.max_horizons is None else np.minimum(origins.max_horizons, horizon)
    end_times = origins.times + limits * TIME_TOLERANCE_FACTOR
    return find_latest_rows(tracks, tracks.track[origins.rows], end_times) - origins.rows


def filter_origins_with_future(tracks: Tracks, origins: Origins, horizon: float) -> Origins:
    return origins.select(count_future_rows(tracks, origins, horizon) > 0)


def select_target_rows(
    tracks: Tracks, origins: Origins, horizon: float
) -> Int[np.ndarray, "origins targets"]:
    """Returns the rows after each origin within `horizon`, padded with the origin's row.

    Of more than `MAX_TARGET_COUNT` rows, it takes the next one and one from each later of that
    many equal strata. The phase within the strata changes from row to row, so that every horizon
    occurs.
    """
    future_counts = count_future_rows(tracks, origins, horizon)[:, None]
    phases = compute_phases(origins.rows - get_first_rows(tracks, origins.rows))[:, None]
    stratum_sizes = np.maximum(future_counts / MAX_TARGET_COUNT, 1)
    steps = 1 + ((np.arange(MAX_TARGET_COUNT) + phases) * stratum_sizes).astype(np.int64)
    steps[:, 0] = 1
    return origins.rows[:, None] + np.where(steps <= future_counts, steps, 0)


def compute_target_horizons(
    tracks: Tracks, origins: Origins, target_rows: Int[np.ndarray, "origins targets"]
) -> Float[np.ndarray, "origins targets"]:
    """Returns the time from each origin to its `target_rows`; 0 for padding."""
    return np.maximum(tracks.t[target_rows] - origins.times[:, None], 0)
