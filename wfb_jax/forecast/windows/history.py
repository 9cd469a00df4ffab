"""The rows before each origin. Nothing is filtered here: the network judges outliers and pauses."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from wfb_jax.forecast.windows.offsets import compute_offsets
from wfb_jax.forecast.windows.origins import Origins, get_first_rows
from wfb_jax.tracks.table import Tracks

MAX_HISTORY_ROWS = 512
RECENT_ROW_COUNT = 16
# The lag of each row of the pretrained model's window, oldest first: 16 rows that are spaced
# logarithmically, then the 16 latest. The weights are trained for these values.
WINDOW_LAGS = np.concatenate(
    [
        np.geomspace(MAX_HISTORY_ROWS - 1, RECENT_ROW_COUNT - 1, 17)[:-1].round().astype(np.int64),
        np.arange(RECENT_ROW_COUNT)[::-1],
    ]
)


class History(NamedTuple):
    """Rows in order of time. A short track is padded at the start with copies of its first row."""

    rows: np.ndarray  # [origins, rows]
    offsets: np.ndarray  # [origins, rows, coords] from the origin's latest row
    intervals: np.ndarray  # [origins, rows] before each row; 0 for the first row and its copies


def get_consecutive_lags(row_count: int) -> Int[np.ndarray, " rows"]:
    """Returns the lags of the latest `row_count` rows, oldest first."""
    return np.arange(row_count - 1, -1, -1)


def select_history_rows(
    tracks: Tracks, origins: Origins, lags: Int[np.ndarray, " rows"]
) -> Int[np.ndarray, "origins rows"]:
    """Returns the rows that lie `lags` rows before each origin, clipped to the track's start."""
    if origins.history_rows is not None:
        return origins.history_rows[:, np.maximum(origins.history_rows.shape[1] - 1 - lags, 0)]
    return np.maximum(origins.rows[:, None] - lags, get_first_rows(tracks, origins.rows)[:, None])


def gather_history(tracks: Tracks, origins: Origins, lags: Int[np.ndarray, " rows"]) -> History:
    rows = select_history_rows(tracks, origins, lags)
    times, intervals = tracks.t[rows], np.zeros(rows.shape)
    np.subtract(times[:, 1:], times[:, :-1], out=intervals[:, 1:])
    return History(rows, compute_offsets(tracks, origins.rows, rows), intervals)
