"""What `predict` guarantees for the pretrained and the fitted model alike."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import wfb_jax as wfb
from wfb_jax.tracks.simulation import simulate_pedestrians

KEY = ["source", "agent_id"]
VALUES = ["x", "y", "radius_90"]
with_few_examples = settings(
    max_examples=3,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
    phases=[Phase.generate],  # a smaller seed is no simpler example
)


@pytest.fixture(scope="module")
def one_track(tracks):
    return tracks[tracks["agent_id"] == "0"].head(20)


def test_every_track_gets_a_forecast_even_with_one_row(any_model, tracks):
    single = pd.DataFrame({"source": "scene_00", "agent_id": ["007"], "t": 30, "x": 1e4, "y": 0.0})
    table = any_model.predict(pd.concat([tracks, single]), [0.5, 2.5], level=[80, 90])
    columns = ["t", "horizon", "x", "y", "radius_80", "radius_90", "last_seen", "note"]
    assert list(table) == [*KEY, *columns]
    assert len(table) == 2 * 61 and np.isfinite(table[VALUES]).all(axis=None)
    rows = table.loc[table["agent_id"] == "007", ["t", "note"]]
    assert rows.to_numpy().tolist() == [[30.5, "one row"], [32.5, "one row"]]
    assert (table["radius_80"] < table["radius_90"]).all()


def test_a_forecast_is_continuous_in_the_horizon_and_starts_at_the_last_row(any_model, one_track):
    path = any_model.predict(one_track, np.linspace(0, 4.8, 97))[["x", "y"]].to_numpy()
    assert path[0] == pytest.approx(one_track[["x", "y"]].iloc[-1].to_numpy(), abs=0.08)
    assert np.abs(np.diff(path, axis=0)).max() < 0.15
    middle = any_model.predict(one_track, [2.4])[["x", "y"]].to_numpy()
    assert middle[0] == pytest.approx(path[48], abs=1e-5)


@with_few_examples
@given(st.integers(0, 999), st.floats(0.2, 0.8))
def test_no_later_row_changes_an_earlier_forecast(any_model, tracks, seed, fraction):
    rng = np.random.default_rng(seed)
    table = tracks.assign(t=tracks["t"] + rng.uniform(0, 0.3, len(tracks)))
    now = table["t"].quantile(fraction)
    past, future = table[table["t"] <= now], table[table["t"] > now]
    origins = past[past["t"] > now - 1][KEY].drop_duplicates().assign(t=now)
    changed = future.assign(x=future["x"] * 3, t=future["t"] + 1)
    expected = any_model.predict(past, [1, 3], [90], origins)
    for other in (table, pd.concat([past, changed])):
        assert_frame_equal(any_model.predict(other, [1, 3], [90], origins), expected, rtol=1e-12)


@with_few_examples
@given(st.integers(0, 999), st.floats(0, 2e9))
def test_row_order_id_type_and_time_origin_do_not_matter(any_model, tracks, seed, epoch):
    other = tracks.sample(frac=1, random_state=seed)
    other = other.assign(agent_id=1000 - other["agent_id"].astype(int), t=other["t"] + epoch)
    actual = any_model.predict(other, [1, 4], [90])
    assert actual["agent_id"].dtype == other["agent_id"].dtype
    actual["agent_id"] = (1000 - actual["agent_id"]).astype(str)
    expected = any_model.predict(tracks, [1, 4], [90])
    np.testing.assert_allclose(
        actual.sort_values([*KEY, "horizon"])[VALUES], expected[VALUES], atol=2e-3
    )


def test_neighbours_count_only_within_a_source(fitted):
    t = 0.4 * np.arange(8)
    own = pd.DataFrame({"source": "a", "agent_id": "own", "t": t, "x": t, "y": 0.0})
    oncoming = own.assign(agent_id="second", t=t - 0.13, x=8 - t, y=0.2)
    alone, together, apart = (
        fitted.predict(pd.concat([own, *others]), [3])[["x", "y"]].to_numpy()[0]
        for others in ([], [oncoming], [oncoming.assign(source="b")])
    )
    assert np.abs(apart - alone).max() < 1e-5 < 1e-4 < np.abs(together - alone).max()


def test_numbers_stored_as_text_are_not_years(pretrained):
    track = pd.DataFrame({"agent_id": 1, "t": ["1700", "1701"], "x": [0, 1], "y": 0})
    assert pretrained.predict(track, [1])["t"].item() == 1702


def test_rows_that_were_left_out_are_counted(pretrained, one_track):
    with pytest.warns(UserWarning, match="1 row"):
        table = pretrained.predict(one_track.assign(x=one_track["x"].shift()), [1])
    assert list(table.attrs["row_counts"].values()) == [1]


def test_radii_cover_unseen_tracks_and_are_wider_for_erratic_ones(any_model):
    unseen = (
        simulate_pedestrians(75, seed=1).to_frame().assign(source=lambda d: "new " + d["source"])
    )
    total = any_model.evaluate(unseen).loc["all"]
    assert 0.84 < total["coverage_90"] < 0.96 and total["coverage_80"] < total["coverage_90"]
    t = 0.4 * np.arange(8)
    steady = pd.DataFrame({"agent_id": "a", "t": t, "x": t, "y": 0.0})
    erratic = steady.assign(y=0.3 * np.array([0, 1, -1, 0, 1, 1, -1, 1]))
    narrow, wide = (any_model.predict(x, [1], [90])["radius_90"].item() for x in (steady, erratic))
    assert wide > 1.3 * narrow


@pytest.mark.parametrize("method", ["predict", "predict_modes", "backtest"])
def test_an_empty_table_gives_the_usual_columns(any_model, tracks, method):
    empty, full = (getattr(any_model, method)(tracks.head(count)) for count in (0, 9))
    assert empty.empty and list(empty) == list(full)


def test_an_empty_horizon_among_the_origins_keeps_the_limit_of_the_fit(fitted, tracks):
    origins = tracks.groupby(KEY).nth(9)[[*KEY, "t"]].assign(horizon=np.nan)
    assert fitted.backtest(tracks, origins)["horizon"].max() == pytest.approx(4.8)


@pytest.mark.parametrize("factors", [{"x": 100, "y": 100}, {"t": 1 / 12}, {"t": 1000}])
def test_in_other_units_or_at_another_rate_a_fit_falls_back(fitted, pretrained, tracks, factors):
    other = tracks.assign(**{name: factor * tracks[name] for name, factor in factors.items()})
    other = other.groupby(KEY).tail(fitted.history)
    actual, expected = (model.predict(other, [0.3], [90]) for model in (fitted, pretrained))
    fell_back = actual["note"].str.contains("fell back")
    assert fell_back.mean() > 0.9
    np.testing.assert_allclose(actual[VALUES][fell_back], expected[VALUES][fell_back], atol=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, table: model.predict(table, [4.9]), "beyond the 4.8 s"),
        (lambda model, table: model.backtest(table, horizon=9), "beyond the 4.8 s"),
        (lambda model, table: model.predict(table.drop(columns="y")), "coord_cols"),
        (lambda model, table: model.predict(table, ["soon"]), "duration"),
        (lambda model, table: model.predict(table, scene="attic"), "new"),
        (lambda model, table: model.evaluate(table, by="colour"), "colour"),
        (lambda model, table: model.evaluate(table.head(1)), "Nothing to evaluate"),
        (lambda model, table: model.evaluate(table, miss_distance=-1), "above 0"),
        (lambda model, table: model.get_track_function(), "pretrained"),
        (lambda model, table: wfb.Forecaster().fit(table, feature_cols=["colour"]), "colour"),
        (lambda model, table: wfb.Forecaster().fit(table, id_col="vehicel"), "vehicel"),
        (lambda model, table: wfb.Forecaster().predict(table), "not fitted"),
        (lambda model, table: wfb.Forecaster(horizon=0), "above 0"),
        (lambda model, table: wfb.Forecaster(modes=0), "integer in"),
    ],
)
def test_mistakes_are_named(fitted, one_track, call, message):
    with pytest.raises(wfb.WfbError, match=message):
        call(fitted, one_track)
