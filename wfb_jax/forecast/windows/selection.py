"""Selects origins: each track's last row, one moment, or the rows of a user's table."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from wfb_jax.errors import WfbError
from wfb_jax.forecast.arguments import TIME_TOLERANCE_FACTOR, parse_positive_duration
from wfb_jax.forecast.models.interface import Model
from wfb_jax.forecast.windows import staleness
from wfb_jax.forecast.windows.origins import Origins, find_latest_rows, get_last_rows
from wfb_jax.io.read import ReadResult, locate_origins
from wfb_jax.tracks.table import PAUSE_FACTOR, Tracks
from wfb_jax.tracks.times import TimeFormat, parse_duration, resolve_timestamp

# A moment further from a track's last row than this many of its intervals is probably in the wrong
# unit, and is twice the longest horizon that the pretrained model is trained for.
MAX_EXTRAPOLATION_INTERVALS = 1000.0

# The keys of `attrs["left_out"]`.
UNKNOWN_TRACK = "not among the tracks"
NOT_YET_SEEN = "not yet seen"
SILENT = "silent too long"


class OriginSelection(NamedTuple):
    """The origins that get a forecast, among those that were requested."""

    origins: Origins
    is_selected: np.ndarray  # [requested origins]
    omitted_counts: dict[str, int]  # by reason

    def build_attrs(self, reading: ReadResult) -> dict[Any, Any]:
        """Returns the `attrs` of a result: the counts of the origins and rows that it omits."""
        left_out = {reason: count for reason, count in self.omitted_counts.items() if count}
        return {"left_out": left_out, "row_counts": reading.row_counts}


def select_origins(
    reading: ReadResult,
    model: Model,
    table: pd.DataFrame | None,
    at: Any = None,
    max_silence: Any = None,
) -> OriginSelection:
    """Returns the origins in `table`, those at the moment `at`, or else each track's last row."""
    tracks = reading.tracks
    max_silence = parse_positive_duration("max_silence", max_silence, reading.time_format)
    if at is not None and table is not None:
        raise WfbError("Give `at` or `origins`, not both.")
    if table is not None:
        history = None if model.horizon is None else model.history  # only a fit has a fixed length
        return select_from_table(
            table, reading, history=history, max_silence=max_silence or model.horizon
        )
    if at is None:
        return _select_last_rows(tracks, max_silence)
    # Only text and times of day depend on the current time, which takes a pass over all rows.
    is_number = isinstance(at, int | float) or not len(tracks.t)
    reference_times = tracks.t if is_number else np.array([staleness.find_current_time(tracks)])
    moment = resolve_timestamp(reference_times, reading.time_format, at)
    return select_at_moment(tracks, moment, max_silence)


def select_at_moment(
    tracks: Tracks, moment: float, max_silence: float | None, feed_time: float = -np.inf
) -> OriginSelection:
    """Returns an origin at `moment` for each live track.

    Silence counts up to the latest row known at `moment`, so a moment in the future makes no track
    silent.

    Args:
      feed_time: a time up to which the feed is known to have had no further rows.
    """
    track_count = len(tracks.agent_id)
    rows = find_latest_rows(tracks, np.arange(track_count), np.full(track_count, moment))
    rows = rows[rows >= tracks.bounds[:-1]]
    last_times = tracks.t[rows]
    silences = last_times.max(initial=min(feed_time, moment)) - last_times
    if max_silence is None:
        limits = staleness.compute_silence_limits(tracks, rows) * TIME_TOLERANCE_FACTOR
        max_extrapolations = limits / PAUSE_FACTOR * MAX_EXTRAPOLATION_INTERVALS
        is_live = (silences <= limits) & (moment - last_times <= max_extrapolations)
    else:
        is_live = silences <= max_silence * TIME_TOLERANCE_FACTOR
    origins = Origins(rows[is_live], np.full(np.count_nonzero(is_live), moment))
    omitted_counts = {NOT_YET_SEEN: track_count - len(rows), SILENT: len(rows) - len(origins.rows)}
    return OriginSelection(origins, np.ones(len(origins.rows), bool), omitted_counts)


