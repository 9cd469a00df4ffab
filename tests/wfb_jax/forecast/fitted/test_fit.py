"""Fits, scored on tracks that they have not seen."""

import numpy as np
import pandas as pd
import pyproj
import pytest
from pandas.testing import assert_frame_equal

import wfb_jax as wfb
from wfb_jax import storage
from wfb_jax.forecast.fitting.fit import OUTLIER_REASON
from wfb_jax.tracks.simulation import simulate_pedestrians


def compute_error(model, tracks, **options):
    return model.evaluate(tracks, **options).loc["all", "forecaster"]


def compute_ratio(model, tracks, baseline="constant_velocity", **options):
    errors = model.evaluate(tracks, **options).loc["all"]
    return errors["forecaster"] / errors[baseline]


@pytest.fixture(scope="module")
def training():
    return simulate_pedestrians(60).to_frame()


@pytest.fixture(scope="module")
def test_tracks():
    return simulate_pedestrians(150, seed=1).to_frame().assign(source=lambda d: "b" + d["source"])


@pytest.fixture(scope="module")
def walker_model(training, create_forecaster):
    return create_forecaster().fit(training)


def test_a_fit_beats_both_baselines_in_an_unseen_scene(walker_model, test_tracks):
    errors = walker_model.evaluate(test_tracks).loc["all"]
    assert errors["forecaster"] < 0.97 * min(errors["constant_velocity"], errors["kalman"])
    assert 0.85 < errors["coverage_90"] < 0.97


def test_units_offsets_row_order_and_ids_do_not_change_accuracy(
    walker_model, training, test_tracks, create_forecaster
):
    def convert(tracks):
        return tracks.sample(frac=1, random_state=0).assign(
            agent_id="n" + tracks["agent_id"].str[::-1],
            t=tracks["t"] / 3600 + 5e5,
            x=1e3 * tracks["x"] + 2e4,
            y=1e3 * tracks["y"] - 3e4,
        )

    model = create_forecaster(horizon=4.8 / 3600).fit(convert(training))
    expected = compute_error(walker_model, test_tracks)
    assert compute_error(model, convert(test_tracks)) / 1e3 == pytest.approx(expected, rel=0.01)


@pytest.mark.slow
def test_degrees_across_the_date_line_with_zoned_dates(create_forecaster, simulate_turns):
    geod, start = pyproj.Geod(ellps="WGS84"), pd.Timestamp("2024-03-31 01:59:30", tz="Europe/Oslo")

    def convert(tracks):
        east, north, ones = tracks["x"] - 3, tracks["y"], np.ones(len(tracks))
        azimuths = np.degrees(np.arctan2(east, north))
        lon, lat, _ = geod.fwd(180 * ones, 60 * ones, azimuths, np.hypot(east, north))
        when = start + pd.to_timedelta(tracks["t"], "s")
        return pd.DataFrame({"bus": tracks["agent_id"], "when": when, "lat": lat, "lon": lon})

    model = create_forecaster(steps=500).fit(
        convert(simulate_turns(seed=0)), id_col="bus", time_col="when", coord_cols=("lat", "lon")
    )
    unseen = convert(simulate_turns(seed=1))
    assert compute_ratio(model, unseen) < 0.3
    forecast = model.predict(unseen.groupby("bus").head(8), [1.0])
    assert forecast["t"].dt.tz == start.tz
    assert forecast["lon"].min() < -179 and forecast["lon"].max() > 179


@pytest.mark.slow
def test_boxes_keep_a_positive_size(create_forecaster, simulate_forks):
    def to_boxes(tracks):
        half = 2 - 0.15 * (tracks["t"] % 1000)  # reaches zero just after each track ends
        x, y = tracks.pop("x"), tracks.pop("y")
        return tracks.assign(x1=x - half, y1=y - half, x2=x + half, y2=y + half)

    model = create_forecaster(place=False).fit(to_boxes(simulate_forks(60, 28)))
    unseen = to_boxes(simulate_forks(20, 28, seed=1))
    assert compute_ratio(model, unseen) < 1
    forecast = model.predict(unseen, [4.8], 90)
    assert (forecast["x2"] > forecast["x1"]).all() and (forecast["y2"] > forecast["y1"]).all()
    assert np.isfinite(forecast["radius_90"]).all()


