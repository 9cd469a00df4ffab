"""Backtests: forecasts from past origins, scored beside the baselines on the rows that followed."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from wfb_jax.baselines import MAX_TUNING_WINDOWS, KalmanFilter, predict_constant_velocity
from wfb_jax.errors import WfbError
from wfb_jax.forecast.arguments import describe_duration, parse_integer
from wfb_jax.forecast.evaluation import summary
from wfb_jax.forecast.models.interface import NOTE_TEXTS, ForecastQuery, Forecasts, Model
from wfb_jax.forecast.prediction import map_in_chunks
from wfb_jax.forecast.windows import targets
from wfb_jax.forecast.windows.history import gather_history, get_consecutive_lags
from wfb_jax.forecast.windows.horizons import resolve_horizon
from wfb_jax.forecast.windows.offsets import apply_offsets, compute_offsets, count_ground_coords
from wfb_jax.forecast.windows.origins import Origins, get_first_rows
from wfb_jax.forecast.windows.selection import OriginSelection, select_origins
from wfb_jax.io.read import ReadResult
from wfb_jax.metrics import compute_norms
from wfb_jax.tracks.table import Tracks

LABEL_COLUMNS = ("source", "agent_id", "origin", "t", "horizon")
SURPRISE_LEVEL = 90.0  # `surprise` is the error over the radius at this level
DEFAULT_MISS_FRACTION = 0.25  # of the mean distance to the last target: the default `miss_distance`

TargetRows = Int[np.ndarray, "origins targets"]
Columns = dict[str, np.ndarray]


def create_backtest(
    model: Model,
    reading: ReadResult,
    origin_table: pd.DataFrame | None,
    *,
    horizon: Any,
    scene: str | None,
    min_rows: int,
    max_origins: int | None = None,
    **options: Any,
) -> "Backtest":
    """Selects the origins that have `min_rows` rows, and a later row within `horizon`.

    Args:
      origin_table: the user's `origins`; None for every row.
      options: those of `Backtest`.
    """
    tracks, time_format = reading.tracks, reading.time_format
    min_rows = parse_integer("min_rows", min_rows, minimum=1, maximum=2**31 - 1)
    if origin_table is None:
        selection = OriginSelection(Origins.from_all_rows(tracks), np.ones(len(tracks.t), bool), {})
    else:
        selection = select_origins(reading, model, origin_table)
    origins, limits = selection.origins, selection.origins.max_horizons
    if horizon is None and model.horizon is None and limits is not None:
        horizon = float(limits.max(where=np.isfinite(limits), initial=0)) or None
    horizon = resolve_horizon(horizon, tracks, time_format, model.horizon)

    origins = origins.select(origins.rows - get_first_rows(tracks, origins.rows) + 1 >= min_rows)
    origins = targets.filter_origins_with_future(tracks, origins, horizon)
    if len(tracks.t) and not len(origins.rows):
        raise WfbError(
            f"Nothing to evaluate: no origin with {min_rows} or more rows has a later row of its "
            f"track within {describe_duration(horizon, time_format)}. Use longer tracks, a longer "
            "horizon or earlier origins."
        )
    origins = origins.subsample(max_origins or len(origins.rows))
    query = ForecastQuery(tracks, origins, reading.schema.boxes, scene)
    attrs = selection.build_attrs(reading)
    return Backtest(model, query, reading, horizon=horizon, attrs=attrs, **options)


class Backtest:
    """Scores a model on a query. Every origin must have a later row within `horizon`.

    Args:
      keep: extra columns to copy from each origin's row.
      attrs: to add to those of the results.
    """

    def __init__(
        self,
        model: Model,
        query: ForecastQuery,
        reading: ReadResult,
        *,
        horizon: float,
        levels: Sequence[float],
        keep: Sequence[str] = (),
        miss_distance: float | None = None,
        attrs: dict[str, Any] | None = None,
    ):
        if miss_distance is not None and not miss_distance > 0:
            raise WfbError(f"`miss_distance` must be above 0, got {miss_distance!r}.")
        self._reading, self._tracks, self._origins = reading, query.tracks, query.origins
        self._horizon, self._levels, self._keep = horizon, levels, keep
        self._history, self._predict = model.history, model.create_predictor(query)
        self._kalman = model.kalman or tune_kalman_filter(
            query.tracks, query.origins, horizon, model.history
        )
        self._attrs = {"horizon": horizon} | (attrs or {})
        if model.mode_count > 1:
            self._attrs["miss_distance"] = miss_distance or self._compute_default_miss_distance()

    def build_table(self) -> pd.DataFrame:
        """Returns a row for each origin and target.

        The columns are filled in place, because a million origins give twelve million rows.
        """
        future_counts = targets.count_future_rows(self._tracks, self._origins, self._horizon)
        starts = np.r_[0, np.cumsum(np.minimum(future_counts, targets.MAX_TARGET_COUNT))]
        columns: Columns = {}

        def fill_chunk(chunk: slice) -> np.ndarray:
            start, scores = starts[chunk.start], self._score_chunk(chunk, with_positions=True)
            for name, values in scores.items():
                if name not in columns:
                    columns[name] = np.empty(starts[-1], values.dtype)
                columns[name][start : start + len(values)] = values
            return _count_notes(scores)

        note_counts = map_in_chunks(fill_chunk, len(future_counts))
        return self._add_attrs(self._add_labels(columns), note_counts)

    def summarize(self, by: str | None) -> pd.DataFrame:
        """Returns `summarize_backtest(self.build_table(), by)`, without holding that table."""

        def reduce_chunk(chunk: slice) -> tuple[summary.PartialSummary, np.ndarray]:
            scores = self._score_chunk(chunk, with_positions=by is not None)
            columns = scores if by is None else self._add_labels(scores)
            return summary.reduce_backtest(columns, by, self._horizon), _count_notes(scores)

        parts, note_counts = zip(*map_in_chunks(reduce_chunk, len(self._origins.rows)), strict=True)
        return self._add_attrs(summary.combine_summaries(parts, by), note_counts)

    def _compute_default_miss_distance(self) -> float:
        tracks = self._tracks

        def sum_distances(chunk: slice) -> float:
            origins = self._origins.select(chunk)
            rows = targets.select_target_rows(tracks, origins, self._horizon).max(
                axis=1, keepdims=True
            )
            return float(compute_norms(_compute_ground_offsets(tracks, origins, rows)).sum())

        count = len(self._origins.rows)
        mean_distance = sum(map_in_chunks(sum_distances, count)) / max(count, 1)
        return DEFAULT_MISS_FRACTION * mean_distance * self._reading.length_factor

    def _score_chunk(self, chunk: slice, *, with_positions: bool) -> Columns:
        """Returns numeric columns: float32 distances, and indices in place of `origin` and `t`."""
        reading, tracks, origins = self._reading, self._tracks, self._origins.select(chunk)
        target_rows = targets.select_target_rows(tracks, origins, self._horizon)
        target_times, origin_rows = tracks.t[target_rows], origins.rows[:, None]
        levels = list(dict.fromkeys([*self._levels, SURPRISE_LEVEL]))
        with_modes = "miss_distance" in self._attrs
        forecasts = self._predict(chunk, target_times - tracks.t[origin_rows], levels, with_modes)
        errors = _compute_errors(
            tracks, origins, target_rows, forecasts, kalman=self._kalman, history=self._history
        )

        def to_distance_column(values: np.ndarray) -> np.ndarray:
            return (values * reading.length_factor).astype(np.float32)

        columns = {
            "origin": chunk.start + np.arange(len(origins.rows), dtype=np.int32)[:, None],
            "t": target_rows.astype(np.int32),
            "horizon": target_times - origins.times[:, None],
        }
        if with_positions:
            positions = apply_offsets(tracks, origins.rows, forecasts.offsets)
            truth = reading.restore_coordinates(tracks.pos.take(target_rows, axis=0))
            columns |= reading.restore_coordinates(positions)
            columns |= {f"true_{name}": values for name, values in truth.items()}
        error = errors.pop("error")
        radii = {level: forecasts.radii[..., index] for index, level in enumerate(levels)}
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            columns["error"] = to_distance_column(error)
            for level in self._levels:
                columns[f"radius_{level:g}"] = to_distance_column(radii[level])
                columns[f"outside_{level:g}"] = error > radii[level]
            surprise = np.where(error > 0, error / radii[SURPRISE_LEVEL], 0)
            columns["surprise"] = surprise.astype(np.float32)
            columns |= {name: to_distance_column(values) for name, values in errors.items()}
        if with_modes:
            is_missed = columns["min_fde"] > self._attrs["miss_distance"]
            columns["missed"] = np.where(np.isnan(columns["min_fde"]), np.float32("nan"), is_missed)
        columns["note"] = forecasts.notes
        is_target = target_rows > origin_rows
        return {
            name: np.broadcast_to(values, is_target.shape)[is_target]
            for name, values in columns.items()
        }

    def _add_labels(self, columns: Columns) -> pd.DataFrame:
        labels, indices = self._origin_labels, columns["origin"]
        table = {name: labels[name][indices] for name in ("source", "agent_id")} | columns
        table["origin"], table["t"] = labels["origin"][indices], self._row_times[columns["t"]]
        table["note"] = pd.Categorical.from_codes(columns["note"], NOTE_TEXTS)
        for name in self._keep:
            if name in table:
                raise WfbError(f"A backtest has a column {name!r} of its own. Rename yours.")
            table[name] = labels[name][indices]
        return pd.DataFrame(table, copy=False)

    def _add_attrs(self, table: pd.DataFrame, note_counts: Sequence[np.ndarray]) -> pd.DataFrame:
        counts = zip(NOTE_TEXTS, np.sum(note_counts, axis=0).tolist(), strict=True)
        table.attrs = self._attrs | {"notes": {note: count for note, count in counts if count}}
        return table

    @functools.cached_property
    def _row_times(self) -> Any:
        return self._reading.time_format.from_seconds(self._tracks.t)

    @functools.cached_property
    def _origin_labels(self) -> dict[str, Any]:
        """The labels, the time and the kept values of each origin. Text is categorical."""
        tracks, rows = self._tracks, self._origins.rows
        extras = {name: tracks.extras[name][rows] for name in self._keep}
        return {
            name: pd.Categorical(values) if values.dtype == object else values
            for name, values in extras.items()
        } | {
            "source": pd.Categorical(tracks.source)[tracks.track[rows]],
            "agent_id": pd.Categorical(tracks.agent_id)[tracks.track[rows]],
            "origin": self._reading.time_format.from_seconds(self._origins.times),
        }


def _count_notes(scores: Columns) -> Int[np.ndarray, " notes"]:
    """Returns the number of origins that have each of `NOTE_TEXTS` at any of their targets."""
    rows = np.flatnonzero(scores["note"])
    pairs = pd.unique(scores["origin"][rows] * np.int64(len(NOTE_TEXTS)) + scores["note"][rows])
    return np.bincount(pairs % len(NOTE_TEXTS), minlength=len(NOTE_TEXTS))


def _compute_errors(
    tracks: Tracks,
    origins: Origins,
    target_rows: TargetRows,
    forecasts: Forecasts,
    *,
    kalman: KalmanFilter,
    history: int,
) -> dict[str, Float[np.ndarray, "origins targets"]]:
    """Returns the errors of the forecast, of each baseline, and of the best mode.

    The best mode's errors stand at each origin's last target, and are NaN elsewhere.
    """
    past, intervals, horizons, truth = gather_baseline_inputs(tracks, origins, target_rows, history)
    coord_count = truth.shape[-1]
    errors = {
        "error": forecasts.offsets[..., :coord_count] - truth,
        "constant_velocity": predict_constant_velocity(past, intervals, horizons) - truth,
        "kalman": kalman(past, intervals, horizons) - truth,
        "standing_still": truth,
    }
    errors = {name: compute_norms(differences) for name, differences in errors.items()}
    if forecasts.mode_offsets is not None:
        is_target = target_rows > origins.rows[:, None]
        target_counts = is_target.sum(axis=1, keepdims=True)
        mode_errors = compute_norms(forecasts.mode_offsets[..., :coord_count] - truth[:, None])
        error_sums = (mode_errors * np.asfortranarray(is_target)[:, None]).sum(axis=2)
        is_last = np.arange(target_rows.shape[1]) == target_counts - 1
        min_ade = error_sums.min(axis=1, keepdims=True) / target_counts
        errors["min_ade"] = np.where(is_last, min_ade, np.nan)
        errors["min_fde"] = np.where(is_last, mode_errors.min(axis=1), np.nan)
    return errors


def tune_kalman_filter(
    tracks: Tracks, origins: Origins, horizon: float, history: int
) -> KalmanFilter:
    """Returns the filter with the lowest error on these origins, reading `history` rows."""
    if not len(origins.rows):
        return KalmanFilter(interval=1.0, noise=1.0)
    origins = origins.subsample(MAX_TUNING_WINDOWS)
    target_rows = targets.select_target_rows(tracks, origins, horizon)
    past, intervals, horizons, truth = gather_baseline_inputs(tracks, origins, target_rows, history)
    truth[horizons == 0] = np.nan
    return KalmanFilter.fit(past, intervals, horizons, truth)


def gather_baseline_inputs(
    tracks: Tracks, origins: Origins, target_rows: TargetRows, history: int
) -> tuple[np.ndarray, ...]:
    """Returns the past offsets, their intervals, the horizons and the true offsets.

    They are in column-major order, so that NumPy's inner loops run over the origins.
    """
    _, past, intervals = gather_history(tracks, origins, get_consecutive_lags(history))
    horizons = tracks.t[target_rows] - tracks.t[origins.rows, None]
    truth = _compute_ground_offsets(tracks, origins, target_rows)
    return tuple(map(np.asfortranarray, (past[..., : truth.shape[-1]], intervals, horizons, truth)))


def _compute_ground_offsets(tracks: Tracks, origins: Origins, rows: TargetRows) -> np.ndarray:
    return compute_offsets(tracks, origins.rows, rows)[..., : count_ground_coords(tracks)]
