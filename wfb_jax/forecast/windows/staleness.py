"""How long a track may be silent, and what the current time of a feed is."""

import numpy as np
from jaxtyping import Float, Int

from wfb_jax.forecast.windows.history import RECENT_ROW_COUNT, get_consecutive_lags
from wfb_jax.forecast.windows.origins import get_first_rows, get_last_rows
from wfb_jax.tracks.table import PAUSE_FACTOR, Tracks

MIN_RATE_ROWS = 4  # a track with fewer rows does not show its sampling rate reliably
_RECENT_LAGS = get_consecutive_lags(RECENT_ROW_COUNT)[:, None]


def estimate_intervals(
    tracks: Tracks, rows: Int[np.ndarray, " count"]
) -> Float[np.ndarray, " count"]:
    """Returns the typical sampling interval up to each row; 0 for the first row of a track.

    It is the mean of the recent intervals without the longest, so the gaps between bursts count
    and a single pause does not.
    """
    history_rows = np.maximum(rows - _RECENT_LAGS, get_first_rows(tracks, rows))
    times, counts = tracks.t[history_rows], rows - history_rows[0]
    longest = (times[1:] - times[:-1]).max(axis=0) * (counts > 1)
    return (times[-1] - times[0] - longest) / np.maximum(counts - 1, 1)


def compute_silence_limits(
    tracks: Tracks, rows: Int[np.ndarray, " count"]
) -> Float[np.ndarray, " count"]:
    """Returns the default `max_silence` of tracks whose latest rows at one moment are `rows`.

    A short track gets at least the median limit of the others. If there are no others, a track
    with one row has no limit.
    """
    limits = PAUSE_FACTOR * estimate_intervals(tracks, rows)
    is_short = rows - get_first_rows(tracks, rows) + 1 < MIN_RATE_ROWS
    if is_short.all():
        return np.where(limits > 0, limits, np.inf)
    if is_short.any():
        limits[is_short] = np.maximum(limits[is_short], np.median(limits[~is_short]))
    return limits


def find_confirmed_rows(tracks: Tracks) -> Int[np.ndarray, " confirmed"]:
    """Returns the rows that end three rows of one track with no pause between them.

    A row with a wrong date is not among them.
    """
    intervals = np.diff(tracks.t)
    earlier, later = intervals[:-1], intervals[1:]
    is_regular = (later <= PAUSE_FACTOR * earlier) & (earlier <= PAUSE_FACTOR * later)
    return 2 + np.flatnonzero(is_regular & (tracks.track[2:] == tracks.track[:-2]))


def find_current_time(
    tracks: Tracks,
    confirmed_rows: Int[np.ndarray, " confirmed"] | None = None,
    update_times: tuple[float, ...] = (),
) -> float:
    """Returns the latest time in `tracks`, ignoring isolated rows far ahead of the other tracks.

    A time counts if it is within the silence limit of the latest confirmed row. A time beyond that
    counts only if it makes no other track silent.

    Args:
      confirmed_rows: in place of `find_confirmed_rows(tracks)`.
      update_times: for a stream, more times that it has received, with the latest update's last.
    """
    times = np.append(tracks.t, update_times)
    if confirmed_rows is None:
        confirmed_rows = find_confirmed_rows(tracks)
    if not len(confirmed_rows):
        return float(times.max(initial=-np.inf))
    row = confirmed_rows[tracks.t[confirmed_rows].argmax()]
    limit = PAUSE_FACTOR * estimate_intervals(tracks, np.array([row]))[0]
    confirmed_time = float(times[times <= tracks.t[row] + limit].max())
    if (np.abs(tracks.t[get_last_rows(tracks)] - tracks.t[row]) <= limit).any():
        return confirmed_time
    return max(confirmed_time, update_times[-1] if update_times else float(times.max()))


def select_trusted_rows(
    tracks: Tracks, update_indices: Int[np.ndarray, "tracks 2"]
) -> Int[np.ndarray, " rows"]:
    """Returns each track's last confirmed row, without the tracks whose clock is far ahead.

    A clock is far ahead if most agents that have reported since its previous message are silent
    by its time. Their messages show that the feed has not reached that time.

    Args:
      update_indices: the last two updates of a stream that held a row of each track, or -1.
    """
    rows = find_confirmed_rows(tracks)
    rows = rows[np.diff(tracks.track[rows], append=-1) != 0]
    if not len(rows):
        return rows
    times, (previous, latest) = tracks.t[rows], update_indices[tracks.track[rows]].T
    limits, leader = compute_silence_limits(tracks, rows), times.argmax()
    is_voter = (previous >= 0) & (latest >= previous[leader])
    is_behind = is_voter & (times + limits < times[leader] - limits[leader])
    if previous[leader] < 0 or 2 * is_behind.sum() <= is_voter.sum():
        return rows
    return rows[times <= (times + limits)[is_behind].max()]
