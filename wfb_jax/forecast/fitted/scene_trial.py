"""Decides from the tracks' own past whether they lie in the scene that a model was fitted on.

Each time that the number of rows has grown fourfold, the model forecasts those rows with and
without position. The result holds until the next trial, so no forecast depends on a later row.
"""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from wfb_jax.forecast.fitted.inputs import InputSpec
from wfb_jax.forecast.models.interface import ForecastQuery, Model
from wfb_jax.forecast.prediction import compute_forecasts
from wfb_jax.forecast.windows import targets
from wfb_jax.forecast.windows.offsets import compute_offsets
from wfb_jax.forecast.windows.origins import Origins
from wfb_jax.metrics import compute_distance
from wfb_jax.tracks.table import Tracks, normalize_tracks

TRIAL_ROW_COUNTS = np.array([64, 256, 1024, 4096, 16_384, 65_536])
MAX_TRIAL_ORIGINS = 1024
MIN_Z_SCORE = 1.5  # of the gain from position; in map coordinates, any gain suffices
BLOCK_HORIZONS = 4.0  # parts of one track that last this many horizons count as independent


def verify_scene(
    model: Model, spec: InputSpec, tracks: Tracks, times: Float[np.ndarray, " origins"]
) -> Bool[np.ndarray, " origins"]:
    """Returns whether the latest trial before each of `times` found `tracks` in the scene."""
    trial_times = _get_trial_times(tracks)
    trial_indices = np.searchsorted(trial_times, times, side="right")
    results = np.full(len(trial_times) + 1, spec.scene_map.is_geographic)
    for index in np.unique(trial_indices[trial_indices > 0]):
        z_score = _compute_gain(model, spec, tracks.select(tracks.t < trial_times[index - 1]))
        results[index] = z_score >= (0 if spec.scene_map.is_geographic else MIN_Z_SCORE)
    return results[trial_indices]


class StreamSceneTrial:
    """Keeps a stream's first rows, and repeats a trial only when those that it reads change."""

    def __init__(self, model: Model, spec: InputSpec):
        self._model, self._spec = model, spec
        self._updates: list[tuple[Any, ...]] = []
        self._row_count = 0
        self._tracks: Tracks | None = None
        self._trial_times = np.empty(0)
        self._results: dict[int, bool] = {}

    def add_rows(
        self, ids: list, times: np.ndarray, positions: np.ndarray, extras: dict[str, np.ndarray]
    ) -> None:
        if not len(ids) or self._row_count > 2 * TRIAL_ROW_COUNTS[-1]:  # twice: rows may repeat
            return
        ids_array = np.fromiter(ids, object, len(ids))
        self._updates.append((ids_array, times.copy(), positions.copy(), extras))
        self._row_count += len(ids)
        is_due = len(self._trial_times) < np.searchsorted(TRIAL_ROW_COUNTS, self._row_count)
        if is_due or times.min() < self._trial_times.max(initial=-np.inf):
            self._tracks = None

    def select_scene(self, time: float) -> str:
        if self._row_count <= TRIAL_ROW_COUNTS[0]:
            return "same" if self._spec.scene_map.is_geographic else "new"
        if self._tracks is None:
            self._tracks, self._results = self._build_tracks(), {}
            self._trial_times = _get_trial_times(self._tracks)
        index = int(np.searchsorted(self._trial_times, time, side="right"))
        if index not in self._results:
            is_same = verify_scene(self._model, self._spec, self._tracks, np.array([time], float))
            self._results[index] = bool(is_same[0])
        return "same" if self._results[index] else "new"

    def _build_tracks(self) -> Tracks:
        ids, times, positions, extras = zip(*self._updates, strict=True)
        return normalize_tracks(
            None,
            pd.Series(pd.factorize(np.concatenate(ids))[0]),
            np.concatenate(times),
            np.concatenate(positions),
            [f"axis_{axis}" for axis in range(positions[0].shape[1])],  # degrees need no trial
            {name: np.concatenate([values[name] for values in extras]) for name in extras[0]},
        )[0]


def _get_trial_times(tracks: Tracks) -> Float[np.ndarray, " trials"]:
    return np.sort(tracks.t)[TRIAL_ROW_COUNTS[len(tracks.t) > TRIAL_ROW_COUNTS]]


def _compute_gain(model: Model, spec: InputSpec, tracks: Tracks) -> float:
    """Returns the reduction in error from using position, over its standard error."""
    assert model.horizon is not None
    origins = Origins.from_rows(tracks, np.lexsort((tracks.pos[:, 0], tracks.t)))  # ignores ids
    origins = targets.filter_origins_with_future(tracks, origins, model.horizon)
    origins = origins.subsample(MAX_TRIAL_ORIGINS)
    if not len(origins.rows):
        return 0.0
    target_rows = targets.select_target_rows(tracks, origins, model.horizon)
    horizons = targets.compute_target_horizons(tracks, origins, target_rows)
    truth = compute_offsets(tracks, origins.rows, target_rows)

    def compute_errors(scene: str) -> Float[np.ndarray, " origins"]:
        query = ForecastQuery(tracks, origins, spec.scales.boxes, scene)
        offsets = compute_forecasts(model, query, horizons).offsets
        return np.sum(compute_distance(offsets, truth), axis=1, where=horizons > 0)

    periods = (origins.times - origins.times[0]) // (BLOCK_HORIZONS * model.horizon)
    gains = pd.Series(compute_errors("new") - compute_errors("same"))
    block_gains = gains.groupby([tracks.track[origins.rows], periods]).sum().to_numpy()
    return float(block_gains.sum() / (np.linalg.norm(block_gains) or 1.0))
