"""Splits tracks into the rows that train the networks and those that select and calibrate them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool

from wfb_jax.forecast.fitted.features import MAX_SCENES
from wfb_jax.tracks.table import Tracks

MIN_TRACKS_TO_HOLD_OUT = 10  # or segments; with fewer, the end of each track is held out
# Large data holds out a smaller fraction, since that suffices to select and to calibrate.
HELD_OUT_WINDOW_COUNT, HELD_OUT_FRACTION_RANGE = 12_000, (0.1, 0.2)
HELD_OUT_END_FRACTION = 0.25
# Long tracks are held out in segments. A whole one, such as a ferry's week, may be the only example
# of its route, and a few of them would decide the blend.
MIN_SEGMENT_ROWS, MIN_SEGMENT_HORIZONS, MAX_SEGMENT_COUNT = 256, 6, 300


class HoldoutSplit(NamedTuple):
    """The held-out origins lie in `validation`, where training tracks are their neighbours."""

    training: Tracks
    validation: Tracks
    # For each row of `validation`, the duration of the held-out rows that follow it; 0 for none.
    held_out_durations: np.ndarray


def split_holdout(
    tracks: Tracks, validation: Tracks | None, horizon: float, seed: int
) -> HoldoutSplit:
    tracks = _sort_by_first_row(tracks)
    if validation is not None:
        return _add_training_neighbours(_sort_by_first_row(validation), tracks)
    is_held_out = select_held_out_rows(tracks, horizon, seed)
    is_last = ~np.r_[is_held_out[1:] & (np.diff(tracks.track) == 0), False]
    last_rows = np.flatnonzero(is_last)[np.cumsum(is_last) - is_last]
    return HoldoutSplit(tracks.select(~is_held_out), tracks, tracks.t[last_rows] - tracks.t)


def select_held_out_rows(tracks: Tracks, horizon: float, seed: int) -> Bool[np.ndarray, " rows"]:
    """Selects whole sources if there are many, else tracks or segments, else the ends of tracks."""
    rng, row_counts = np.random.default_rng(seed), np.diff(tracks.bounds)
    row_indices = np.arange(len(tracks.t)) - tracks.bounds[tracks.track]
    horizon_rows = horizon / np.median(tracks.compute_intervals())
    segment_rows = max(
        MIN_SEGMENT_ROWS, MIN_SEGMENT_HORIZONS * horizon_rows, len(tracks.t) / MAX_SEGMENT_COUNT
    )
    segment_counts = np.maximum(row_counts // segment_rows, 1).astype(int)
    segments = row_indices * segment_counts[tracks.track] // row_counts[tracks.track]
    segments += (np.cumsum(segment_counts) - segment_counts)[tracks.track]

    for row_groups, min_group_count in (
        (tracks.scene[tracks.track], MAX_SCENES + 1),
        (segments, MIN_TRACKS_TO_HOLD_OUT),
    ):
        window_counts = np.bincount(row_groups, row_indices > 0)
        order = rng.permutation(np.flatnonzero(window_counts))
        limits = np.multiply(HELD_OUT_FRACTION_RANGE, window_counts.sum())
        # One dominant group would leave one side of the split nearly empty.
        if len(order) >= min_group_count and window_counts.max() < 2 * limits[1]:
            midpoints = np.cumsum(window_counts[order]) - window_counts[order] / 2
            count = np.count_nonzero(midpoints <= np.clip(HELD_OUT_WINDOW_COUNT, *limits))
            return np.isin(row_groups, order[: max(count, 1)])
    return row_indices >= np.ceil((1 - HELD_OUT_END_FRACTION) * row_counts)[tracks.track]


def _sort_by_first_row(tracks: Tracks) -> Tracks:
    """Orders tracks by their first time and position, so that the split ignores their ids."""
    first_rows = tracks.bounds[:-1]
    order = np.lexsort((np.diff(tracks.bounds), *tracks.pos[first_rows].T, tracks.t[first_rows]))
    return tracks.select(np.argsort(np.argsort(order)[tracks.track], kind="stable"))


def _add_training_neighbours(validation: Tracks, training: Tracks) -> HoldoutSplit:
    validation_labels, training_labels = (
        pd.MultiIndex.from_arrays([part.source, part.agent_id]) for part in (validation, training)
    )
    is_neighbour = training.source.isin(validation.source) & ~training_labels.isin(
        validation_labels
    )
    others, track_count = training.select(is_neighbour[training.track]), len(validation_labels)
    combined = Tracks(
        source=validation.source.append(others.source),
        agent_id=validation.agent_id.append(others.agent_id),
        track=np.r_[validation.track, others.track + track_count],
        t=np.r_[validation.t, others.t],
        pos=np.r_[validation.pos, others.pos],
        coords=training.coords,
        extras={
            name: np.r_[values, others.extras[name]] for name, values in validation.extras.items()
        },
    )
    return HoldoutSplit(training, combined, np.where(combined.track < track_count, np.inf, 0))