@pytest.mark.parametrize("source_count", [17, 20])
def test_position_is_used_with_slightly_more_sources_than_scenes(
    create_forecaster, simulate_turns, source_count
):
    def add_sources(tracks):
        return tracks.assign(source=tracks["agent_id"] % source_count)

    model = create_forecaster(steps=500).fit(add_sources(simulate_turns(seed=0)))
    unseen = add_sources(simulate_turns(seed=1))
    assert compute_error(model, unseen) < 0.7 * compute_error(model, unseen, scene="new")


@pytest.mark.slow
def test_a_fit_of_the_pretrained_model_has_the_default_of_one_mode(simulate_turns):
    model = wfb.Forecaster.pretrained()
    assert model.modes > 1
    model.design = wfb.Design(steps=250, place=False)
    tracks = simulate_turns(seed=0)
    assert model.fit(tracks).modes == 1 and len(model.predict_modes(tracks, [1])) == 60


def test_until_excludes_all_later_rows(create_forecaster, simulate_turns):
    tracks, cutoff = simulate_turns(seed=0), 40_006.0
    known = tracks[tracks["t"] <= cutoff]
    altered = tracks.assign(y=tracks["y"].where(tracks["t"] <= cutoff, -100 * tracks["y"]))
    models = [
        create_forecaster(place=False).fit(x, until=t)
        for x, t in [(altered, cutoff), (known, None)]
    ]
    assert_frame_equal(*(model.predict(known, [3], 90) for model in models))


def test_radii_increase_with_horizon_and_level_even_past_the_fitted_horizon(
    walker_model, test_tracks
):
    origins = test_tracks.sample(200, random_state=0)[["source", "agent_id", "t"]]
    last_rows = test_tracks.groupby(["source", "agent_id"]).tail(1)[list(origins)]
    origins = pd.concat([origins, last_rows.assign(t=last_rows["t"] + 4.7)])
    forecast = walker_model.predict(test_tracks, np.linspace(0.1, 4.8, 48), [50, 90], origins)
    radii = forecast[["radius_50", "radius_90"]].to_numpy().reshape(-1, 48, 2)
    assert forecast["note"].str.contains("beyond the fitted horizon").any()
    assert (np.diff(radii, axis=1) >= -1e-9).all() and (radii[..., 1] > radii[..., 0]).all()


def test_a_short_silence_keeps_the_fitted_route(route_model, simulate_turns):
    track = simulate_turns(seed=1).query("agent_id == 0 and x < 4")
    origin = track.tail(1)[["agent_id", "t"]].assign(t=lambda d: d["t"] + 0.4)
    forecast = route_model.predict(track, [4.8], origins=origin, scene="same").iloc[0]
    assert forecast["note"] == "beyond the fitted horizon"
    assert abs(forecast["x"] - 6) < 1 and forecast["y"] > 2


def test_one_row_radii_cover_tracks_that_start_faster_than_they_go_on(
    create_forecaster, simulate_paths
):
    def compute_slowing_path(t, sign):
        angle, distance = 99 * t[0], 6 * (1 - np.exp(-t / 2)) + 0.05 * t
        return sign * distance * np.array([[np.cos(angle)], [np.sin(angle)]])

    model = create_forecaster(place=False).fit(simulate_paths(60, 60, compute_slowing_path))
    unseen = simulate_paths(100, 15, compute_slowing_path, seed=1)
    origins = unseen.groupby("agent_id").head(1)[["agent_id", "t"]]
    assert model.backtest(unseen, origins)["outside_90"].mean() < 0.15


