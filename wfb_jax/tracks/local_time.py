"""Unwraps local times, which step back at midnight and when summer time ends.

Only the order of a track's rows in the file shows where that happens, so this precedes sorting.
"""

import datetime
import functools
import zoneinfo

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from wfb_jax.tracks.table import mask_run_starts
from wfb_jax.tracks.times import DAY, UNIX_TIME_RANGE

Seconds = Float[np.ndarray, " rows"]
TrackKeys = Int[np.ndarray, " rows"]
Positions = Float[np.ndarray, "rows coords"]

HOUR = 3600.0
_MIN_ORDERED_FRACTION = 0.75  # of the steps in one direction, for a file to count as ordered
_MIN_IDLE_SECONDS = 6 * HOUR  # such a gap marks the start of a recording shorter than a day
_MAX_COLLISION_FRACTION = 0.2  # an hour with more holds two passes
_MAX_INTERVAL_FACTOR = 3  # over the median interval
# These zones cover the local hours in which nearly all of the world's clocks go back.
_REPRESENTATIVE_ZONES = (
    *("Europe/London", "Europe/Berlin", "Europe/Helsinki", "America/New_York"),
    *("America/Mexico_City", "America/Havana", "America/Santiago", "America/Sao_Paulo"),
    *("Australia/Sydney", "Asia/Jerusalem", "Asia/Beirut", "Africa/Cairo"),
)


class LocalTimeError(ValueError):
    """A local time is ambiguous or does not exist. `row` is its index."""

    def __init__(self, rows: np.ndarray | pd.Index, problem: str):
        super().__init__(problem)
        self.row = int(rows[0])


def unwrap_midnight(seconds: Seconds, keys: TrackKeys, pos: Positions) -> Seconds:
    """Converts times of day to a count that continues past midnight."""
    distinct = np.unique(seconds[np.isfinite(seconds)])
    if len(distinct) < 2:
        return seconds
    gaps, rows = np.diff(distinct), _order_rows(seconds, keys, pos, np.isfinite(seconds))
    max_gap = min(_MAX_INTERVAL_FACTOR * np.median(gaps), HOUR)
    gap_at_midnight = distinct[0] + DAY - distinct[-1]
    crosses_midnight = (rows["step"] < -DAY / 2).any() or gap_at_midnight <= max_gap
    if crosses_midnight and gaps.max() > _MIN_IDLE_SECONDS:
        # The recording starts after its longest gap. This also dates tracks that start late.
        seconds = seconds + DAY * (seconds <= distinct[gaps.argmax()])
        rows = _order_rows(seconds, keys, pos, np.isfinite(seconds))
    days = np.zeros(len(seconds))
    days[rows.index] = (rows["step"] < -DAY / 2).groupby(rows["key"]).cumsum()
    return seconds + DAY * days


def check_no_repeated_hour(seconds: Seconds, keys: TrackKeys, pos: Positions) -> None:
    """Refuses dates without a zone if a track passes twice through an hour that a zone repeats."""
    if (keys[1:] >= keys[:-1]).all() and ((np.diff(seconds) > 0) | (np.diff(keys) > 0)).all():
        return  # the rows are sorted, so none steps back or collides
    hour = np.floor(seconds / HOUR)
    hours = pd.unique(hour[mask_run_starts(hour)])
    repeated = list(filter(_is_repeated_in_any_zone, hours[(hours + 1) % 24 <= 4].tolist()))
    if not repeated:
        return
    rows = _order_rows(seconds, keys, pos, _mask_nearby_hours(hour, repeated))
    # A late message steps back a little. A change of clocks steps back an hour less one interval.
    interval = rows["step"][rows["step"] > 0].median()
    max_step = min(_MAX_INTERVAL_FACTOR * interval - HOUR, 0)
    steps_back = rows["step"].between(-HOUR, max_step, "neither")
    # In a sorted file, the two passes appear as two positions at one time.
    collides, is_inside = _mask_collisions(rows), np.isin(hour[rows.index], repeated)
    baseline = collides[~is_inside].sum() / max(1, np.count_nonzero(~is_inside))
    fraction = collides.groupby(hour[rows.index]).transform("mean")
    is_doubled = collides & (fraction > 2 * baseline + _MAX_COLLISION_FRACTION)
    if (is_invalid := is_inside & (steps_back | is_doubled)).any():
        raise LocalTimeError(
            rows.index[is_invalid],
            "lies in an hour that its track passes twice, as when summer time ends. Give "
            "--time-zone, such as Europe/Berlin, or UTC if the clock never changes.",
        )


