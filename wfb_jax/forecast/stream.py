"""Forecasts for a live feed: NumPy arrays in, NumPy arrays out."""

import threading
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from wfb_jax.errors import WfbError
from wfb_jax.forecast.arguments import Levels, parse_levels
from wfb_jax.forecast.models.interface import NOTE_TEXTS, ForecastQuery, Model
from wfb_jax.forecast.prediction import compute_forecasts
from wfb_jax.forecast.stream_buffer import StreamBuffer
from wfb_jax.forecast.stream_inputs import match_columns, parse_features, parse_ids, parse_positions
from wfb_jax.forecast.windows import staleness
from wfb_jax.forecast.windows.history import RECENT_ROW_COUNT, WINDOW_LAGS, get_consecutive_lags
from wfb_jax.forecast.windows.offsets import apply_offsets
from wfb_jax.forecast.windows.origins import get_last_rows
from wfb_jax.forecast.windows.selection import select_at_moment
from wfb_jax.io.schema import Schema
from wfb_jax.tracks.geodesy import to_cartesian
from wfb_jax.tracks.sentinels import mask_valid_rows
from wfb_jax.tracks.table import Tracks, are_box_corners, find_lon_lat
from wfb_jax.tracks.times import TimeFormat, resolve_timestamp, to_seconds

MAX_AGENTS = 200_000  # beyond this, the half that sent no message for longest is evicted
EVICTION_SILENCE_FACTOR = 2.0  # an agent is evicted after this multiple of its silence limit

_RECENT_LAGS = get_consecutive_lags(RECENT_ROW_COUNT)
_NOTE_ARRAY = np.array(NOTE_TEXTS, object)


class LiveForecast(NamedTuple):
    """The live agents, in order of id."""

    ids: np.ndarray  # [agents]
    positions: np.ndarray  # [agents, coords]
    radius: np.ndarray | None  # [agents], or [agents, levels] for a list of levels
    last_seen: np.ndarray  # [agents] seconds
    notes: np.ndarray  # [agents] as in `Forecaster.predict`


