"""Windows of tracks, and their conversion to their own units of time and length."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from wfb_jax.forecast.network.arrays import (
    RESOLUTION,
    Tensor,
    average_rows,
    compute_lengths,
    get_namespace,
    materialize_arrays,
    shift_rows,
)
from wfb_jax.forecast.windows.history import RECENT_ROW_COUNT, WINDOW_LAGS

ROW_COUNT = len(WINDOW_LAGS)
# The number of the track's intervals that the step to each row of a window spans.
LAG_GAPS = -np.diff(WINDOW_LAGS, prepend=WINDOW_LAGS[0] + 1).astype(np.float32)
RECENT_ROWS = slice(-RECENT_ROW_COUNT, None)
_MIN_STEP = 1e-6  # of the previous unit of length; a smaller step is float32 rounding
_MAX_AGE = 1e8  # in the unit of time; its square must fit in float32
# In the unit of length, older rows count only if the recent ones never moved.
_ROW_WEIGHTS = np.where(WINDOW_LAGS < RECENT_ROW_COUNT, 1, 1e-3).astype(np.float32)[:, None]
_ROW_INDICES = np.arange(ROW_COUNT, dtype=np.int32)[:, None]


class Windows(NamedTuple):
    """Each track's rows at `WINDOW_LAGS`, padded at the start with copies of its first row.

    All are float32. Any unit and any offset will do, but precision is best if zero is near the
    latest rows.
    """

    times: Tensor  # [rows, batch]
    positions: Tensor  # [2, rows, batch]
    prior_speeds: Tensor  # [batch] the scale of a track that never moved
    prior_intervals: Tensor  # [batch] the unit of time of a track with one row

    @property
    def mask(self) -> Bool[Tensor, "rows batch"]:
        """False for padding."""
        is_distinct = self.times[1:] > self.times[:-1]
        xp = get_namespace(is_distinct)
        return xp.concatenate([is_distinct, xp.ones_like(is_distinct[:1])])


class Rows(NamedTuple):
    """The rows of windows, in their own units."""

    ages: Tensor  # [rows, batch] the time before the window's last row
    intervals: Tensor  # [rows, batch] before each row
    positions: Tensor  # [2, rows, batch]
    steps: Tensor  # [2, rows, batch] to each row; zero in the padding
    mask: Tensor  # [rows, batch] 1 for a row and 0 for padding

    @property
    def step_mask(self) -> Float[Tensor, "rows batch"]:
        """1 for the rows that follow another row."""
        xp = get_namespace(self.mask)
        return xp.concatenate([xp.zeros_like(self.mask[:1]), self.mask[:-1]])


def normalize_windows(windows: Windows) -> tuple[Rows, Tensor, Tensor]:
    """Returns the rows, their unit of time, and their unit of length (0 if they never moved).

    The unit of time is the geometric mean of the recent intervals.
    """
    xp, (times, positions, *_) = get_namespace(windows.times), windows
    recent = times[1 - RECENT_ROW_COUNT :] - times[-RECENT_ROW_COUNT:-1]
    mean_logs = average_rows(xp.log(xp.where(recent > 0, recent, 1)), recent > 0)
    time_units = xp.where(times[-1] > times[-2], xp.exp(mean_logs), windows.prior_intervals)
    ages = xp.minimum((times[-1:] - times) / time_units[None], _MAX_AGE)
    # Squares of lengths could overflow in the user's unit.
    extents = xp.abs(positions - positions[:, -1:]).max(axis=(0, 1))
    positions = positions / xp.where(extents > 0, extents, 1)[None, None]
    rows, step_lengths = _build_rows(ages, positions, windows.mask)
    return rows, time_units, step_lengths * extents


def select_rows(rows: Rows, is_kept: Bool[Tensor, "rows batch"]) -> tuple[Rows, Tensor, Tensor]:
    """Returns the kept rows with a new origin and unit of length, then that origin and unit.

    The origin is the last kept row. The unit is 0 if the kept rows never moved.
    """
    xp = get_namespace(is_kept)
    first_indices = ROW_COUNT - is_kept.sum(axis=0, keepdims=True, dtype=np.int32)
    order = xp.sort(_ROW_INDICES + ROW_COUNT * is_kept.astype(np.int32), axis=0) - ROW_COUNT
    order = xp.maximum(order, xp.take_along_axis(order, first_indices, axis=0))
    cells = order * is_kept.shape[1] + xp.arange(is_kept.shape[1], dtype=np.int32)[None]
    ages = rows.ages.reshape(-1).take(cells, mode="clip")
    positions = rows.positions.reshape(2, -1).take(cells, axis=1, mode="clip")
    origins = positions[:, -1:]
    kept_rows, step_lengths = _build_rows(ages, positions - origins, first_indices <= _ROW_INDICES)
    return kept_rows, origins, step_lengths


def _build_rows(ages: Tensor, positions: Tensor, mask: Tensor) -> tuple[Rows, Tensor]:
    """Returns rows in units of their typical non-zero step in a unit of time, and that step.

    The step is a power mean with the exponent 1/4, on which outliers have little effect.
    """
    xp = get_namespace(ages)
    intervals = xp.maximum(shift_rows(ages, 1) - ages, RESOLUTION)
    previous_positions = shift_rows(positions, 1)
    # A compiler's fused multiply-add would leave a rounding error between equal positions.
    steps = xp.where(positions == previous_positions, 0, positions - previous_positions)
    lengths = compute_lengths(steps) / xp.maximum(intervals, 1)
    root_means = average_rows(xp.sqrt(xp.sqrt(lengths)), (lengths > 0) * _ROW_WEIGHTS)
    step_lengths = xp.square(xp.square(root_means))
    step_lengths = xp.where(root_means > 0, xp.maximum(step_lengths, _MIN_STEP), 0)
    factors = 1 / xp.where(step_lengths > 0, step_lengths, 1)[None, None]
    positions, steps = materialize_arrays(positions * factors), steps * factors
    rows = Rows(ages, intervals, positions, steps, mask.astype(np.float32))
    return rows, step_lengths
