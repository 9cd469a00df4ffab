"""The windows of the paper and of the published benchmarks, as row indices into the tracks."""

import numpy as np
from jaxtyping import Float, Int

from wfb_jax.tracks.table import Tracks

# The paper's protocol: 8 observed rows, 1 to 3 rows apart, and the 12 rows that follow.
OBSERVED_LENGTH = 8
PREDICTED_LENGTH = 12
MAX_SKIP = 3
DRAWS_PER_START = 2

Rows = Int[np.ndarray, "windows steps"]


def count_required_rows(observed_length: int, predicted_length: int) -> int:
    """The number of consecutive rows that the longest irregular window spans."""
    return (observed_length - 1) * MAX_SKIP + 1 + predicted_length


def sample_irregular_windows(
    tracks: Tracks,
    seed: int,
    max_gap: float = np.inf,
    observed_length: int = OBSERVED_LENGTH,
    predicted_length: int = PREDICTED_LENGTH,
) -> Rows:
    """The paper's windows: from every start row, two draws of rows that lie 1 to 3 rows apart.

    Starts leave room for the longest draw and the targets, so at the default lengths a track of
    n rows gives 2·max(0, n − 33) windows. No window spans an interval above `max_gap` seconds.
    """
    length = count_required_rows(observed_length, predicted_length)
    starts = np.repeat(_find_start_rows(tracks, length, max_gap), DRAWS_PER_START)
    shape = len(starts), observed_length
    rows = np.random.default_rng(seed).integers(1, MAX_SKIP + 1, shape, dtype=np.int32)
    rows[:, 0] = starts
    return np.cumsum(rows, axis=1, out=rows)


def build_regular_windows(tracks: Tracks, observed: int, predicted: int, stride: int = 1) -> Rows:
    """Every `stride`-th sequence of `observed` consecutive rows with `predicted` rows after it."""
    starts = _find_start_rows(tracks, observed + predicted, np.inf)
    starts = starts[(starts - tracks.bounds[tracks.track[starts]]) % stride == 0]
    return starts[:, None] + np.arange(observed, dtype=np.int32)


def get_target_rows(
    observed: Rows, predicted: int = PREDICTED_LENGTH
) -> Int[np.ndarray, "windows predicted"]:
    """The `predicted` consecutive rows that follow each window."""
    return observed[:, -1:] + np.arange(1, predicted + 1, dtype=np.int32)


def compute_intervals(
    t: Float[np.ndarray, " rows"], observed: Rows
) -> Float[np.ndarray, "windows steps"]:
    """Δt before each observed row (29), and 0 for the first. Subtracts in float64."""
    dt = np.zeros(observed.shape, np.float32)
    for i in range(1, observed.shape[1]):  # a column at a time keeps float64 copies small
        dt[:, i] = t[observed[:, i]] - t[observed[:, i - 1]]
    return dt


def _find_start_rows(tracks: Tracks, length: int, max_gap: float) -> Int[np.ndarray, " starts"]:
    """The rows that begin `length` rows of one track with no interval above `max_gap`."""
    is_boundary = (np.diff(tracks.track) != 0) | (np.diff(tracks.t) > max_gap)
    segment = np.r_[0, np.cumsum(is_boundary)]
    end_segment = segment[length - 1 :]
    return np.flatnonzero(segment[: len(end_segment)] == end_segment).astype(np.int32)