class Stream:
    """Keeps each agent's latest rows, and forecasts from them. `Forecaster.stream` creates it.

    Its methods may be called from several threads.

    Args:
      schema: that of a fit; None for the pretrained model.
      coord_cols: the names of the columns of the positions; empty for the default.
      boxes: if False and there is no `schema`, the first rows decide.
    """

    def __init__(
        self,
        model: Model,
        schema: Schema | None,
        coord_cols: Sequence[str],
        boxes: bool,
        max_silence: float | None,
        scene: str | None,
    ):
        self._model, self._max_silence, self._scene = model, max_silence, scene
        self._coords = schema.coords if schema else coord_cols  # if empty, the first rows decide
        self._column_order = match_columns(coord_cols, schema) if schema and coord_cols else None
        self._boxes = schema.boxes if schema else boxes or None
        self._degrees = find_lon_lat(self._coords)
        self._scene_trial = model.create_scene_trial(scene)
        self._buffer = self._create_buffer(4 if boxes else 2)
        # Only the rows that the model reads leave the buffer.
        ascending_lags = np.union1d(WINDOW_LAGS, get_consecutive_lags(model.history))
        self._lags = ascending_lags[::-1]
        self._window_lags = np.searchsorted(ascending_lags, WINDOW_LAGS)
        self._time_format = TimeFormat()
        self._row_update_time = self._empty_update_time = -np.inf  # of the latest of each kind
        self._idle_time = -np.inf  # that of the last update, if it had no rows
        self._lock = threading.Lock()

    def __len__(self) -> int:
        """The number of agents in memory, live or not."""
        return len(self._buffer.slots)

    def update(
        self,
        t: Any,
        ids: Any,
        positions: Any,
        features: Mapping[str, Any] | pd.DataFrame | None = None,
    ) -> None:
        """Adds a frame or some messages. Rows may be late or repeated, and there may be none.

        Args:
          t: one time, or one for each row: numbers or dates.
          ids: a hashable value for each row.
          positions: [rows, coords]. As in a file, a row with NaN or a sentinel is left out.
          features: the columns that the model was fitted with. Those not given are missing.
        """
        id_array = parse_ids(ids)
        with self._lock:
            times = self._parse_times(t, len(id_array))
            coord_count = len(self._coords) or (4 if self._boxes else None)
            positions = parse_positions(positions, len(id_array), coord_count)
            if len(id_array):
                if self._column_order is not None:
                    positions = positions[:, self._column_order]
                extras = parse_features(features, self._model.feature_names, len(id_array))
                self._model.check_features(extras)
                self._add_rows(id_array, np.full(len(id_array), times), positions, extras)
            elif np.isfinite(times).any():
                self._empty_update_time = self._idle_time = float(times[0])

    def predict(self, at: Any = None, level: Levels = None) -> LiveForecast:
        """Forecasts each live agent for the time `at`, by default the current time of the feed."""
        levels = parse_levels(level)
        with self._lock:
            moment = self._find_current_time() if at is None else self._parse_moment(at)
            ids, _, tracks = self._buffer.build_tracks(self._lags, until=moment)
            scene = self._scene_trial.select_scene(moment) if self._scene_trial else self._scene
            origins = select_at_moment(tracks, moment, self._max_silence, self._idle_time).origins
        query = ForecastQuery(
            tracks, origins, bool(self._boxes), scene, self._window_lags, is_live=True
        )
        horizons = np.zeros((len(origins.rows), 1))
        forecasts = compute_forecasts(self._model, query, horizons, levels=levels)
        positions = apply_offsets(tracks, origins.rows, forecasts.offsets[:, 0])
        radii = forecasts.radii[:, 0, 0] if np.isscalar(level) else forecasts.radii[:, 0]
        return LiveForecast(
            ids=ids[tracks.track[origins.rows]],
            positions=self._restore_positions(positions, tracks),
            radius=radii if levels else None,
            last_seen=tracks.t[origins.rows],
            notes=_NOTE_ARRAY[forecasts.notes[:, 0]],
        )

    def forget(self, ids: Any) -> None:
        """Removes these agents now. Unknown ids are ignored."""
        id_list = parse_ids(ids).tolist()
        with self._lock:
            self._buffer.remove_agents(id_list)

    def _create_buffer(self, coord_count: int) -> StreamBuffer:
        coords = self._coords or [f"x{axis}" for axis in range(coord_count)]
        return StreamBuffer(coords, self._model.feature_names)

    def _add_rows(
        self, ids: np.ndarray, times: np.ndarray, positions: np.ndarray, extras: dict[str, Any]
    ) -> None:
        is_valid = mask_valid_rows(ids, times, positions, self._degrees)
        if self._buffer.slots and not (is_valid.all() and positions.all()):
            # Whether a zero is a sentinel depends on where the agent was.
            references = self._buffer.get_latest_positions(ids.tolist())
            is_valid = mask_valid_rows(ids, times, positions, self._degrees, references)
        if not is_valid.all():
            ids, times, positions = ids[is_valid], times[is_valid], positions[is_valid]
            extras = {name: values[is_valid] for name, values in extras.items()}
        if not len(ids):
            return
        to_cartesian(positions, self._degrees)  # rejects swapped columns before anything is stored
        if not self._coords:
            self._buffer = self._create_buffer(positions.shape[1])
            self._coords = self._buffer.coords
        if self._boxes is None:
            self._boxes = are_box_corners(positions, self._degrees)

        id_list = ids.tolist()
        if not self._buffer.has_slots_for(id_list):
            self._evict_agents(id_list)
            self._buffer.reserve_slots(id_list)
        self._buffer.add_rows(id_list, [times, positions, *extras.values()])
        self._row_update_time, self._idle_time = float(times.max()), -np.inf
        if self._scene_trial is not None:
            self._scene_trial.add_rows(id_list, times.copy(), positions, extras)

    def _find_current_time(self) -> float:
        _, slots, tracks = self._buffer.build_tracks(_RECENT_LAGS)
        rows = staleness.select_trusted_rows(tracks, self._buffer.update_indices[slots])
        update_times = self._empty_update_time, self._row_update_time
        return max(staleness.find_current_time(tracks, rows, update_times), self._idle_time)

    def _evict_agents(self, arriving_ids: list[Hashable]) -> None:
        """Removes the agents that have long been silent, so that memory follows the live ones."""
        ids, slots, tracks = self._buffer.build_tracks(_RECENT_LAGS)
        update_indices, last_rows = self._buffer.update_indices[slots], get_last_rows(tracks)
        # Only confirmed rows advance this time, so wrong dates cannot make an agent look silent.
        time = tracks.t[staleness.select_trusted_rows(tracks, update_indices)].max(initial=-np.inf)
        limits = staleness.compute_silence_limits(tracks, last_rows)
        limits = EVICTION_SILENCE_FACTOR * np.maximum(limits, self._max_silence or 0)
        is_evicted = time - tracks.t[last_rows] > limits
        if (~is_evicted).sum() + len(arriving_ids) > MAX_AGENTS:
            is_evicted[np.argsort(-update_indices[:, 1])[MAX_AGENTS // 2 :]] = True
        self._buffer.remove_agents(set(ids[is_evicted].tolist()).difference(arriving_ids))

    def _parse_times(self, t: Any, row_count: int) -> Float[np.ndarray, " times"]:
        times = t if isinstance(t, pd.Series | pd.Index) else np.atleast_1d(t)
        if times.ndim > 1 or times.size not in (1, row_count):
            raise WfbError(f"`t` must be one time, or one for each of the {row_count} ids.")
        if times.dtype.kind in "iuf" and isinstance(times, np.ndarray):
            return times.astype(np.float64)
        seconds, time_format = to_seconds(pd.Series(times, name="t").infer_objects())
        if not np.isfinite(seconds).any():
            return seconds
        is_zone_changed = (time_format.zone is None) != (self._time_format.zone is None)
        if time_format.kind == self._time_format.kind and is_zone_changed:
            raise WfbError("`t` must have a time zone in every update of a stream, or in none.")
        self._time_format = time_format
        return seconds

    def _parse_moment(self, at: Any) -> float:
        if np.size(at) != 1:
            raise WfbError(f"`at` must be one time, got {at!r}.")
        moment = np.ravel(at)[0] if np.ndim(at) else at
        known_times = np.array([self._row_update_time] if len(self) else [])
        return resolve_timestamp(known_times, self._time_format, moment)

    def _restore_positions(self, positions: np.ndarray, tracks: Tracks) -> np.ndarray:
        """Applies the feed's order of columns, and its range of longitudes."""
        if self._degrees and (tracks.pos[:, self._degrees[0]] > 180).any():
            positions[:, self._degrees[0]] %= 360
        if self._column_order is None:
            return positions
        return positions[:, np.argsort(self._column_order)]
