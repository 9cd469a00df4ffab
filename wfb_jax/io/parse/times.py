"""Parses time columns of numbers, dates or times of day, and resolves their unit."""

import dataclasses
import functools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from wfb_jax.errors import WfbError
from wfb_jax.io.options import TICKS_PER_SECOND, ReadOptions
from wfb_jax.io.parse import cells, dates, names
from wfb_jax.io.raw_table import RawTable, ReadContext
from wfb_jax.tracks import local_time
from wfb_jax.tracks.times import DAY, UNIX_TIME_RANGE, TimeFormat, to_seconds
from wfb_jax.tracks.validation import Grouping

_SAMPLE_SIZE = 99  # cells, which determine the kind of time
_UNEVEN_UNITS = ("week", "weeks", "month", "months", "year", "years", "yr")
_SPREADSHEET_DAY_RANGE = (36_526, 54_789)  # 2000 to 2050
_MAX_SPREADSHEET_INTERVAL = 0.03  # days; as seconds, such intervals there would be a coincidence
_COMPACT_DATE = re.compile(
    r"(18|19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])([0-5]\d){0,2})?"
)
_COMPACT_TIME = re.compile(r"([01]\d|2[0-3])([0-5]\d){1,2}")
_DURATION = r"(\d+ days? )?\d+:\d\d:\d\d(\.\d+)?"
_TWELVE_HOUR_TIME = r"(0?[1-9]|1[0-2]):\d\d(:\d\d(\.\d+)?)? ?[AaPp][Mm]"
_TWO_PART_TIME = r"\d+:\d\d(\.\d+)?"
_TIME_OF_DAY = re.compile(r"(\d+ days? )?\d+:\d\d")


