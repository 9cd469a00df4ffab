"""The inputs of the network's two stages. All are invariant to translation, rotation and unit."""

import numpy as np
from jaxtyping import Float

from wfb_jax.forecast.network.arrays import (
    RESOLUTION,
    Tensor,
    average_rows,
    compute_lengths,
    compute_log_lengths,
    get_namespace,
    materialize_arrays,
    shift_rows,
)
from wfb_jax.forecast.network.motions import Motions
from wfb_jax.forecast.network.window import LAG_GAPS, RECENT_ROWS, ROW_COUNT, Rows

INLIER_FEATURE_COUNT = 32
MOTION_FEATURE_COUNT = 352

# For each series of `compute_inlier_features`, the offsets from a row at which the network reads
# it. They reach far enough to see past three outliers in a row.
_SERIES_OFFSETS = (
    (-2, -1, 0, 1, 2, 3),
    (0, 1, 2),
    (1, 2),
    (1, 2, 3),
    (-1, 0, 1, 2),
    (-1, 0, 1),
    (0, 1),
    (-1, 0, 1, 2),
    (0,),
)
_MAX_OFFSET = 3
_LOG_LAG_GAPS = np.log(LAG_GAPS)[:, None] / 3
_IS_EARLIER_ROW = np.array(np.arange(ROW_COUNT) < ROW_COUNT - 1, np.float32)[:, None]
_CONTEXT_SERIES = np.array([0, 3, 5, 7])  # whose means over the recent rows every row reads


def compute_inlier_features(rows: Rows) -> Float[Tensor, "features rows batch"]:
    """Describes each row by the steps around it."""
    xp, steps, intervals = get_namespace(rows.ages), rows.steps, rows.intervals
    spans = {span: rows.positions - shift_rows(rows.positions, span) for span in (2, 3, 4)}
    earlier_velocities = shift_rows(spans[2] / (intervals + shift_rows(intervals, 1))[None], 1)
    cosines = (steps[0] * earlier_velocities[0] + steps[1] * earlier_velocities[1]) / (
        (compute_lengths(steps) + RESOLUTION) * (compute_lengths(earlier_velocities) + RESOLUTION)
    )
    ones = xp.ones(intervals.shape, np.float32)
    series = xp.asarray(
        [
            *map(compute_log_lengths, (steps, *spans.values())),
            xp.log(intervals) / 2,
            compute_log_lengths(steps - earlier_velocities * intervals[None]),
            cosines,
            ones,
            ones * _LOG_LAG_GAPS,
        ]
    )
    series = series * rows.step_mask[None]
    sums = series[:, RECENT_ROWS].sum(axis=1)[_CONTEXT_SERIES]
    context = xp.concatenate([sums[:-1], xp.full_like(sums[-1:], 2)]) / xp.maximum(sums[-1:], 1)
    margin = xp.zeros_like(series[:, :_MAX_OFFSET])
    padded = materialize_arrays(xp.concatenate([margin, series, margin], axis=1))
    neighbourhoods = [
        padded[index : index + 1, _MAX_OFFSET + offset : _MAX_OFFSET + offset + ROW_COUNT]
        for index, offsets in enumerate(_SERIES_OFFSETS)
        for offset in offsets
    ]
    context = materialize_arrays(context)[:, None].repeat(ROW_COUNT, axis=1)
    return materialize_arrays(xp.concatenate([*neighbourhoods, context]))


def compute_motion_features(
    rows: Rows,
    motions: Motions,
    inlier_logits: Float[Tensor, "rows batch"],
    has_moved: Float[Tensor, " batch"],
) -> Float[Tensor, "features batch"]:
    """Describes the inlier rows, which are relative to the last of them and turned to its heading.

    Deviations from the latest velocity are in units of the track's own unsteadiness, so that the
    slight curve of an airliner and the swings of a dancer both have a size near 1.
    """
    xp, intervals, step_mask = get_namespace(rows.ages), rows.intervals, rows.step_mask
    ages = rows.ages - rows.ages[-1:]
    velocities = rows.steps / intervals[None]
    mean_velocities = rows.positions / -xp.maximum(ages, RESOLUTION)[None]
    changes = velocities - shift_rows(velocities, 1)
    log_changes = compute_log_lengths(changes)
    recent_changes = compute_lengths(changes[:, RECENT_ROWS]) * xp.minimum(
        intervals[RECENT_ROWS], 1
    )
    unsteadiness = average_rows(xp.sqrt(recent_changes), step_mask[RECENT_ROWS]) ** 2 + RESOLUTION

    step_features = [
        *_compress_vectors(velocities - motions.latest_velocity, unsteadiness),
        compute_log_lengths(velocities),
        log_changes,
        xp.log(intervals / LAG_GAPS[:, None]) / 2 + 0.5,
    ]
    row_features = [
        *_compress_vectors(mean_velocities - motions.latest_velocity, unsteadiness),
        *(rows.positions / (compute_lengths(rows.positions) + 0.5)[None]),
        compute_log_lengths(rows.positions),
    ]
    earlier_mask = rows.mask * _IS_EARLIER_ROW
    row_counts = rows.mask.sum(axis=0)
    spreads = average_rows(compute_lengths(rows.positions - motions.centres[:, 2:3]), rows.mask)
    scalars = [
        xp.log(unsteadiness) / 2 + 1,
        xp.log(spreads + RESOLUTION) / 3,
        xp.log(row_counts) - 2.5,
        2 / row_counts,
        xp.log(1 + ages[0]) / 2 - 2,
        xp.log(1 + rows.ages[-1]),
        average_rows(log_changes[: RECENT_ROWS.start], step_mask[: RECENT_ROWS.start]),
        2 - 2 * has_moved,
    ]
    vectors = xp.concatenate(
        [motions.centres, motions.latest_velocity, motions.last_fix_residual], axis=1
    )
    return xp.concatenate(
        [
            *(feature * step_mask for feature in step_features),
            *(feature * earlier_mask for feature in row_features),
            xp.asarray(scalars),
            *(vectors / (compute_lengths(vectors) + 0.1)[None]),
            compute_log_lengths(vectors),
            xp.tanh(inlier_logits[-6:] / 4) - 1,
        ]
    )


def _compress_vectors(
    vectors: Float[Tensor, "2 rows batch"], units: Float[Tensor, " batch"]
) -> Float[Tensor, "2 rows batch"]:
    """Keeps each direction and takes log(1 + length / unit), so that no outlier dominates."""
    lengths = compute_lengths(vectors) + 1e-3 * units[None]
    return vectors * (get_namespace(vectors).log(1 + lengths / units[None]) / lengths)[None]
