"""Origins: the moments that forecasts start from."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from wfb_jax.tracks.search import find_last_at_or_before
from wfb_jax.tracks.table import Tracks

_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Origins(NamedTuple):
    """Moments to forecast from. A forecast uses no row after its origin's time."""

    rows: np.ndarray  # [origins] the latest known row of the track
    times: np.ndarray  # [origins] at or after the time of that row
    history_rows: np.ndarray | None = None  # [origins, history] to use in place of the latest rows
    max_horizons: np.ndarray | None = None  # [origins] limits on the horizons to train on or score

    @classmethod
    def from_rows(cls, tracks: Tracks, rows: Int[np.ndarray, " origins"]) -> "Origins":
        return cls(rows, tracks.t[rows])

    @classmethod
    def from_all_rows(cls, tracks: Tracks) -> "Origins":
        return cls(np.arange(len(tracks.t)), tracks.t)

    def select(self, index: np.ndarray | slice) -> "Origins":
        return Origins._make(None if values is None else values[index] for values in self)

    def subsample(self, max_count: int) -> "Origins":
        """Returns all origins, or one from each of `max_count` equal strata if there are more."""
        if len(self.rows) <= max_count:
            return self
        bounds = np.arange(max_count + 1) * len(self.rows) // max_count
        steps = np.diff(bounds) * compute_phases(np.arange(max_count))
        return self.select(bounds[:-1] + steps.astype(np.int64))


def compute_phases(indices: Int[np.ndarray, " count"]) -> Float[np.ndarray, " count"]:
    """Returns a low-discrepancy sequence in [0, 1): the fraction of a stratum at which to sample.

    A constant fraction would alias. For tracks of equal length, it can take the same row of each.
    """
    return indices * _GOLDEN_RATIO % 1


def get_first_rows(tracks: Tracks, rows: Int[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape"]:
    """Returns the first row of the track of each of `rows`."""
    return tracks.bounds[tracks.track[rows]]


def get_last_rows(tracks: Tracks) -> Int[np.ndarray, " tracks"]:
    return tracks.bounds[1:] - 1


def find_latest_rows(
    tracks: Tracks, track_indices: Int[np.ndarray, " count"], times: np.ndarray
) -> Int[np.ndarray, " count"]:
    """Returns each track's last row at or before its time; the row before the track if none is."""
    return find_last_at_or_before(tracks.t, tracks.bounds, track_indices, times)
