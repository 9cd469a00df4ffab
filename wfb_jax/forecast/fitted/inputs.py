"""From the rows of tracks to the windows that the fitted networks read."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float, Int

from wfb_jax.forecast.fitted.design import Design
from wfb_jax.forecast.fitted.feature_columns import FeatureEncoder
from wfb_jax.forecast.fitted.neighbours import NeighbourRows, compute_neighbour_states
from wfb_jax.forecast.fitted.scales import DataScales
from wfb_jax.forecast.fitted.scenes import SceneMap
from wfb_jax.forecast.fitted.window import Window
from wfb_jax.forecast.windows.history import (
    RECENT_ROW_COUNT,
    WINDOW_LAGS,
    History,
    get_consecutive_lags,
    select_history_rows,
)
from wfb_jax.forecast.windows.offsets import compute_offsets
from wfb_jax.forecast.windows.origins import Origins
from wfb_jax.tracks.table import Tracks

MIN_INLIER_PROBABILITY = 0.5  # from the pretrained model; below it, a row is left out
# The context is the mean velocity since each of these rows of the pretrained model's window, which
# a stream also keeps. They are the rows nearest to lags of 12, 24, 48 and 128.
CONTEXT_COLUMNS = np.abs(WINDOW_LAGS[:, None] - np.array([[12, 24, 48, 128]])).argmin(axis=0)

Rows = Int[np.ndarray, "origins rows"]


@dataclasses.dataclass(frozen=True)
class InputSpec:
    """The settings and training statistics that define the networks' inputs.

    Attributes:
      history: the number of latest rows in a window.
      max_gap: a history starts after the last interval that is longer than this.
      reads_context: whether a window also holds the mean velocities since earlier rows.
      neighbour_count: the design's, or 0 if no training window had a neighbour.
    """

    design: Design
    history: int
    max_gap: float
    reads_context: bool
    neighbour_count: int
    scales: DataScales
    scene_map: SceneMap
    feature_encoder: FeatureEncoder

    def build_history(
        self, tracks: Tracks, candidate_rows: Rows, is_inlier: Bool[np.ndarray, "origins rows"]
    ) -> History:
        history = build_history(tracks, candidate_rows, is_inlier, self.history, self.max_gap)
        if self.design.intervals == "shuffled":
            return history._replace(intervals=shuffle_intervals(history.intervals))
        return history

    def build_windows(
        self,
        tracks: Tracks,
        history: History,
        *,
        window_rows: Rows,
        neighbours: NeighbourRows,
        scenes: Int[np.ndarray, " origins"],
    ) -> tuple[Window, Bool[np.ndarray, " origins"]]:
        """Returns the windows, and which lie in a trained scene and within its bounds.

        Args:
          window_rows: the rows of the pretrained model's window.
          scenes: the index of each origin's trained scene; negative for none.
        """
        scales, rows, intervals = self.scales, history.rows[:, -1], history.intervals
        position, map_position, is_inside = self.scene_map.standardize_positions(
            tracks, rows, scales
        )
        if self.design.intervals == "shuffled_phase":
            intervals = shuffle_intervals(intervals)
        windows = Window(
            offsets=scales.to_network_axes(history.offsets),
            intervals=(history.intervals / scales.time).astype(np.float32),
            phase_intervals=np.log1p(intervals / scales.interval).astype(np.float32),
            mirror_sign=np.ones(len(rows), np.float32),
            position=position,
            map_position=map_position,
            scene=scenes.astype(np.int32),
            features=self.feature_encoder.encode_features(tracks.extras, rows),
            course=self.feature_encoder.encode_course(tracks.extras, rows),
        )
        if self.reads_context:
            earlier = np.minimum(window_rows[:, CONTEXT_COLUMNS], rows[:, None])
            ages = (tracks.t[rows, None] - tracks.t[earlier]) / scales.time
            velocities = -compute_offsets(tracks, rows, earlier)
            velocities /= np.where(ages > 0, ages, np.inf)[..., None]
            windows = windows._replace(
                context_velocities=scales.to_network_axes(velocities),
                context_ages=ages.astype(np.float32),
            )
        if self.neighbour_count:
            states, mask = compute_neighbour_states(tracks, rows, neighbours, scales)
            windows = windows._replace(neighbours=states, neighbour_mask=mask)
        return windows, is_inside & (scenes >= 0)


def select_candidate_rows(tracks: Tracks, origins: Origins, history: int) -> Rows:
    """Returns the latest consecutive rows, from which `build_history` selects."""
    return select_history_rows(
        tracks, origins, get_consecutive_lags(max(history, RECENT_ROW_COUNT))
    )


def build_history(
    tracks: Tracks,
    candidate_rows: Rows,
    is_inlier: Bool[np.ndarray, "origins rows"],
    history: int,
    max_gap: float,
) -> History:
    """Returns the latest `history` inliers since the last gap, as offsets from the last of them."""
    is_kept = is_inlier | ~is_inlier.any(axis=1, keepdims=True)
    first_kept = np.take_along_axis(candidate_rows, is_kept.argmax(axis=1, keepdims=True), axis=1)
    rows = np.sort(np.where(is_kept, candidate_rows, first_kept), axis=1)[:, -history:]
    follows_gap = np.diff(tracks.t[rows], axis=1) > max_gap
    rows = np.maximum(rows, np.max(rows[:, 1:] * follows_gap, axis=1, keepdims=True))
    times = tracks.t[rows]
    intervals = np.diff(times, axis=1, prepend=times[:, :1])
    return History(rows, compute_offsets(tracks, rows[:, -1], rows), intervals)


def truncate_history(tracks: Tracks, origins: Origins, row_counts: np.ndarray | int) -> Origins:
    """Returns `origins` limited to their latest `row_counts` rows, for all or for each."""
    lags = get_consecutive_lags(int(np.max(row_counts, initial=1)))
    rows = select_history_rows(tracks, origins, lags)
    columns = np.maximum(np.arange(len(lags))[None], len(lags) - np.reshape(row_counts, (-1, 1)))
    return origins._replace(history_rows=np.take_along_axis(rows, columns, axis=1))


def shuffle_intervals(
    intervals: Float[np.ndarray, "origins rows"],
) -> Float[np.ndarray, "origins rows"]:
    """For the controls: permutes each window's intervals. Padding stays at the start."""
    keys = np.random.default_rng(0).random(intervals.shape) + (intervals > 0)
    return np.take_along_axis(intervals, np.argsort(keys, axis=1), axis=1)
