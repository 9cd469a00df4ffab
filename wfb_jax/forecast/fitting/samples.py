"""Origins with their targets, and the training windows that are built from them."""

import dataclasses

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from wfb_jax.forecast.fitted import inputs
from wfb_jax.forecast.fitted.neighbours import find_neighbour_rows
from wfb_jax.forecast.fitted.window import Window
from wfb_jax.forecast.models.interface import ForecastQuery
from wfb_jax.forecast.models.pretrained import PretrainedModel
from wfb_jax.forecast.prediction import compute_forecasts, map_in_chunks
from wfb_jax.forecast.windows.history import (
    RECENT_ROW_COUNT,
    WINDOW_LAGS,
    History,
    get_consecutive_lags,
    select_history_rows,
)
from wfb_jax.forecast.windows.offsets import compute_offsets, count_ground_coords
from wfb_jax.forecast.windows.origins import Origins, get_first_rows, get_last_rows
from wfb_jax.forecast.windows.targets import select_target_rows
from wfb_jax.tracks.table import Tracks
from wfb_jax.training.batches import ExampleSet

# Training data is padded to one of these sizes, so that other data finds its program compiled.
PADDED_WINDOW_COUNTS = (2**12, 2**15, 2**18)
MAX_INLIER_PASSES = 3
INLIER_WINDOW_STRIDE = 12  # consecutive windows overlap, so each row is judged with later rows


@dataclasses.dataclass(frozen=True)
class Sample:
    """Origins that have a later row within `horizon`.

    Attributes:
      is_inlier: for each row of `tracks`. Other rows are neither inputs nor targets in training.
    """

    tracks: Tracks
    origins: Origins
    is_inlier: Bool[np.ndarray, " rows"]
    horizon: float

    def replace_origins(self, origins: Origins) -> "Sample":
        return dataclasses.replace(self, origins=origins)

    def gather_targets(
        self,
    ) -> tuple[Float[np.ndarray, "origins targets"], Float[np.ndarray, "origins targets coords"]]:
        """Returns the horizons and ground offsets of the targets; 0 and NaN for padding."""
        tracks, rows = self.tracks, self.origins.rows
        target_rows = select_target_rows(tracks, self.origins, self.horizon)
        horizons = (tracks.t[target_rows] - tracks.t[rows, None]) * self.is_inlier[target_rows]
        offsets = compute_offsets(tracks, rows, target_rows)[..., : count_ground_coords(tracks)]
        offsets[horizons == 0] = np.nan
        return horizons, offsets

    def gather_history(self, history: int, max_gap: float) -> History:
        rows = inputs.select_candidate_rows(self.tracks, self.origins, history)
        return inputs.build_history(self.tracks, rows, self.is_inlier[rows], history, max_gap)


def find_inlier_rows(
    pretrained: PretrainedModel, tracks: Tracks, *, boxes: bool
) -> Bool[np.ndarray, " rows"]:
    """Returns the rows that the pretrained model accepts once it no longer sees the others.

    A large outlier masks smaller ones in its window, so the remaining rows are judged again.
    """
    is_inlier = np.ones(len(tracks.t), bool)
    is_pending = is_inlier.copy()
    for _ in range(MAX_INLIER_PASSES):
        is_inlier[is_pending] = _find_accepted_rows(pretrained, tracks.select(is_pending), boxes)
        has_new_outlier = np.isin(tracks.track, tracks.track[is_pending & ~is_inlier])
        if not (is_pending := has_new_outlier & is_inlier).any():
            break
    return is_inlier


def _find_accepted_rows(
    pretrained: PretrainedModel, tracks: Tracks, boxes: bool
) -> Bool[np.ndarray, " rows"]:
    """Returns the rows that the pretrained model accepts in at least one window."""
    rows = np.arange(len(tracks.t))
    is_origin = (rows - get_first_rows(tracks, rows) + 1) % INLIER_WINDOW_STRIDE == 0
    is_origin[get_last_rows(tracks)] = True
    origins = Origins.from_rows(tracks, rows[is_origin])
    query, horizons = ForecastQuery(tracks, origins, boxes), np.zeros((len(origins.rows), 1))
    probabilities = compute_forecasts(pretrained, query, horizons).inlier_probabilities
    window_rows = select_history_rows(tracks, origins, get_consecutive_lags(RECENT_ROW_COUNT))
    is_accepted = probabilities[:, -RECENT_ROW_COUNT:] >= inputs.MIN_INLIER_PROBABILITY
    return np.bincount(window_rows[is_accepted], minlength=len(rows)) > 0


def build_examples(
    spec: inputs.InputSpec,
    sample: Sample,
    scenes: Int[np.ndarray, " origins"],
    row_limits: Int[np.ndarray, " origins"],
) -> ExampleSet:
    """Returns the windows of `sample` with their targets.

    Args:
      scenes: the index of each origin's trained scene.
      row_limits: how many of the latest rows each window may read.
    """
    tracks, scales, count = sample.tracks, spec.scales, len(sample.origins.rows)
    neighbours = find_neighbour_rows(tracks, sample.origins, scales, spec.neighbour_count)

    def build_chunk(chunk: slice) -> Window:
        origins = sample.origins.select(chunk)
        first_rows = origins.rows[:, None] + 1 - row_limits[chunk, None]
        rows = np.maximum(inputs.select_candidate_rows(tracks, origins, spec.history), first_rows)
        windows, _ = spec.build_windows(
            tracks,
            spec.build_history(tracks, rows, sample.is_inlier[rows]),
            window_rows=np.maximum(select_history_rows(tracks, origins, WINDOW_LAGS), first_rows),
            neighbours=neighbours[chunk],
            scenes=scenes[chunk],
        )
        horizons, targets = sample.replace_origins(origins).gather_targets()
        return windows._replace(
            horizons=(horizons / scales.time).astype(np.float32),
            targets=scales.to_network_axes(np.nan_to_num(targets)),
        )

    padded_count = next(size for size in PADDED_WINDOW_COUNTS if size >= count)

    def concatenate_padded(*chunks: np.ndarray) -> np.ndarray:
        padded = np.zeros((padded_count, *chunks[0].shape[1:]), chunks[0].dtype)
        np.concatenate(chunks, out=padded[:count])
        return padded

    return ExampleSet(jax.tree.map(concatenate_padded, *map_in_chunks(build_chunk, count)), count)
