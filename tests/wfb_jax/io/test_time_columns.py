"""Offsets, midnight, the change of clocks, and dates through a converted copy."""

import numpy as np
import pandas as pd
import pytest

import wfb_jax as wfb
from wfb_jax.io.read import read_dataframe, read_file

TEN_UTC = pd.Timestamp("2024-01-31 10:00", tz="UTC").timestamp()


def make_table(times, ids="a", name="time"):
    """x numbers the rows, so it shows the order in which they are returned."""
    rows = pd.DataFrame({"track_id": ids, name: list(times), "x": range(len(times)), "y": 0})
    return rows.to_csv(index=False)


def format_local_times(start, periods, step, zone):
    dates = pd.date_range(start, periods=periods, freq=step, tz="UTC").tz_convert(zone)
    return dates.strftime("%Y-%m-%d %H:%M:%S")


@pytest.mark.parametrize(
    "text",
    [
        "2024-01-31 12:00:00 GMT+02:00",
        "2024-01-31 12:00:00 UTC+2",
        "2024-01-31 05:00:00 UTC-5",
        "2024-01-31 15:30:00 GMT+0530",
        "2024-01-31 10:00:00 GMT",
        "Wed Jan 31 2024 11:00:00 GMT+0100 (Central European Standard Time)",
        "Wed, 31 Jan 2024 03:00:00 -0700",
        "Wed Jan 31 12:00:00 +0200 2024",
        "2024-01-31 10:00:00.000000012 +0000 UTC",
        "2024-01-31 11:00:00 +0100 CET m=+0.001953",
        "2024-01-31T11:00:00+01:00[Europe/Paris]",
        "2024-01-31T11:00:00,000+01",
        "20240131T100000Z",
        "2024-01-31t10:00:00z",
        "2024-01-31 12:00:00 (UTC+2)",
        "1/31/2024 12:00:00 PM GMT+2",
    ],
)
def test_utc_offsets_in_common_formats(read, text):
    assert read(make_table([text])).tracks.t.tolist() == [TEN_UTC]


def test_an_offset_may_change_between_rows(read):
    times = ["Sun Mar 26 2023 01:59:59 GMT+0100", "Sun Mar 26 2023 03:00:00 GMT+0200"]
    assert read(make_table(times)).tracks.compute_intervals().tolist() == [1]


def test_an_abbreviation_needs_its_region(read):
    text = make_table(["2024-01-31 04:00:00 CST"])
    with pytest.raises(wfb.WfbError, match="--time-zone"):
        read(text)
    assert read(text, time_zone="America/Chicago").tracks.t.tolist() == [TEN_UTC]
    assert read(text, time_zone="Asia/Shanghai").tracks.t.tolist() == [TEN_UTC - 14 * 3600]


def test_two_digit_years_cross_the_century(read):
    result = read(make_table(["31.12.99 23:59:59", "01.01.00 00:00:00"]), date_order="day-first")
    assert result.tracks.t.tolist() == [946_684_799, 946_684_800]


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [3, 2, 1, 0], [2, 3, 0, 1], [2, 0, 3, 1]])
def test_times_of_day_continue_past_midnight(read, order):
    times = np.array(["23:59:57", "23:59:59", "00:00:01", "00:00:03"])[order]
    tracks = read(make_table(times)).tracks
    assert tracks.t.tolist() == [86397, 86399, 86401, 86403]
    assert tracks.pos[:, 0].tolist() == np.argsort(order).tolist()


def test_twelve_hour_times_are_converted_to_24_hours(read):
    times = ["11:59 AM", "12:00:01 PM", "1:00:00 pm", "11:59:59.5 PM", "12:00:02 AM"]
    assert read(make_table(times)).tracks.t.tolist() == [43140, 43201, 46800, 86399.5, 86402]


def test_a_time_of_two_parts_is_refused_by_name(read):
    with pytest.raises(wfb.WfbError, match="hours and minutes, or minutes and seconds"):
        read(make_table(["23:58", "23:59"]))


def test_a_track_that_begins_after_midnight_is_on_the_second_day(read):
    text = make_table(["23:00:00", "01:00:00", "00:30:00", "00:40:00"], ids=list("aabb"))
    assert (read(text).tracks.t / 600).tolist() == [138, 150, 147, 148]


def test_several_midnights_and_none(read):
    hours = np.arange(20, 80, 4)
    assert (read(make_table([f"{h % 24:02}:00:00" for h in hours])).tracks.t == hours * 3600).all()
    day = ["05:00:00", "05:01:00", "20:00:00", "20:01:00"]
    assert (read(make_table(day)).tracks.t / 60).tolist() == [300, 301, 1200, 1201]