@dataclasses.dataclass(frozen=True)
class TimeColumn:
    """A parsed time column, before any step that depends on the grouping of rows into tracks.

    Attributes:
      tier: lower for a more specific name.
      ticks: numbers as they were written, or seconds for dates and durations.
      local_zone: the zone to convert from, for dates that state none.
      is_time_of_day: whether durations were text, such as 23:59:58, and may wrap at midnight.
    """

    name: str
    tier: int
    row_numbers: pd.Index
    ticks: Float[np.ndarray, " rows"]
    time_format: TimeFormat
    date_order: str | None = None
    local_zone: str | None = None
    is_time_of_day: bool = False

    @functools.cached_property
    def tick_rate(self) -> float | None:
        """The ticks per second that the column itself shows, by its type, name or magnitude."""
        if self.time_format.kind != "number":
            return 1.0
        if unit := names.parse_time_unit(self.name):
            return TICKS_PER_SECOND.get(unit)
        sample = np.sort(self.ticks[:: len(self.ticks) // _SAMPLE_SIZE + 1])
        median = float(sample[(np.searchsorted(sample, np.inf) - 1) // 2]) if len(sample) else 0.0
        low, high = UNIX_TIME_RANGE
        return next((rate for rate in (1.0, 1e3, 1e6, 1e9) if low < median / rate < high), None)

    def unwrap(
        self, keys: Int[np.ndarray, " rows"], pos: Float[np.ndarray, "rows coords"]
    ) -> Float[np.ndarray, " rows"]:
        """Returns ticks that do not step back at midnight or at the end of summer time."""
        kind, zone = self.time_format.kind, self.time_format.zone
        try:
            if zone and self.local_zone:
                return local_time.convert_to_utc(self.ticks, zone, keys, pos)
            if kind == "date" and not zone and not names.is_utc(self.name):
                local_time.check_no_repeated_hour(self.ticks, keys, pos)
        except local_time.LocalTimeError as error:
            date = pd.Timestamp(self.ticks[error.row], unit="s")
            raise WfbError(
                f"row {self.row_numbers[error.row]}, column {self.name!r}: '{date}' {error}"
            ) from error
        if self.is_time_of_day and not (self.ticks >= DAY).any():
            return local_time.unwrap_midnight(self.ticks, keys, pos)
        return self.ticks

    def get_options(self, flags: ReadOptions) -> dict[str, Any]:
        """Returns the options to persist: this column, and how its dates were read."""
        order, zone = self.date_order or flags.date_order, self.local_zone or flags.time_zone
        return {"time_col": self.name, "date_order": order, "time_zone": zone}


def parse_time_candidates(
    tiers: Mapping[tuple[str, ...], int],
    data: cells.Columns,
    context: ReadContext,
    decimal: str | None,
) -> list[TimeColumn]:
    """Returns the candidates that hold times, most specific first."""

    def has_times(group: tuple[str, ...]) -> bool:
        sample = _sample_cells(data[group[0]])
        has_digits = sum(any(map(str.isdigit, cell)) for cell in sample) > len(sample) / 2
        last_name = names.normalize_name(group[-1])
        is_pair = len(group) > 1 and last_name in names.TIMES[0] - names.DATE_PARTS[5]
        return has_digits and (not is_pair or _is_time_of_day(data[group[-1]], context))

    groups = (len(tiers) > 1 and list(filter(has_times, tiers))) or list(tiers)
    candidates = []
    for group in groups:
        try:
            column = _combine_columns([data[name] for name in group], context, decimal)
            candidates.append(_parse_column(column, tiers[group], context, decimal))
        except WfbError:
            if group == groups[0]:  # one invalid cell must not promote a vaguer name
                raise
    return candidates


def _parse_column(
    column: pd.Series, tier: int, context: ReadContext, decimal: str | None
) -> TimeColumn:
    kind, name, rows = _infer_kind(column, context), str(column.name), column.index
    if kind == "number":
        return TimeColumn(name, tier, rows, cells.parse_numbers(column, decimal), TimeFormat())
    if kind == "duration":
        is_text = column.dtype.kind != "m"
        seconds = _parse_durations(column) if is_text else to_seconds(column)[0]
        return TimeColumn(name, tier, rows, seconds, TimeFormat(kind), is_time_of_day=is_text)
    parsed, date_order = dates.parse_dates(column, context)
    seconds, time_format = to_seconds(parsed)
    states_zone = time_format.zone or names.is_utc(name)
    if zone := context.flags.time_zone if states_zone else context.get_option("time_zone"):
        time_format = TimeFormat("date", zone=dates.get_zone(zone))
    local_zone = None if states_zone else zone
    return TimeColumn(name, tier, rows, seconds, time_format, date_order, local_zone)


def _infer_kind(column: pd.Series, context: ReadContext) -> str:
    """Returns "number", "date" or "duration", whichever most of the first cells are."""
    if column.dtype.kind in "Mm":
        return "date" if column.dtype.kind == "M" else "duration"
    flags, schema = context.flags, context.schema
    has_unit = flags.fps or flags.time_unit or names.parse_time_unit(str(column.name))
    allows_compact = not (has_unit or (schema and schema.time_in_ticks))
    if column.dtype.kind in "iuf":
        first = column.array[0] if len(column) else pd.NA
        if first is pd.NA or not _COMPACT_DATE.fullmatch(str(first).removesuffix(".0")):
            return "number"
    sample = _sample_cells(column)
    if sample and allows_compact:
        # Unix times of the 2030s also begin like dates, so all the digits must be valid.
        distinct = map(str, column.dropna().unique()) if _COMPACT_DATE.match(sample[0]) else [""]
        if all(_COMPACT_DATE.fullmatch(cell.strip().removesuffix(".0")) for cell in distinct):
            return "date"
    if sum(map(cells.is_number, sample)) >= len(sample) / 2:
        return "number"
    is_time_of_day = sum(bool(_TIME_OF_DAY.match(cell)) for cell in sample) > len(sample) / 2
    return "duration" if is_time_of_day else "date"


def _is_time_of_day(column: pd.Series, context: ReadContext) -> bool:
    """Whether the cells are like 06:00, or like 0600 with some leading zero."""
    sample = _sample_cells(column)
    is_compact = all(map(_COMPACT_TIME.fullmatch, sample)) and any(c[0] == "0" for c in sample)
    return is_compact or _infer_kind(column, context) == "duration"


def _sample_cells(column: pd.Series) -> list[str]:
    """Returns the first non-empty cells as text."""
    texts = (str(cell).strip() for cell in column.dropna().head(_SAMPLE_SIZE).tolist())
    return [text for text in texts if text.lower() not in cells.MISSING_WORDS]


def resolve_time_format(
    time: TimeColumn, grouping: Grouping | None, table: RawTable, context: ReadContext
) -> tuple[TimeFormat, str]:
    """Returns the column's format, relative to the unit of horizons, and a description of it.

    That unit is the second, unless this input or the model's was a DataFrame of numeric times.
    """
    schema, time_format = context.schema, time.time_format
    keeps_ticks = _should_keep_ticks(time, table, context) or not len(time.ticks)
    if time_format.kind == "number":
        rate, is_frames, note = _resolve_rate(time, grouping, table, context, keeps_ticks)
        if keeps_ticks:
            rate = (schema and schema.tick_rate) or rate
            return TimeFormat("number", 1.0, None, is_frames, rate or 1.0, bool(rate)), note
        time_format = TimeFormat(ticks_per_unit=rate or 1.0, counts_frames=is_frames)
    elif time_format.kind == "date":
        note = f"{time.date_order or ''} dates in {time_format.zone or 'no zone'}".strip()
    else:
        note = "times of day" if time.is_time_of_day else "durations"
    if keeps_ticks or not (schema and schema.time_in_ticks):
        return time_format, note
    if schema.counts_frames_as_time:
        raise WfbError(
            "its time does not count frames, but the model was fitted to frame numbers at an "
            "unknown rate. Fit the model to wfb.read_tracks(tracks, fps=...)."
        )
    scale = schema.tick_rate or 1.0
    rate = time_format.ticks_per_unit / scale
    return dataclasses.replace(time_format, ticks_per_unit=rate, units_per_second=scale), note


def _should_keep_ticks(time: TimeColumn, table: RawTable, context: ReadContext) -> bool:
    """Whether numbers stay as they are: in a DataFrame, or where the model's DataFrame did so."""
    flags, schema, is_frame = context.flags, context.schema, table.keeps_time_unit
    if time.time_format.kind != "number" or (schema and not schema.time_in_ticks):
        return False
    counts_frames = flags.fps or names.parse_time_unit(time.name) == "frames"
    if schema and schema.counts_frames_as_time and counts_frames:
        return True
    is_same = not schema or time.name == schema.options.time_col or (is_frame and time.name == "t")
    has_no_unit = is_frame or (schema is not None and not schema.tick_rate)
    return is_same and has_no_unit and not (flags.fps or flags.time_unit)


def _resolve_rate(
    time: TimeColumn,
    grouping: Grouping | None,
    table: RawTable,
    context: ReadContext,
    is_optional: bool,
) -> tuple[float | None, bool, str]:
    """Returns the ticks per second of numbers, whether they are frames, and a description."""
    flags, persisted, schema, name = context.flags, context.persisted, context.schema, time.name
    unit = "frames" if flags.fps else flags.time_unit or names.parse_time_unit(name)
    if unit == "frames":
        if not (fps := context.get_option("fps", table.fps)) and not is_optional:
            raise WfbError(f"column {name!r} counts frames at an unknown rate. Give --fps.")
        stated = "" if table.fps in (None, fps) else f" from --fps, not the file's {table.fps:g}"
        return fps, True, f"frames at {fps:g} fps{stated}" if fps else "frames"
    if unit:
        return TICKS_PER_SECOND[unit], False, f"times in {unit}"
    if names.get_bracketed_text(name) in _UNEVEN_UNITS and not is_optional:
        raise WfbError(f"the unit of column {name!r} is not supported. Convert it to days.")

    states_seconds = name == "t" and set(names.TRACK_TABLE) <= set(table.header)
    rate = time.tick_rate or (1.0 if states_seconds else None)
    # The seconds of a track table hold, unless a flag overrode them in the model's own table.
    roles = persisted.source_col, persisted.id_col, persisted.time_col
    if schema and not is_optional and (roles == names.TRACK_TABLE or not states_seconds):
        is_same = names.normalize_name(persisted.time_col or "") == names.normalize_name(name)
        flagged = persisted.fps or TICKS_PER_SECOND.get(persisted.time_unit or "")
        stored, own = flagged or (is_same and schema.tick_rate) or rate or 1.0, rate or 1.0
        is_stored = bool(flagged and is_same and not rate)
        if not is_stored and schema.interval and grouping and grouping.median_interval:
            # Units differ by large factors, so the sampling interval tells which one applies.
            model_interval = schema.interval / (stored if schema.time_in_ticks else 1)  # seconds
            implied = grouping.median_interval / model_interval
            is_stored = abs(np.log(implied / stored)) < abs(np.log(implied / own))
        if is_stored:
            return stored, bool(persisted.fps), f"{stored:g} ticks per second, as for the model"
    if rate:
        return rate, False, f"times in {next(u for u, r in TICKS_PER_SECOND.items() if r == rate)}"
    if not is_optional:
        _check_no_day_numbers(time.ticks[np.isfinite(time.ticks)], name)
    return 1.0, False, "times taken as seconds (see --time-unit and --fps)"


def _check_no_day_numbers(values: Float[np.ndarray, " n"], name: str) -> None:
    low, high = _SPREADSHEET_DAY_RANGE
    is_serial = len(values) > 1 and low < values.min() < high and np.ptp(values) > 0
    is_serial = is_serial and np.median(np.diff(np.unique(values))) < _MAX_SPREADSHEET_INTERVAL
    if is_serial or (len(values) and names.normalize_name(name) in ("date", "datetime")):
        raise WfbError(
            f"column {name!r} holds numbers such as {values[0]:.10g}, which may be a "
            "spreadsheet's day numbers. Give --time-unit days or --time-unit s."
        )


def _combine_columns(
    columns: list[pd.Series], context: ReadContext, decimal: str | None
) -> pd.Series:
    """Combines a date in one to three columns with a time of day in up to three."""
    name = ",".join(str(column.name) for column in columns)
    date, *clock = columns
    if not clock:
        return date
    if len(columns) > 2 or names.normalize_name(str(date.name)) in names.DATE_PARTS[0]:
        parts = zip(("year", "month", "day"), map(cells.parse_numbers, columns), strict=False)
        table = pd.DataFrame({"day": 1, **dict(parts)}, date.index)
        date, clock = pd.to_datetime(table, errors="coerce"), columns[3:]
        if (is_invalid := date.isna() & table.notna().all(axis=1)).any():
            cells.raise_cell_error(columns[0], is_invalid, f"starts no valid date in {name}.")
    is_hour = clock and (len(columns) > 2 or names.parse_time_unit(str(clock[0].name)) == "h")
    if not clock or (is_hour and _infer_kind(clock[0], context) == "number"):
        date = dates.parse_dates(date, context)[0]
        for column, unit in zip(clock, ("h", "min", "s"), strict=False):
            date = date + pd.to_timedelta(cells.parse_numbers(column, decimal), unit=unit)
        return date.rename(name)
    day = cells.strip_cells(date).str.replace(r"[ T]00:00:00(\.0+)?$", "", regex=True)
    return (day + " " + cells.strip_cells(clock[0]).str.removeprefix("0 days ")).rename(name)


def _parse_durations(column: pd.Series) -> Float[np.ndarray, " rows"]:
    text = cells.strip_cells(column)
    if (is_ambiguous := text.str.fullmatch(_TWO_PART_TIME, na=False)).any():
        problem = "may be hours and minutes, or minutes and seconds. Write 23:58:00 or 0:23:58."
        cells.raise_cell_error(column, is_ambiguous, problem)
    valid = text.where(text.str.fullmatch(_DURATION, na=False))
    if (is_twelve_hour := text.str.fullmatch(_TWELVE_HOUR_TIME, na=False)).any():
        dated = ("2000-01-01 " + text[is_twelve_hour]).astype(object)
        parsed = pd.to_datetime(dated, format="mixed", errors="coerce")
        valid[is_twelve_hour] = parsed.dt.strftime("%H:%M:%S.%f").to_numpy(object)
    durations = pd.to_timedelta(valid.to_numpy(object), errors="coerce")
    if (is_invalid := durations.isna() & text.notna().to_numpy()).any():
        cells.raise_cell_error(column, is_invalid, "is not a time such as 15:57:02. Fix that cell.")
    return (durations / pd.Timedelta(seconds=1)).to_numpy()
