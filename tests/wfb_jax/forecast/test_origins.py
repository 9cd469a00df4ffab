"""Which origins and horizons `predict` uses, and the offsets between rows."""

import numpy as np
import pandas as pd
import pyproj
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import wfb_jax as wfb
from wfb_jax.forecast.windows.offsets import apply_offsets, compute_offsets
from wfb_jax.forecast.windows.origins import Origins
from wfb_jax.tracks.table import normalize_tracks


def make_line(times, agent_id="a"):
    times = np.asarray(times, float)
    return pd.DataFrame({"agent_id": agent_id, "t": times, "x": times, "y": np.sin(times) / 10})


def test_a_moment_takes_the_live_tracks_and_only_the_rows_known_by_then(pretrained):
    start = pd.Timestamp("2024-05-01 13:00", tz="UTC")
    times = {"live": range(2000), "gone": range(20), "slow": range(0, 1000, 100), "later": [1500]}
    tracks = pd.concat(make_line(values, name) for name, values in times.items())
    tracks["t"] = start + pd.to_timedelta(tracks["t"], "s")
    moment = start + pd.Timedelta("20min")
    table = pretrained.predict(tracks, at=moment, level=90)
    assert table["agent_id"].tolist() == ["live", "slow"] and (table["t"] == moment).all()
    assert table["horizon"].tolist() == [0, 300]
    assert table["last_seen"].iloc[1] == start + pd.Timedelta("15min")
    assert table.attrs["left_out"] == {"not yet seen": 1, "silent too long": 1}
    assert_frame_equal(
        table, pretrained.predict(tracks[tracks["t"] <= moment], at="13:20", level=90)
    )
    assert pretrained.predict(tracks, at=moment, max_silence="1min")["agent_id"].tolist() == [
        "live"
    ]


def test_a_track_is_live_between_its_bursts(pretrained):
    bursts = make_line(np.add.outer(300 * np.arange(6), np.arange(5)).ravel(), "bursts")
    tracks = pd.concat([bursts, make_line(range(1790), "steady")])
    assert pretrained.predict(tracks, at=1790)["agent_id"].tolist() == ["bursts", "steady"]


def test_max_silence_keeps_a_single_track_that_resumes_after_a_pause(pretrained):
    table = pretrained.predict(make_line([*range(20), 5000]), [1], max_silence=60)
    assert table["last_seen"].tolist() == [5000]


def test_origins_may_name_their_history(pretrained):
    track = make_line(range(60))
    thinned = track.iloc[:50:2]
    origins = thinned.tail(1)[["agent_id", "t"]].assign(history=[thinned["t"].to_numpy()])
    expected = pretrained.predict(thinned, [3], 90)
    assert_frame_equal(pretrained.predict(track, [3], 90, origins), expected)


def test_origins_without_a_live_track_are_counted_and_keep_their_horizons(pretrained):
    tracks = pd.concat(make_line(range(20), name) for name in "abcd")
    origins = pd.DataFrame({"agent_id": [*"abc", "nobody", "d"], "t": [1e6, 9, -5, 9, 9]})
    table = pretrained.predict(tracks, np.arange(5)[:, None] / 2, origins=origins)
    assert table[["agent_id", "horizon"]].to_numpy().tolist() == [["b", 0.5], ["d", 2.0]]
    reasons = ["not among the tracks", "not yet seen", "silent too long"]
    assert table.attrs["left_out"] == dict.fromkeys(reasons, 1)


@pytest.mark.parametrize("track_count", [70, 512, 1024])
def test_a_sample_of_origins_takes_all_rows_of_equal_tracks_equally_often(track_count):
    rows = np.arange(8 * track_count)
    sample = Origins(rows, rows.astype(float)).subsample(512).rows
    assert len(sample) == 512 and (np.diff(sample) > 0).all()
    np.testing.assert_allclose(np.bincount(sample % 8), 64, rtol=0.15)


def test_horizons_may_be_durations(pretrained):
    horizons = ["30s", pd.Timedelta(minutes=10), np.timedelta64(2, "m"), 1.5]
    assert pretrained.predict(make_line(range(9)), horizons)["horizon"].tolist() == [
        30,
        600,
        120,
        1.5,
    ]
    assert pretrained.predict(make_line(range(9)), "1min")["horizon"].item() == 60


@pytest.mark.parametrize(
    ("interval", "step"), [(0.4, 0.4), (1, 1), (67.3, 60), (713, 600), (9e4, 86_400)]
)
def test_default_horizons_are_round(pretrained, interval, step):
    horizons = pretrained.default_horizons(make_line(interval * np.arange(20)))
    assert horizons.tolist() == [round(step * factor, 6) for factor in range(1, 13)]


def test_default_horizons_are_whole_frames(pretrained, tmp_path):
    make_line(range(20)).rename(columns={"t": "frame"}).to_csv(tmp_path / "video.csv", index=False)
    frames = 29.97 * pretrained.default_horizons(wfb.read_tracks(tmp_path / "video.csv", fps=29.97))
    np.testing.assert_allclose(frames, 3 * np.arange(1, 13))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizons": [-1]}, "none below 0"),
        ({"horizons": [[1, 2], [3]]}, "same length"),
        ({"horizons": [[1], [2]]}, "a row for each of the 1 origins"),
        ({"level": 0.9}, "percentages"),
        ({"max_silence": 0}, "above 0"),
        ({"at": 3, "origins": make_line([3])}, "not both"),
        ({"origins": make_line([3], "nobody")}, "names no track"),
        ({"origins": make_line([-5])}, "before its track"),
        ({"origins": make_line([3]).assign(history=[[2, 1, 3]])}, "increasing times"),
    ],
)
def test_bad_arguments_are_named(pretrained, options, message):
    with pytest.raises(wfb.WfbError, match=message):
        pretrained.predict(make_line(range(9)), **options)


@given(st.floats(-180, 180), st.floats(-89, 89), st.floats(0, 360), st.floats(0, 7.2))
def test_offsets_in_degrees_follow_geodesics(lon, lat, azimuth, log_distance):
    distance, angle = 10**log_distance, np.radians(azimuth)
    end_lon, end_lat, _ = pyproj.Geod(ellps="WGS84").fwd(lon, lat, azimuth, distance)
    positions = np.array([[lat, 5.0, lon], [end_lat, 7.0, end_lon]])
    coords = ("lat", "height", "lon")
    tracks, _ = normalize_tracks(None, pd.Series([0, 0]), np.arange(2.0), positions, coords)
    offsets = compute_offsets(tracks, np.array([0]), np.array([[1]]))
    expected = [distance * np.sin(angle), distance * np.cos(angle), 2]
    np.testing.assert_allclose(offsets[0, 0], expected, atol=0.2)
    actual = apply_offsets(tracks, np.array([0]), offsets)[0, 0]
    assert actual[:2] == pytest.approx([end_lat, 7], abs=1e-5)
    assert (actual[2] - end_lon + 180) % 360 == pytest.approx(180, abs=1e-3)
