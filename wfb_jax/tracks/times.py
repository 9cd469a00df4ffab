"""Converts the user's times and durations to float64, and results back to the user's format."""

import contextlib
import dataclasses
import datetime
import math
import re

import numpy as np
import pandas as pd
from jaxtyping import Float

from wfb_jax.errors import WfbError

TIME_TOLERANCE = 2e-6  # seconds; a table's dates are rounded to a microsecond
DAY = 86_400.0
UNIX_TIME_RANGE = (3e8, 5e9)  # 1979 to 2128; other counts of seconds are far smaller
_MAX_DATE_SECONDS = 253_402_214_400.0  # 9999-12-31
_TIME_OF_DAY = re.compile(r"\d{1,2}:\d\d(:\d\d(\.\d+)?)?")


@dataclasses.dataclass(frozen=True)
class TimeFormat:
    """The format of a time column, relative to the unit of `Tracks.t`.

    That unit is the second, except that numbers in a DataFrame keep their own unit.

    Attributes:
      kind: "number", "date" or "duration". The ticks of dates and durations are seconds.
      ticks_per_unit: 1000 for a file in milliseconds; the frame rate for a file in frames.
      zone: the time zone of dates, if they have one.
      counts_frames: whether the ticks are frames.
      units_per_second: 1000 for a DataFrame's column `time_ms`.
      is_rate_known: False for frames at an unknown rate, which cannot be converted to seconds.
    """

    kind: str = "number"
    ticks_per_unit: float = 1.0
    zone: datetime.tzinfo | None = None
    counts_frames: bool = False
    units_per_second: float = 1.0
    is_rate_known: bool = True

    @property
    def frame_rate(self) -> float | None:
        """Frames per unit, or None unless the ticks are frames."""
        return self.ticks_per_unit if self.counts_frames else None

    @property
    def tick_rate(self) -> float | None:
        """Ticks per second, or None for frames at an unknown rate."""
        return self.ticks_per_unit * self.units_per_second if self.is_rate_known else None

    def from_seconds(self, seconds: Float[np.ndarray, " n"]) -> np.ndarray | pd.Index:
        """Converts times like those of `Tracks.t` to this format."""
        ticks = seconds * self.ticks_per_unit
        if self.kind == "number":
            rounded = np.round(ticks)  # frame 7 must not become 6.999999999999999
            is_integer = np.abs(ticks - rounded) <= 2 * np.spacing(np.abs(rounded))
            return np.where(is_integer, rounded, ticks)
        if (np.abs(ticks) > _MAX_DATE_SECONDS).any():
            raise WfbError(
                f"The time {np.nanmax(np.abs(ticks)):.3g} s is out of range for a {self.kind}, "
                "which must end before the year 10000. Give shorter horizons."
            )
        with np.errstate(invalid="ignore"):
            micros = np.round(ticks * 1e6).astype(np.int64)
        micros[np.isnan(ticks)] = np.iinfo(np.int64).min  # NaT
        if self.kind == "duration":
            return micros.view("timedelta64[us]")
        dates = pd.DatetimeIndex(micros.view("datetime64[us]"))
        return dates if self.zone is None else dates.tz_localize("UTC").tz_convert(self.zone)

    def parse_column(self, times: pd.Series, name: str = "origins") -> Float[np.ndarray, " n"]:
        """Inverts `from_seconds` for a column that must have this format."""
        if not len(times):
            return np.empty(0)
        ticks, other = to_seconds(times)
        if (other.kind, other.zone is None) != (self.kind, self.zone is None):
            raise WfbError(f"{name} must have the same kind of time as the tracks, zones included.")
        return ticks / self.ticks_per_unit


def resolve_timestamp(
    t: Float[np.ndarray, " rows"], time_format: TimeFormat, timestamp: object
) -> float:
    """Parses a number of ticks, a duration, a date or a time of day, as a time like those in `t`.

    A date without a zone is in the tracks' zone. If their ticks are numbers, a date is Unix time.
    """
    if (ticks := _parse_number(timestamp)) is not None:
        return ticks / time_format.ticks_per_unit
    scale, kind, zone = time_format.units_per_second, time_format.kind, time_format.zone
    latest = float(t.max()) / scale if len(t) else 0.0
    if isinstance(timestamp, str | datetime.time) and _TIME_OF_DAY.fullmatch(
        str(timestamp).strip()
    ):
        return _resolve_time_of_day(str(timestamp).strip(), latest, time_format) * scale
    if kind == "duration" or isinstance(timestamp, datetime.timedelta | np.timedelta64):
        if kind == "date":
            raise WfbError(f"The tracks have dates, so the time {timestamp!r} must be a date.")
        return parse_duration(timestamp, time_format)
    if kind == "number" and len(t) and not UNIX_TIME_RANGE[0] < latest < UNIX_TIME_RANGE[1]:
        raise WfbError(f"The tracks' times are numbers, so the time {timestamp!r} must be one.")
    date = _parse_date(timestamp)
    if date.tz is not None and kind == "date" and zone is None:
        raise WfbError(
            f"The time {timestamp!r} has a time zone, but the tracks' dates have none. Omit the "
            "zone, or read the tracks with --time-zone."
        )
    if date.tz is None and zone is not None:
        date = date.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
        if date is pd.NaT:
            raise WfbError(f"The clocks change at {timestamp!r}. Add an offset such as +01:00.")
    return float(to_seconds(pd.Series([date]))[0][0]) * scale