def convert_to_utc(
    seconds: Seconds, zone: datetime.tzinfo, keys: TrackKeys, pos: Positions
) -> Seconds:
    """Converts local times to Unix time. In a repeated hour, a step back starts the second pass."""
    # Offsets change on whole minutes, which are far fewer than the rows.
    codes, minutes = pd.factorize(np.floor(seconds / 60) * 60, use_na_sentinel=False)
    local, shifts = pd.to_datetime(minutes, unit="s"), []
    for is_summer in (True, False):
        dates = local.tz_localize(zone, np.full(len(local), is_summer), "NaT")
        shifts.append((dates.tz_convert(None) - local).total_seconds().to_numpy())
    early, late = seconds + np.minimum(*shifts)[codes], seconds + np.maximum(*shifts)[codes]
    if (is_skipped := np.isnan(early) & np.isfinite(seconds)).any():
        problem = f"does not exist in {zone}: the clocks skip it. Check --time-zone."
        raise LocalTimeError(np.flatnonzero(is_skipped), problem)
    if not (is_ambiguous := late > early).any():
        return early
    hour = np.floor(seconds / HOUR)
    rows = _order_rows(seconds, keys, pos, _mask_nearby_hours(hour, np.unique(hour[is_ambiguous])))
    rows["is_ambiguous"], rows["collides"] = is_ambiguous[rows.index], _mask_collisions(rows)
    for _, night in rows.groupby((rows["t"] + DAY / 2) // DAY):
        second_pass = _find_second_pass(night)
        early[second_pass] = late[second_pass]
    return early


def _find_second_pass(night: pd.DataFrame) -> pd.Index:
    """Returns the ambiguous rows of one night that were recorded after the clocks went back."""
    hour = night[night["is_ambiguous"]]
    in_file_order = hour.sort_index()
    turns = in_file_order.index[in_file_order["t"].diff() < 0]
    # If the whole file is in time order, its one step back also dates tracks that were seen once.
    if len(turns) == 1 and hour.loc[turns[0], "key"] in hour["key"][hour.index < turns[0]].array:
        is_forward = (hour.index.to_series().groupby(hour["key"]).diff().dropna() > 0).all()
        if is_forward:
            return hour.index[hour.index >= turns[0]]
    second_pass = hour.index[:0]
    for _, track in night.groupby("key"):
        rows = track[track["is_ambiguous"]]
        steps = rows["t"].diff().fillna(np.inf).to_numpy()
        turn = steps < 0 if len(rows) > 2 else (steps < 0) | rows["collides"].to_numpy()
        is_sorted = not turn.any() and rows["collides"].mean() > _MAX_COLLISION_FRACTION
        if is_sorted or (turn.any() and track["step"].isna().all()):
            raise LocalTimeError(
                rows.index,
                "occurs twice in that --time-zone, and the order of the rows does not show which "
                "is meant. Export the times in UTC, or in the order in which they were recorded.",
            )
        if turn.any():
            second_pass = second_pass.append(rows.index[steps.argmin() :])
        elif track["is_ambiguous"].iloc[0] and not track["is_ambiguous"].iloc[-1]:
            second_pass = second_pass.append(rows.index)  # the track starts in the second pass
    return second_pass


def _order_rows(
    seconds: Seconds, keys: TrackKeys, pos: Positions, mask: Bool[np.ndarray, " rows"]
) -> pd.DataFrame:
    """Returns the rows in `mask` by track, in recording order, indexed by row.

    `step` is the time since the track's previous row. It is NaN throughout an unordered file.
    """
    rows = np.flatnonzero(mask)
    rows = rows[np.argsort(keys[rows], kind="stable")]
    steps = np.diff(seconds[rows])[np.diff(keys[rows]) == 0]
    forward_count, backward_count = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    rows = rows[::-1] if backward_count > forward_count else rows
    table = pd.DataFrame(pos[rows], rows).assign(key=keys[rows], t=seconds[rows])
    # The 1 allows for the step back that is being searched for, however short the file.
    min_count = _MIN_ORDERED_FRACTION * (forward_count + backward_count) - 1
    is_ordered = max(forward_count, backward_count) >= min_count
    return table.assign(step=table.groupby("key")["t"].diff() if is_ordered else np.nan)


def _mask_collisions(rows: pd.DataFrame) -> pd.Series:
    """Marks the rows that have the track and time of an earlier row, but another position."""
    return rows.duplicated(["key", "t"]) & ~rows.loc[:, :"t"].duplicated()


def _mask_nearby_hours(hour: Seconds, hours: list[float] | np.ndarray) -> Bool[np.ndarray, " rows"]:
    return np.isin(hour, np.add.outer(hours, np.arange(-2, 3)))


@functools.cache
def _is_repeated_in_any_zone(hours_since_1970: float) -> bool:
    if not 0 <= hours_since_1970 * HOUR < UNIX_TIME_RANGE[1]:
        return False
    local = datetime.datetime(1970, 1, 1) + datetime.timedelta(hours=hours_since_1970)
    dates = (local.replace(tzinfo=zoneinfo.ZoneInfo(zone)) for zone in _REPRESENTATIVE_ZONES)
    return any(date.replace(fold=1).timestamp() > date.timestamp() for date in dates)