@pytest.mark.slow
def test_a_feature_that_decides_the_turn_halves_the_error_and_noise_costs_nothing(
    create_forecaster, simulate_forks
):
    def add_features(tracks):
        turns_left = tracks.groupby("agent_id")["y"].transform("last") > 0
        noise = np.random.default_rng(0).normal(size=len(tracks))
        return tracks.assign(kind=np.where(turns_left, "tram", "bus"), noise=noise)

    known, unseen = add_features(simulate_forks(100)), add_features(simulate_forks(40, seed=1))
    plain, informed, noisy = (
        create_forecaster(steps=500, history=None, place=False).fit(known, feature_cols=names)
        for names in ([], ["kind"], ["noise"])
    )
    assert compute_error(informed, unseen) < 0.5 * compute_error(plain, unseen)
    assert compute_error(noisy, unseen) < 1.05 * compute_error(plain, unseen)
    assert_frame_equal(*(informed.predict(unseen.assign(kind=x), [4]) for x in ("barge", None)))
    # Only the value in the origin's row counts.
    origins = unseen.groupby("agent_id").nth(8)[["agent_id", "t"]]
    relabelled = unseen.assign(kind=unseen["kind"].where(unseen.index % 30 == 8, "barge"))
    assert_frame_equal(*(informed.predict(x, [4], None, origins) for x in (unseen, relabelled)))


@pytest.mark.slow
@pytest.mark.parametrize("offset", [360.0, 409.6])
def test_a_course_predicts_the_direction_of_a_single_row(create_forecaster, offset):
    course = np.random.default_rng(0).uniform(0, 360, 600).repeat(2)
    t, angles, ids = np.tile([0.0, 4.0], 600), np.radians(course), np.arange(1200) // 2
    ships = pd.DataFrame({"agent_id": ids, "t": t + 99 * ids})
    signed_course = np.where(course > 204.7, course - offset, course)
    ships = ships.assign(x=t * np.sin(angles), y=t * np.cos(angles), course=signed_course)
    model = create_forecaster(horizon=4, place=False).fit(ships, course_col="course")
    unseen = pd.DataFrame({"agent_id": [0, 1], "t": [0, 99], "x": 0, "y": 0})
    forecast = model.predict(unseen.assign(course=[90, 270 - offset]), [4])
    np.testing.assert_allclose(forecast[["x", "y"]], [[4, 0], [-4, 0]], atol=0.6)


@pytest.mark.slow
def test_tracks_with_different_rates_share_one_fit(create_forecaster):
    def simulate_fleet(seed):
        rng, parts = np.random.default_rng(seed), []
        for index, interval in enumerate([1.0] * 10 + [120.0] * 30):
            t = interval * np.arange(200 if interval == 1 else 12)
            x, y = np.array([10 * t, 0 * t]) + rng.normal(size=(2, len(t)))
            parts.append(pd.DataFrame({"agent_id": index, "t": t, "x": x, "y": y}))
        return pd.concat(parts)

    model = create_forecaster(horizon=60, place=False).fit(simulate_fleet(0))
    forecast = model.predict(simulate_fleet(1), [60])
    np.testing.assert_allclose(forecast["x"], 10 * forecast["t"], atol=80)


def test_modes_find_both_branches_of_a_fork(fork_model, simulate_forks):
    track = simulate_forks(1, seed=5).query("t < 5.5")
    modes = fork_model.predict_modes(track, [4.0], scene="same")
    assert modes["mode"].tolist() == [0, 1, 2, 3] and modes["probability"].sum() == pytest.approx(1)
    assert modes["probability"].is_monotonic_decreasing
    for sign in (-1, 1):
        is_near = np.hypot(modes["x"] - 6, modes["y"] - sign * (modes["t"] - 6)) < 1
        assert modes["probability"][is_near].sum() > 0.25


def test_after_a_doubtful_fix_the_modes_hold_both_readings(fork_model, simulate_forks):
    track = simulate_forks(1, seed=5).query("t < 4")
    track = track.assign(y=track["y"] + 30 * (track.index == track.index[-1]))
    modes = fork_model.predict_modes(track, [0.5], scene="same")
    assert modes["probability"].sum() == pytest.approx(1)
    assert abs(modes["y"].iloc[0]) < 1 and modes["y"].max() > 25


@pytest.mark.parametrize("speed", [0.0, 2.0])
def test_a_fit_matches_constant_velocity_where_that_is_exact(
    create_forecaster, simulate_forks, speed
):
    known, unseen = (
        simulate_forks(30, 20, seed).assign(x=lambda d: speed * (d["t"] % 1000), y=1.0)
        for seed in (0, 1)
    )
    model = create_forecaster(place=False).fit(known)
    errors = model.evaluate(unseen).loc["all"]
    assert errors["forecaster"] <= errors["constant_velocity"] + 1e-3 * errors["standing_still"]
    assert np.isfinite(model.predict(unseen, level=90)[["x", "y", "radius_90"]]).all(axis=None)