def select_from_table(
    table: pd.DataFrame, reading: ReadResult, *, history: int | None, max_silence: float | None
) -> OriginSelection:
    """Returns the origins in a table of source, agent_id, t, and optionally history and horizon.

    An origin whose track is unknown, not yet seen or silent is omitted and counted. If no origin
    finds a row, the table is probably wrong, and that is an error.

    Args:
      history: the length that a `history` column must have; None for any.
      max_silence: None for `PAUSE_FACTOR` of each track's intervals.
    """
    tracks = reading.tracks
    track_indices, times = locate_origins(table, reading)
    _reject_rows(table, np.isnan(times), "has no time")
    is_known = track_indices >= 0
    rows = np.full(len(table), -1)
    rows[is_known] = find_latest_rows(tracks, track_indices[is_known], times[is_known])
    is_seen = is_known & (rows >= tracks.bounds[track_indices])
    if len(tracks.t) and not is_seen.any():
        _reject_rows(table, ~is_known, "names no track. Check its source, id and types")
        _reject_rows(table, is_known, "is before its track's first row")
    origins, is_silent = Origins(rows, times), np.zeros(len(table), bool)
    is_silent[is_seen] = _find_silent_origins(tracks, origins.select(is_seen), max_silence)
    is_selected = is_seen & ~is_silent
    table, origins = table[is_selected], origins.select(is_selected)
    if "history" in table and len(table):
        history_rows = _parse_history_column(table, reading, origins, history)
        origins = origins._replace(history_rows=history_rows)
    if "horizon" in table:
        origins = origins._replace(max_horizons=_parse_horizon_column(table, reading.time_format))
    omitted = {UNKNOWN_TRACK: ~is_known, NOT_YET_SEEN: is_known & ~is_seen, SILENT: is_silent}
    omitted_counts = {reason: int(mask.sum()) for reason, mask in omitted.items()}
    return OriginSelection(origins, is_selected, omitted_counts)


def _select_last_rows(tracks: Tracks, max_silence: float | None) -> OriginSelection:
    rows, omitted_counts = get_last_rows(tracks), dict[str, int]()
    if max_silence is not None:
        current_time = staleness.find_current_time(tracks)
        live, _, omitted_counts = select_at_moment(tracks, current_time, max_silence)
        rows = live.rows
    is_selected = np.zeros(len(tracks.agent_id), bool)
    is_selected[tracks.track[rows]] = True
    return OriginSelection(Origins.from_rows(tracks, rows), is_selected, omitted_counts)


def _find_silent_origins(
    tracks: Tracks, origins: Origins, max_silence: float | None
) -> Bool[np.ndarray, " origins"]:
    silences = (origins.times - tracks.t[origins.rows]) / TIME_TOLERANCE_FACTOR
    if max_silence is not None:
        return silences > max_silence
    intervals = staleness.estimate_intervals(tracks, origins.rows)
    return (intervals > 0) & (silences > PAUSE_FACTOR * intervals)


def _parse_history_column(
    table: pd.DataFrame, reading: ReadResult, origins: Origins, length: int | None
) -> Int[np.ndarray, "origins history"]:
    tracks, time_lists = reading.tracks, table["history"].to_list()
    length = length or max(np.size(time_lists[0]), 1)
    if any(np.shape(times) != (length,) for times in time_lists):
        raise WfbError(f"Each `history` in origins must list {length} times.")
    track_indices = tracks.track[origins.rows]
    times = reading.time_format.parse_column(pd.Series(np.concatenate(time_lists)))
    rows = find_latest_rows(tracks, np.repeat(track_indices, length), times).reshape(-1, length)
    is_invalid = (rows[:, -1] != origins.rows) | (rows[:, 0] < tracks.bounds[track_indices])
    is_invalid |= (np.diff(rows) <= 0).any(axis=1)
    _reject_rows(table, is_invalid, "needs a `history` of increasing times that ends at its own")
    return rows


def _parse_horizon_column(
    table: pd.DataFrame, time_format: TimeFormat
) -> Float[np.ndarray, " origins"]:
    """An empty cell becomes infinity, so that only the model's limit applies."""
    column = table["horizon"]
    if column.dtype.kind not in "iuf":
        column = column.astype(object).map(
            lambda value: parse_duration(value, time_format), na_action="ignore"
        )
    horizons = pd.to_numeric(column.where(column.notna(), np.inf)).to_numpy(np.float64)
    _reject_rows(table, horizons < 0, "has a `horizon` below 0")
    return horizons


def _reject_rows(table: pd.DataFrame, is_invalid: np.ndarray, reason: str) -> None:
    if is_invalid.any():
        raise WfbError(f"Row {table.index[is_invalid.argmax()]} of origins {reason}.")
