"""The pretrained model through `Forecaster`: invariances, coordinates, radii and scales."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyproj
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import wfb_jax as wfb
from wfb_jax import storage
from wfb_jax.forecast.models.pretrained import WEIGHTS_PATH
from wfb_jax.tracks.simulation import simulate_pedestrians

XY = ["x", "y"]
ELLIPSOID = pyproj.Geod(ellps="WGS84")


def make_arc(row_count=20, agent_id="a", noise=0.02):
    """A pedestrian on a gentle curve at 1 m/s, with a row each second."""
    t = np.arange(float(row_count))
    positions = 40 * np.column_stack([np.sin(t / 40), 1 - np.cos(t / 40)])
    x, y = (positions + noise * np.random.default_rng(0).normal(size=(row_count, 2))).T
    return pd.DataFrame({"agent_id": agent_id, "t": t, "x": x, "y": y})


def test_it_beats_a_tuned_kalman_filter_on_tracks_of_another_simulator(pretrained):
    assert WEIGHTS_PATH.stat().st_size < 1e6
    total = pretrained.evaluate(simulate_pedestrians(100, seed=1).to_frame()).loc["all"]
    assert total["forecaster"] < total["kalman"] < total["constant_velocity"]
    assert 0.85 < total["coverage_90"] < 0.96


@settings(max_examples=12)
@given(st.floats(-9, 9), st.floats(-3, 6), st.floats(0, 6.3), st.integers(2, 80))
def test_unit_rate_and_rotation_do_not_matter(pretrained, log_size, log_rate, angle, row_count):
    factor, second, track = 10**log_size * np.exp(1j * angle), 10**log_rate, make_arc(row_count)
    points = factor * (track["x"] + 1j * track["y"]).to_numpy()
    transformed = track.assign(t=second * track["t"], x=points.real, y=points.imag)
    actual = pretrained.predict(transformed, [5 * second], 90).iloc[0]
    expected = pretrained.predict(track, [5], 90).iloc[0]
    assert complex(*actual[XY]) / factor == pytest.approx(complex(*expected[XY]), abs=2e-3)
    assert actual["radius_90"] / abs(factor) == pytest.approx(expected["radius_90"], rel=2e-3)


@given(st.integers(0, 999), st.integers(2, 600))
def test_radii_increase_with_the_level_and_never_shrink_with_the_horizon(pretrained, seed, count):
    rng = np.random.default_rng(seed)
    steps = rng.standard_cauchy((count, 2)) * (rng.random((count, 1)) < 0.8) + rng.normal(size=2)
    times = np.cumsum(np.exp(rng.uniform(0, 3) * rng.normal(size=count)) + 1e-3)
    track = pd.DataFrame(steps.cumsum(axis=0), columns=XY).assign(agent_id="a", t=times)
    horizons = np.r_[0, np.geomspace(1e-3, 1e6, 40)]
    table = pretrained.predict(track, horizons, [1, 30, 50, 80, 89, 90, 99, 99.9])
    radii = table.filter(like="radius").to_numpy()
    assert np.isfinite(table[XY]).all(axis=None) and np.isfinite(radii).all() and radii.min() > 0
    assert (np.diff(radii, axis=0) >= 0).all() and (np.diff(radii, axis=1) > 0).all()


def test_it_reads_512_rows_and_no_more(pretrained):
    track = make_arc(600)
    expected = pretrained.predict(track, [200], 90)
    assert_frame_equal(pretrained.predict(track.tail(512), [200], 90), expected)
    assert pretrained.predict(track.tail(200), [200], 90)["x"].item() != expected["x"].item()


@pytest.mark.parametrize("coords", [["x"], ["x", "y", "z"], ["x", "y", "right", "bottom"]])
def test_one_to_three_coordinates_and_boxes(coords):
    track = make_arc(30).eval("z = 0.5 * t").eval("right = x + 2").eval("bottom = y + 5")
    model, expected = wfb.Forecaster.pretrained(coord_cols=coords), track[coords].iloc[-1]
    forecast, modes = (
        model.predict(track.head(27), [3], 90),
        model.predict_modes(track.head(27), [3]),
    )
    np.testing.assert_allclose(forecast[coords].iloc[0], expected, atol=0.3)
    np.testing.assert_allclose(modes[coords].iloc[0], expected, atol=1)
    assert 0.01 < forecast["radius_90"].item() < 2
    assert len(modes) == model.modes > 1 and modes["probability"].sum() == pytest.approx(1)
    assert modes["probability"].is_monotonic_decreasing


def test_a_height_beside_degrees_does_not_change_the_ground(pretrained):
    track, ones = make_arc(), np.ones(20)
    bearings = np.degrees(np.arctan2(track["x"], track["y"]))
    lon, lat, _ = ELLIPSOID.fwd(10 * ones, 50 * ones, bearings, np.hypot(track["x"], track["y"]))
    gps = track.drop(columns=XY).assign(lon=lon, lat=lat, altitude=1e6 * track["t"])
    model = wfb.Forecaster.pretrained(coord_cols=["lon", "lat", "altitude"])
    with_height = model.predict(gps, [4], 90)
    without_height = pretrained.predict(gps.drop(columns="altitude"), [4], 90)
    assert_frame_equal(with_height[list(without_height)], without_height, rtol=1e-9)
    assert with_height["altitude"].item() == pytest.approx(23e6, rel=0.02)
    planar_radius = pretrained.predict(track, [4], 90)["radius_90"].item()
    assert without_height["radius_90"].item() == pytest.approx(planar_radius, rel=0.01)


@pytest.mark.parametrize(
    ("row_count", "bad_rows"),
    [
        (5, [-1]),
        (4, [-2]),
        (24, [-1]),
        (24, [-2]),
        (12, [-3, -2]),
        (24, [-2, -4]),
        (24, [-4, -3, -2]),
    ],
)
def test_bad_fixes_are_skipped_and_noted(pretrained, row_count, bad_rows):
    track = make_arc(row_count)
    corrupted = track.assign(y=track["y"] + 300 * track.index.isin(track.index[bad_rows]))
    actual, expected = (
        pretrained.predict(table, at=row_count + 1).iloc[0] for table in (corrupted, track)
    )
    assert (actual["note"], expected["note"]) == ("skipped a fix", "")
    assert abs(complex(*actual[XY]) - complex(*expected[XY])) < 1.5


def test_a_jump_is_followed_once_later_rows_confirm_it(pretrained):
    track = make_arc(27)
    moved = track.assign(y=track["y"] + 300 * (track.index >= 20))
    forecast = pretrained.predict(moved.head(25), [2]).iloc[0]
    assert abs(complex(*forecast[XY]) - complex(*moved[XY].iloc[-1])) < 2


def test_fast_travel_that_lasts_is_followed(pretrained):
    track = make_arc()
    departing = track.assign(x=track["x"] + 40 * np.maximum(track.index - 15, 0))
    forecast = pretrained.predict(departing, [1]).iloc[0]
    assert forecast["note"] == "" and forecast["x"] > departing["x"].max() + 25


def test_a_track_without_a_scale_takes_that_of_its_source_or_has_an_infinite_radius(pretrained):
    single = pd.DataFrame({"agent_id": ["new"], "t": 19.0, "x": 5.0, "y": 5.0})
    alone = pretrained.predict(single, [3], 90).iloc[0]
    assert alone[[*XY, "radius_90", "note"]].tolist() == [5, 5, np.inf, "one row"]

    constant = make_arc(agent_id="constant").assign(x=1.0, y=1.0)
    tracks = pd.concat([single, constant, *(make_arc(agent_id=name) for name in "abc")])
    table = pretrained.predict(tracks, [3], 90).set_index("agent_id")
    assert table.loc["constant", XY].tolist() == [1, 1]
    assert 0 < table.loc["constant", "radius_90"] < 3 < table.loc["new", "radius_90"] < 15
    separate = tracks.assign(source=np.where(tracks["agent_id"] == "new", "east", "west"))
    assert pretrained.predict(separate, [3], 90)["radius_90"].iloc[0] == np.inf


@settings(max_examples=6)
@given(st.integers(0, 999))
def test_no_later_row_changes_a_forecast_or_a_borrowed_scale(pretrained, seed):
    rng = np.random.default_rng(seed)
    tracks = pd.concat(make_arc(30, name) for name in "abcd")
    tracks["t"] += rng.uniform(0, 20, 4).repeat(30)
    tracks["x"] *= rng.uniform(0.5, 5, 4).repeat(30)
    origins = tracks.groupby("agent_id").head(1).nlargest(2, "t")[["agent_id", "t"]]
    together = pretrained.predict(tracks, [2], 90, origins)
    for index, time in enumerate(origins["t"]):
        alone = pretrained.predict(tracks[tracks["t"] <= time], [2], 90, origins.iloc[[index]])
        assert together["radius_90"][index] == pytest.approx(alone["radius_90"].item(), rel=1e-4)


def test_a_saved_pretrained_model_gives_identical_forecasts(pretrained, tmp_path):
    pretrained.save(tmp_path / "model")
    actual = wfb.Forecaster.load(tmp_path / "model").predict(make_arc(), level=90)
    assert_frame_equal(actual, pretrained.predict(make_arc(), level=90), check_exact=True)


def test_stored_weights_give_their_recorded_forecasts():
    path = Path(__file__).parents[2] / "fixtures/v4/pretrained_weights/pretrained.safetensors"
    t = np.arange(40.0) ** 1.1
    track = pd.DataFrame({"agent_id": "a", "t": t, "x": t + np.sin(t), "y": np.cos(t / 3)})
    actual = wfb.Forecaster.pretrained(weights=path).predict(track, [2, 30], 90)
    expected = [[52.7834, 0.7855, 2.9743], [69.4794, 3.0349, 45.9065]]
    np.testing.assert_allclose(actual[[*XY, "radius_90"]], expected, atol=2e-3)


@pytest.mark.parametrize(
    ("settings", "message"), [({"architecture": {}}, "wfb run pretrain"), ({}, "Forecaster.load")]
)
def test_other_weights_are_refused_with_the_remedy(tmp_path, settings, message):
    storage.write_arrays(tmp_path / "weights", settings, {"params": np.zeros(1)})
    with pytest.raises(wfb.WfbError, match=message):
        wfb.Forecaster.pretrained(weights=tmp_path / "weights")