def test_five_long_tracks_with_pauses_gaps_and_repeats(create_forecaster, simulate_paths):
    def compute_circle_path(t, sign):
        return 4 * np.array([np.cos(t / 3), sign * np.sin(t / 3)])

    circles = simulate_paths(5, 400, compute_circle_path)
    circles.loc[circles.index % 400 > 200, "t"] += 9e4
    circles.loc[::97, "x"] = np.nan
    model = create_forecaster(place=False).fit(pd.concat([circles, circles.iloc[1:9]]))
    assert compute_ratio(model, simulate_paths(5, 100, compute_circle_path, seed=1)) < 0.5
    assert model.untidy["repeated (left out)"] == 8


@pytest.mark.slow
def test_a_single_coordinate_with_the_defaults(training, test_tracks):
    known, unseen, coords = training, test_tracks, ("x",)
    model = wfb.Forecaster(design=wfb.Design(steps=250, place=False)).fit(known, coord_cols=coords)
    assert compute_ratio(model, unseen) < 0.97 and 8 < model.horizon < 20
    assert list(model.predict(unseen))[4:-2] == list(coords)


def test_given_validation_tracks_are_scored_and_never_trained_on(
    training, test_tracks, create_forecaster, tmp_path
):
    models = [
        create_forecaster().fit(training, validation=test_tracks.assign(x=k * test_tracks["x"]))
        for k in (1, 1.3)
    ]
    arrays = []
    for model in models:
        model.save(tmp_path / "model")
        arrays.append(storage.load_artifact(tmp_path / "model", "wfb-forecaster")[1]["fitted"])
    np.testing.assert_equal(arrays[0]["networks"], arrays[1]["networks"])
    assert not np.array_equal(*(x["blend"]["radius_factors"] for x in arrays))
    expected = models[0].evaluate(test_tracks, level=None)
    np.testing.assert_allclose(models[0].validation.iloc[:, :4], expected.iloc[:, :4], rtol=0.02)


def test_bad_fixes_do_not_harm_a_fit(walker_model, training, test_tracks, create_forecaster):
    errors = 1000.0 * (training.index % 100 == 17) + 1e6 * (training.index % 1500 == 9)
    model = create_forecaster().fit(training.assign(x=training["x"] + errors))
    assert model.untidy[OUTLIER_REASON] >= 0.8 * np.count_nonzero(errors)
    expected = compute_ratio(walker_model, test_tracks)
    assert compute_ratio(model, test_tracks) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("lag", [0, 2])
def test_a_fitted_forecast_skips_a_bad_fix(route_model, simulate_turns, lag):
    track = simulate_turns(seed=1).query("agent_id == 0 and x < 5")
    altered = track.assign(y=track["y"] + 30 * (track.index == track.index[-1 - lag]))
    expected, actual = (route_model.predict(x, [3], scene="same") for x in (track, altered))
    assert actual["note"].item() == "skipped a fix"
    np.testing.assert_allclose(actual[["x", "y"]], expected[["x", "y"]], atol=0.4)


@pytest.mark.slow
@pytest.mark.parametrize(("track_count", "row_count"), [(300, 2), (9, 7)])
def test_the_defaults_take_very_short_tracks(simulate_forks, track_count, row_count):
    model = wfb.Forecaster(design=wfb.Design(steps=250)).fit(simulate_forks(track_count, row_count))
    unseen = simulate_forks(50, row_count, seed=1)
    origins = unseen.groupby("agent_id").nth(-2)[["agent_id", "t"]]
    assert compute_ratio(model, unseen, "standing_still", origins=origins, scene="same") < 0.7


def test_too_little_data_and_too_long_a_horizon_are_refused(simulate_forks):
    with pytest.raises(wfb.WfbError, match="Too little data: 20 rows in 2 tracks"):
        wfb.Forecaster().fit(simulate_forks(2, 10))
    with pytest.raises(wfb.WfbError, match="horizon of 6 h is longer than any track"):
        wfb.Forecaster(horizon="6h").fit(simulate_forks(10))