@pytest.mark.parametrize(
    ("zone", "start", "step"),
    [
        ("Europe/Berlin", "2022-10-29 21:00", 600),
        ("Europe/Dublin", "2022-10-29 21:00", 2400),
        ("America/Denver", "2022-11-06 04:00", 3600),
        ("Australia/Sydney", "2022-04-02 12:00", 900),
    ],
)
@pytest.mark.parametrize("direction", [1, -1])
def test_a_repeated_hour_is_never_averaged(read, zone, start, step, direction):
    text = make_table(format_local_times(start, 48, f"{step}s", zone)[::direction])
    with pytest.raises(wfb.WfbError, match="--time-zone"):
        read(text)
    tracks = read(text, time_zone=zone).tracks
    assert tracks.t[0] == pd.Timestamp(start, tz="UTC").timestamp()
    assert tracks.compute_intervals().tolist() == [step] * 47
    assert tracks.pos[::direction, 0].tolist() == list(range(48))


def test_other_tracks_show_the_pass_of_a_track_that_is_seen_once(read):
    times = format_local_times("2022-10-29 23:00", 24, "600s", "Europe/Berlin")
    tracks = read(
        make_table(times, ["a"] * 15 + ["b"] + ["a"] * 8), time_zone="Europe/Berlin"
    ).tracks
    assert tracks.t[-1] - tracks.t[0] == 15 * 600


def test_a_sorted_file_has_lost_the_order_of_its_repeated_hour(read):
    text = make_table(sorted(format_local_times("2022-10-29 21:00", 48, "600s", "Europe/Berlin")))
    with pytest.raises(wfb.WfbError, match="--time-zone"):
        read(text)
    with pytest.raises(wfb.WfbError, match="order of the rows"):
        read(text, time_zone="Europe/Berlin")


def test_a_late_row_on_that_night_is_only_sorted(read):
    times = list(format_local_times("2022-10-30 02:00", 30, "10s", "UTC"))
    times[10], times[11] = times[11], times[10]
    assert read(make_table(times)).row_counts == {"out of order (sorted)": 1}


def test_the_hour_that_clocks_skip(read):
    text = make_table(format_local_times("2023-03-26 00:00", 4, "1800s", "Europe/Berlin"))
    assert read(text, time_zone="Europe/Berlin").tracks.compute_intervals().tolist() == [1800] * 3
    with pytest.raises(wfb.WfbError, match=r"row 2.*does not exist"):
        read(text, time_zone="Europe/London")


def test_a_dataframe_gets_the_same_check():
    times = pd.to_datetime(format_local_times("2022-10-29 21:00", 48, "600s", "Europe/Berlin"))
    frame = pd.DataFrame({"agent_id": 1, "t": times, "x": range(48), "y": 0})
    with pytest.raises(wfb.WfbError, match=r"time_zone.*read_tracks"):
        read_dataframe(frame)
    assert set(wfb.read_tracks(frame, time_zone="Europe/Berlin")["t"].diff()[1:]) == {
        pd.Timedelta("600s")
    }


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("text", ["2024-01-31 12:00:00.25", "2024-01-31 12:00:00+05:30"])
def test_dates_stay_dates_through_a_converted_copy(write_file, tmp_path, text, suffix):
    converted = wfb.read_tracks(write_file(make_table([text])))
    assert converted["t"].tolist() == [pd.Timestamp(text)]
    wfb.write_table(converted, tmp_path / f"copy{suffix}")
    again = read_file(tmp_path / f"copy{suffix}").to_frame()["t"][0]
    assert (again, again.utcoffset()) == (pd.Timestamp(text), pd.Timestamp(text).utcoffset())


def test_numbers_and_frames_become_seconds(write_file):
    assert wfb.read_tracks(write_file(make_table([1500], name="time_ms")))["t"].tolist() == [1.5]
    frames = wfb.read_tracks(write_file(make_table([50], name="time (frames)")), fps=25)["t"]
    assert (frames.tolist(), frames.dtype) == ([2], np.float64)


@pytest.mark.parametrize("name", ["ais_pos_timestamp", "gpsTime", "event_time_utc"])
def test_a_name_that_ends_like_a_time(read, name):
    assert read(make_table(["2024-01-31 10:00"], name=name)).tracks.t.tolist() == [TEN_UTC]
