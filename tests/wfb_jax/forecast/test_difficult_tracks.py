"""Tracks on which a forecast is easily and confidently wrong. No rule exists for any of them."""

import numpy as np
import pandas as pd
import pyproj
import pytest
from pandas.testing import assert_frame_equal

import wfb_jax as wfb

CORNERS = ["left", "top", "right", "bottom"]
with_seeds = pytest.mark.parametrize("seed", range(3))


def make_track(times, points, noise, seed, agent_id="a"):
    """`points` are complex numbers."""
    times = np.asarray(times, float)
    points = points + noise * np.random.default_rng(seed).normal(size=(len(times), 2)) @ [1, 1j]
    return pd.DataFrame({"agent_id": agent_id, "t": times, "x": points.real, "y": points.imag})


def forecast_point(model, track, horizon):
    """Returns the forecast as a complex number, and its 90% radius."""
    row = model.predict(track, [horizon], 90).iloc[0]
    return complex(row["x"], row["y"]), row["radius_90"]


@with_seeds
def test_after_a_pause_and_a_move_the_radius_allows_for_travel(pretrained, seed):
    times = np.r_[10.0 * np.arange(45), 40_000]
    track = make_track(times, (times > 1000) * (7000 - 6000j), noise=1.5, seed=seed)
    point, radius = forecast_point(pretrained, track, 60)
    # Both resting there and driving on at 10 m/s lie inside the radius.
    error = abs(point - (7000 - 6000j))
    assert error < 200 and error + 600 < radius < 10_000


@with_seeds
def test_the_speed_carries_over_a_change_of_rate(pretrained, seed):
    times = np.r_[np.arange(50), 49 + 60 * np.arange(1, 4)]
    track = make_track(times, 12j * times, noise=1, seed=seed)
    assert abs(forecast_point(pretrained, track, 60)[0] - 12j * (times[-1] + 60)) < 40


@with_seeds
@pytest.mark.parametrize("last_burst_size", [1, 3, 5])
def test_the_speed_carries_over_the_gaps_between_bursts(pretrained, seed, last_burst_size):
    times = np.add.outer(240 * np.arange(8), np.arange(5)).ravel()[: 35 + last_burst_size]
    track = make_track(times, 7 * times, noise=2, seed=seed)
    assert abs(forecast_point(pretrained, track, 60)[0] - 7 * (times[-1] + 60)) < 50


@with_seeds
@pytest.mark.parametrize("interval_count", [10, 100, 500])
def test_a_steady_course_stays_inside_the_radius_far_ahead(pretrained, seed, interval_count):
    times = 10.0 * np.arange(40)
    track = make_track(times, (6 + 8j) * times, noise=0.2, seed=seed)
    point, radius = forecast_point(pretrained, track, 10 * interval_count)
    error = abs(point - (6 + 8j) * (times[-1] + 10 * interval_count))
    assert error < radius and error < 0.15 * 100 * interval_count


@with_seeds
def test_after_one_fast_step_the_radius_allows_for_a_sprint_and_a_bad_fix(pretrained, seed):
    times = np.arange(28.0)
    track = make_track(times, 1.3 * times + 4.5 * (times == 27), noise=0.04, seed=seed)
    point, radius = forecast_point(pretrained, track, 2)
    walking, sprinting = 1.3 * 29, 1.3 * 29 + 4.5 * 3
    assert max(abs(point - walking), abs(point - sprinting)) < radius


@with_seeds
def test_a_mode_starts_at_a_distant_fix_after_a_long_silence(pretrained, seed):
    intervals = np.tile([3000, 3500, 150_000], 5)
    times, destination = np.r_[0, intervals.cumsum()], 500_000 - 400_000j
    track = make_track(times, destination * (times == times[-1]), noise=2500, seed=seed)
    modes = pretrained.predict_modes(track, [600])
    assert np.abs(modes["x"] + 1j * modes["y"] - destination).min() < 20_000


@with_seeds
def test_two_fixes_close_in_time_give_no_velocity(pretrained, seed):
    times = np.r_[3600.0 * np.arange(22), 3600 * 21 + 2]
    track = make_track(times, 250 * np.exp(1j * times / 7000), noise=12, seed=seed)
    assert abs(forecast_point(pretrained, track, 3600)[0]) < 500


def test_a_bad_height_is_skipped_and_noted():
    steps = np.arange(25)
    flight = pd.DataFrame({"agent_id": 1, "t": 4.0 * steps, "lon": 7 + steps / 80, "lat": 48.0})
    flight["alt"] = np.where(steps == 24, 28_000, 8000 + 20.0 * steps)
    model = wfb.Forecaster.pretrained(coord_cols=["lon", "lat", "alt"])
    forecast = model.predict(flight, [40]).iloc[0]
    assert forecast["alt"] == pytest.approx(8680, abs=80) and forecast["note"] == "skipped a fix"


