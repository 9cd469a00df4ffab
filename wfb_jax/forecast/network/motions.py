"""The simple motions that a forecast mixes: standing at a point, or moving along a line."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from wfb_jax.forecast.network.arrays import RESOLUTION, Tensor, get_namespace, materialize_arrays
from wfb_jax.forecast.network.window import ROW_COUNT, Rows

MOTION_COUNT = 17
# The first and the second row of each line through two rows. The last line omits the latest row.
_LINE_ROWS = ROW_COUNT - np.array([[2, 3, 6, 5], [1, 1, 1, 2]])
_FIT_ROW_COUNTS = np.array([4, 8, 16, 24, 32])  # the latest rows of each least-squares line
_FIT_MASKS = np.array(np.arange(ROW_COUNT)[::-1] < _FIT_ROW_COUNTS[:, None], np.float32)


class Motions(NamedTuple):
    """Motion m is at `starts[:, m] + velocities[:, m] * horizon`."""

    starts: Tensor  # [2, motions, batch]
    velocities: Tensor  # [2, motions, batch]
    centres: Tensor  # [2, 4, batch] the means of the latest 4, 16 and 32 rows, and of the older 16
    latest_velocity: Tensor  # [2, 1, batch] of the last four rows
    last_fix_residual: Tensor  # [2, 1, batch] the last fix, minus a line through earlier rows


def fit_motions(rows: Rows, last_fix: Float[Tensor, "2 1 batch"]) -> Motions:
    """Returns the motions for inlier `rows`, whose positions are relative to the last of them.

    Args:
      last_fix: the track's last position, which may be an outlier. Two motions start there.
    """
    xp, positions, delays = get_namespace(last_fix), rows.positions, rows.ages[-1:]
    times = delays - rows.ages
    terms = xp.asarray(
        [xp.ones_like(times), times, times**2, *positions, *(positions * times[None])]
    )
    sums = _FIT_MASKS[None] @ materialize_arrays(terms * rows.mask[None])
    means = sums / sums[:1]
    mean_times, mean_positions = means[1:2], means[3:5]
    covariances = means[5:7] - mean_positions * mean_times
    slopes = covariances / xp.maximum(means[2:3] - mean_times**2, RESOLUTION**2)

    (first_times, second_times), ends = times[_LINE_ROWS], positions[:, _LINE_ROWS]
    elapsed = xp.maximum(second_times - first_times, RESOLUTION)
    secants = (ends[:, 1] - ends[:, 0]) / elapsed[None]
    line_velocities = xp.concatenate([slopes, secants], axis=1)
    line_times = xp.concatenate([mean_times[0], second_times])
    line_starts = xp.concatenate([mean_positions, ends[:, 1]], axis=1)
    line_starts = line_starts + line_velocities * (delays - line_times)[None]

    # The mean of all rows counts as one more older row, for the tracks that have none.
    older_sums = sums[:, 4:] - sums[:, 2:3] + means[:, 4:]
    centres = xp.concatenate([mean_positions[:, ::2], older_sums[3:5] / older_sums[:1]], axis=1)
    points = xp.concatenate([positions[:, -2:], centres, last_fix], axis=1)
    skipped_velocity = last_fix / xp.maximum(delays, RESOLUTION)[None]
    last_velocity = xp.where(delays[None] > 0, skipped_velocity, secants[:, :1])
    return Motions(
        starts=xp.concatenate([points, line_starts, last_fix], axis=1),
        velocities=xp.concatenate([xp.zeros_like(points), line_velocities, last_velocity], axis=1),
        centres=centres,
        latest_velocity=slopes[:, :1],
        last_fix_residual=last_fix - line_starts[:, -1:],
    )
