"""Default fits on real tracks. These tests skip without `WFB_DATA_DIR`."""

import pytest

import wfb_jax as wfb
from data_prep.datasets import load_dataset

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("real_data")]


def test_a_foreign_scene_costs_at_most_five_percent_against_a_fit_without_position():
    tracks = load_dataset("eth_ucy").tracks.to_frame()
    known, foreign = (
        tracks[tracks["source"] == name].drop(columns="source")
        for name in ("crowds_zara01", "biwi_hotel")
    )
    foreign[["x", "y"]] += known[["x", "y"]].mean() - foreign[["x", "y"]].mean()
    default, without_position = (
        wfb.Forecaster(4.8, design=wfb.Design(place=place)).fit(known).evaluate(foreign).loc["all"]
        for place in (True, False)
    )
    assert default["forecaster"] <= 1.05 * without_position["forecaster"]


def test_a_fit_with_the_default_horizon_beats_kalman_on_slow_vessels_at_ten_minutes():
    tracks = load_dataset("harbour").tracks.to_frame()
    steps = tracks.groupby("agent_id")[["t", "lon", "lat"]].diff()
    speeds = 1e5 * (steps["lon"] ** 2 + steps["lat"] ** 2) ** 0.5 / steps["t"]  # about m/s
    is_slow = speeds.groupby(tracks["agent_id"]).transform("quantile", 0.9) < 5
    tracks, cutoff = tracks[is_slow], tracks["t"].quantile(0.7)
    model = wfb.Forecaster().fit(tracks[tracks["t"] <= cutoff])
    errors = model.evaluate(tracks[tracks["t"] > cutoff], horizon="10min").loc["all"]
    assert (
        model.horizon > 1200
        and errors["forecaster"] <= errors[["kalman", "constant_velocity"]].min()
    )
