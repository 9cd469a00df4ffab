import numpy as np
import pandas as pd
import pytest

from wfb_jax.errors import WfbError
from wfb_jax.tracks.times import TimeFormat, parse_duration, resolve_timestamp, to_seconds


@pytest.mark.parametrize("rate", [1.0, 25.0, 29.97])
def test_frames_are_restored_as_integers(rate):
    seconds, time_format = np.arange(1000) / rate, TimeFormat(ticks_per_unit=rate)
    assert time_format.from_seconds(seconds).tolist() == list(range(1000))
    assert time_format.from_seconds(np.array([0.5 / rate]))[0] == pytest.approx(0.5)


@pytest.mark.parametrize("unit", ["s", "ms", "ns"])
@pytest.mark.parametrize(("zone", "first"), [(None, 86400), ("Asia/Tokyo", 86400 - 9 * 3600)])
def test_dates_of_any_resolution_and_zone(unit, zone, first):
    dates = pd.date_range("1970-01-02", periods=2, freq="min", tz=zone, unit=unit)
    seconds, time_format = to_seconds(pd.Series(dates))
    assert seconds.tolist() == [first, first + 60]
    assert list(map(str, time_format.from_seconds(seconds))) == list(map(str, dates))


def test_summer_time_does_not_stretch_an_interval():
    dates = pd.DatetimeIndex(["2024-03-31 01:59", "2024-03-31 03:00"], tz="Europe/Paris")
    assert np.diff(to_seconds(pd.Series(dates))[0]).tolist() == [60]


def test_durations_text_and_empty_cells():
    seconds, time_format = to_seconds(pd.Series(pd.to_timedelta(["1.5s", None])))
    np.testing.assert_array_equal(seconds, [1.5, np.nan])
    assert time_format.from_seconds(seconds[:1])[0] == pd.Timedelta("1.5s")
    seconds, _ = to_seconds(pd.Series(["1970-01-01T00:00:02Z", None]))
    np.testing.assert_array_equal(seconds, [2, np.nan])
    with pytest.raises(WfbError, match="'when'"):
        to_seconds(pd.Series(["01/02/2024"], name="when"))


@pytest.mark.parametrize(
    "duration", [90, "90", "90s", "1.5min", pd.Timedelta(seconds=90), np.timedelta64(90, "s")]
)
def test_durations_in_any_format(duration):
    assert parse_duration(duration) == 90


def test_a_duration_with_a_unit_follows_the_tracks_time():
    milliseconds = TimeFormat(units_per_second=1000.0)
    assert [parse_duration(value, milliseconds) for value in ("2s", 2)] == [2000, 2]


@pytest.mark.parametrize("duration", ["soon", "", "1,5s", "nan", None, np.inf])
def test_invalid_durations_are_refused(duration):
    with pytest.raises(WfbError):
        parse_duration(duration)


def test_a_numeric_timestamp_counts_ticks():
    frames = TimeFormat(ticks_per_unit=25.0, counts_frames=True)
    assert resolve_timestamp(np.array([2.0]), frames, "50") == 2
    assert (frames.frame_rate, TimeFormat(ticks_per_unit=1e3).frame_rate) == (25, None)
    for timestamp in ("2024-01-31", "00:05"):
        with pytest.raises(WfbError, match=r"[Tt]he time"):
            resolve_timestamp(np.array([2.0]), frames, timestamp)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
@pytest.mark.parametrize(
    ("timestamp", "expected"),
    [
        ("00:05", "2024-02-01 00:05"),
        ("23:40:30", "2024-01-31 23:40:30"),
        ("2024-01-30 08:00", "2024-01-30 08:00"),
        (np.datetime64("2024-01-30"), "2024-01-30"),
    ],
)
def test_a_timestamp_among_dates(zone, timestamp, expected):
    t, time_format = to_seconds(pd.Series([pd.Timestamp("2024-01-31 23:50", tz=zone)]))
    assert (
        resolve_timestamp(t, time_format, timestamp) == pd.Timestamp(expected, tz=zone).timestamp()
    )


@pytest.mark.parametrize("timestamp", ["01/02/2024", "2024-01-31 12:00Z", "25:00"])
def test_ambiguous_timestamps_are_refused(timestamp):
    with pytest.raises(WfbError, match=r"[Tt]he time"):
        resolve_timestamp(np.array([1.7e9]), TimeFormat("date"), timestamp)


def test_a_date_out_of_range_is_an_error_and_nan_is_no_date():
    with pytest.raises(WfbError, match="out of range"):
        TimeFormat("date").from_seconds(np.array([1e13]))
    assert TimeFormat("date").from_seconds(np.array([np.nan, 0.0])).isna().tolist() == [True, False]
