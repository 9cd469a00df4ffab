"""A scale for tracks that have none, from the other tracks of their source."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from wfb_jax.forecast.windows.offsets import count_ground_coords
from wfb_jax.forecast.windows.origins import Origins, get_first_rows, get_last_rows
from wfb_jax.metrics import compute_norms
from wfb_jax.tracks.search import find_last_at_or_before
from wfb_jax.tracks.table import PAUSE_FACTOR, Tracks

_SPAN = 3  # intervals; a track's speed is the lowest over so many, because a bad fix spoils two


def estimate_prior_scales(tracks: Tracks, origins: Origins) -> Float[np.ndarray, "origins 2"]:
    """Returns the mean speed and interval of the moving tracks of each origin's source, or NaN.

    Only rows up to an origin's time count. A row stands for its track until the next row, or for
    `PAUSE_FACTOR` of its intervals. A speed has the weight of its square root, so that the jitter
    of parked tracks counts little.
    """
    end_times = np.append(tracks.t[1:], np.inf)
    end_times[get_last_rows(tracks)] = np.inf
    rows = np.flatnonzero((tracks.t <= origins.times.max()) & (end_times > origins.times.min()))
    rows = rows[rows > get_first_rows(tracks, rows)]
    step_ends = np.maximum(rows - np.arange(_SPAN)[:, None], get_first_rows(tracks, rows) + 1)
    points = tracks.points[:, : count_ground_coords(tracks) + (tracks.degrees is not None)]
    intervals = tracks.t[step_ends] - tracks.t[step_ends - 1]
    speeds = (compute_norms(points[step_ends] - points[step_ends - 1]) / intervals).min(axis=0)
    is_moving = speeds > 0
    rows, speeds, intervals = rows[is_moving], speeds[is_moving], intervals.min(axis=0)[is_moving]
    if not len(rows):
        return np.full((len(origins.rows), 2), np.nan)

    # Running sums over two events for each row: it becomes current, and it expires.
    terms = np.column_stack([np.ones(len(rows)), np.log(intervals), speeds**0.5, speeds**1.5])
    expiry_times = np.minimum(end_times[rows], tracks.t[rows] + PAUSE_FACTOR * intervals)
    scenes, times = (
        np.tile(tracks.scene[tracks.track[rows]], 2),
        np.r_[tracks.t[rows], expiry_times],
    )
    order = np.lexsort((times, scenes))
    # Each source has its own sums, so that rounding errors stay within it.
    sums = (
        pd.DataFrame(np.vstack([terms, -terms])[order]).groupby(scenes[order]).cumsum().to_numpy()
    )
    bounds = np.searchsorted(scenes[order], np.arange(tracks.scene.max() + 2))
    origin_scenes = tracks.scene[tracks.track[origins.rows]]
    events = find_last_at_or_before(times[order], bounds, origin_scenes, origins.times)
    is_known = (events >= bounds[origin_scenes]) & (sums[events][:, [0, 2, 3]] > 0).all(axis=1)
    counts, log_intervals, weights, weighted_speeds = np.where(is_known, sums[events].T, np.nan)
    return np.column_stack([weighted_speeds / weights, np.exp(log_intervals / counts)])