def _resolve_time_of_day(text: str, latest: float, time_format: TimeFormat) -> float:
    """Returns the seconds of a time such as "01:05", on the day that puts it nearest `latest`."""
    hours, minutes, seconds = map(float, f"{text}:0".split(":")[:3])
    if time_format.counts_frames or hours >= 24 or minutes >= 60 or seconds >= 60:
        raise WfbError(f"The time {text!r} is no time of day in these tracks. Give a number.")
    since_midnight = 3600 * hours + 60 * minutes + seconds
    candidates = since_midnight + DAY * (round((latest - since_midnight) / DAY) + np.arange(-2, 3))
    if time_format.zone:  # each is localized twice, since local times repeat when summer time ends
        local = pd.to_datetime(np.repeat(candidates, 2), unit="s")
        is_summer = np.tile([True, False], len(candidates))
        candidates = to_seconds(pd.Series(local.tz_localize(time_format.zone, is_summer, "NaT")))[0]
    return float(candidates[np.nanargmin(np.abs(candidates - latest))])


def parse_duration(duration: object, time_format: TimeFormat | None = None) -> float:
    """Parses 2.5, "2.5", "30s", "10min" or a Timedelta.

    Returns:
      A number unchanged. Anything else in seconds, or in the tracks' unit given `time_format`.
    """
    if (number := _parse_number(duration)) is not None:
        return number
    parsed = pd.NaT
    # pandas ignores commas, and would parse 1,5s as 15 s.
    is_text = isinstance(duration, str) and "," not in duration
    if is_text or isinstance(duration, datetime.timedelta | np.timedelta64):
        with contextlib.suppress(ValueError, OverflowError):
            parsed = pd.Timedelta(duration)
    if parsed is pd.NaT:
        raise WfbError(f"{duration!r} is no duration. Give seconds, or a unit as in 30s or 10min.")
    if time_format and not time_format.is_rate_known:
        raise WfbError(
            f"The duration {duration!r} has a unit, but the tracks count frames at an unknown "
            "rate. Give a number of frames, or use wfb.read_tracks(tracks, fps=...)."
        )
    return parsed / pd.Timedelta(seconds=1) * (time_format.units_per_second if time_format else 1.0)


def to_seconds(times: pd.Series) -> tuple[Float[np.ndarray, " n"], TimeFormat]:
    """Converts numbers, dates, durations or ISO 8601 text. Empty is NaN."""
    if times.dtype.kind == "O":  # otherwise 1700 would be parsed as a year
        with contextlib.suppress(ValueError, TypeError):
            times = pd.to_numeric(times)
    if times.dtype.kind in "iuf":
        return times.to_numpy(np.float64, na_value=np.nan), TimeFormat()
    if times.dtype.kind == "m":
        seconds = times.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
        return seconds, TimeFormat("duration")
    dates = pd.DatetimeIndex(times if times.dtype.kind == "M" else _parse_iso_dates(times))
    naive = dates if dates.tz is None else dates.tz_convert(None)
    seconds = (naive.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return seconds, TimeFormat("date", zone=dates.tz)


def _parse_iso_dates(times: pd.Series) -> pd.Series:
    try:
        return pd.to_datetime(times, format="ISO8601")
    except (ValueError, TypeError) as error:
        raise WfbError(
            f"Column {times.name!r} holds neither numbers nor ISO 8601 dates of one time zone. "
            "Convert it with pandas.to_numeric or pandas.to_datetime(..., utc=True)."
        ) from error


def _parse_number(value: object) -> float | None:
    """Returns None unless `value` is a number or the text of one."""
    if isinstance(value, np.timedelta64 | np.datetime64):  # float() would return their ticks
        return None
    try:
        number = float(value)  # type: ignore[arg-type]
    except (ValueError, TypeError):
        return None
    if not math.isfinite(number):
        raise WfbError(f"A time must be a finite number, got {value!r}.")
    return number


def _parse_date(timestamp: object) -> pd.Timestamp:
    """Text must be ISO 8601, because 01/02/2024 is ambiguous."""
    date = pd.NaT
    with contextlib.suppress(ValueError, TypeError):
        is_text = isinstance(timestamp, str)
        date = pd.to_datetime(timestamp, format="ISO8601") if is_text else pd.Timestamp(timestamp)
    if date is pd.NaT:
        raise WfbError(
            f"The time {timestamp!r} is neither a number nor a date like 2024-01-31 12:00."
        )
    return date