def test_a_shrinking_box_keeps_a_positive_size():
    frames = np.arange(25)
    left, top, width, height = 300 + 2.0 * frames, 200 + frames, 100 - 3 * frames, 210 - 7 * frames
    corners = dict(zip(CORNERS, [left, top, left + width, top + height], strict=True))
    boxes = pd.DataFrame({"agent_id": 1, "t": frames / 25, **corners})
    model, horizons = wfb.Forecaster.pretrained(coord_cols=CORNERS), [0.04, 0.5, 2, 60]
    forecast = model.predict(boxes, horizons)
    for table in (forecast, model.predict_modes(boxes, horizons)):
        assert (table["right"] > table["left"]).all() and (table["bottom"] > table["top"]).all()
    assert (forecast["right"] - forecast["left"])[0] == pytest.approx(25, abs=1)


@pytest.mark.parametrize("jitter", [0, 0.5])
def test_a_parked_box_has_a_finite_radius_of_at_least_its_jitter(jitter):
    corners = [100, 50, 140, 150] + jitter * np.random.default_rng(0).normal(size=(40, 4))
    boxes = pd.DataFrame(corners, columns=CORNERS).assign(agent_id=1, t=np.arange(40) / 25)
    radii = wfb.Forecaster.pretrained(coord_cols=CORNERS).predict(boxes, [0.04, 1], 90)["radius_90"]
    assert np.isfinite(radii).all() and (radii > jitter).all() and radii.max() < 100


@with_seeds
def test_a_long_parked_track_has_a_radius_near_its_jitter(pretrained, seed):
    times = np.arange(300.0)
    track = make_track(times, 0j * times, noise=1, seed=seed)
    # 90% of the jitter lies within 2.15 standard deviations.
    assert 2.15 < forecast_point(pretrained, track, 25)[1] < 10


def test_other_tracks_do_not_change_the_forecast_of_a_parked_track(pretrained):
    times = np.arange(30.0)
    parked = make_track(times, 0j * times, noise=0.1, seed=0)
    others = [make_track(times, 30 * times, 0.1, seed, f"fast {seed}") for seed in range(3)]
    with_others = pretrained.predict(pd.concat([parked, *others]), [5], 90).head(1)
    assert_frame_equal(with_others, pretrained.predict(parked, [5], 90), rtol=1e-4)


@pytest.mark.parametrize("option", [{"at": "08:05"}, {"max_silence": 60}])
def test_one_wrong_date_does_not_hide_the_other_tracks(pretrained, option):
    times = 10.0 * np.arange(30)
    tracks = [make_track(times, 5 * times, 0.5, seed, name) for seed, name in enumerate("ab")]
    table = pd.concat([*tracks, make_track([2e7], np.array([5j]), 0, 0, "c")])
    table["t"] = pd.Timestamp("2024-03-01 08:00") + pd.to_timedelta(table["t"], "s")
    forecast = pretrained.predict(table, [10], **option)
    assert forecast["agent_id"].tolist() == ["a", "b"]
    assert forecast.attrs["left_out"] == {"not yet seen": 1}


def test_a_long_flight_follows_its_geodesic(pretrained):
    ellipsoid, ones, times = pyproj.Geod(ellps="WGS84"), np.ones(41), 600.0 * np.r_[:40, 59]
    lon, lat, _ = ellipsoid.fwd(140 * ones, 35 * ones, 40 * ones, 250 * times)
    flight = pd.DataFrame({"agent_id": 1, "t": times, "lon": lon, "lat": lat})
    forecast = pretrained.predict(flight.head(40), [times[-1] - times[-2]]).iloc[0]
    _, _, error = ellipsoid.inv(forecast["lon"], forecast["lat"], lon[-1], lat[-1])
    assert error < 60_000  # of 3,000 km, across the date line; a tangent plane is 120 km off


def test_evaluate_leaves_out_origins_where_constant_velocity_is_undefined(pretrained):
    times = np.arange(12.0)
    lines = pd.concat(make_track(times, 50j * times, 0, 0, name) for name in "ab")
    assert pretrained.evaluate(lines).loc["all", "constant_velocity"] < 1e-6
    assert pretrained.evaluate(lines, min_rows=1).loc["all", "constant_velocity"] > 10


@pytest.mark.filterwarnings("error")
def test_a_backtest_of_a_departure_from_rest_gives_no_warning(pretrained):
    times = np.arange(20.0)
    table = pretrained.backtest(make_track(times, 1e12 * (times > 15) + 1j, 0, 0))
    assert table["surprise"].notna().all()


def test_messages_give_durations_in_readable_units(pretrained):
    sparse = make_track([0, 1e5, 2e5], np.array([0, 1, 2j]), 0, 0)
    with pytest.raises(wfb.WfbError, match="within 6 h"):
        pretrained.evaluate(sparse, horizon=21_600)
