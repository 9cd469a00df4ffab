"""The interface of `SeriesForecaster`: tables, origins, ids, units and storage."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wfb_jax as wfb
from wfb_jax.series import robust_filter
from wfb_jax.series.simulation import AMPLITUDES_BY_PERIOD, simulate_tide

HOUR = pd.Timedelta("1h")
COLUMNS = ["height", "height_lo_90", "height_hi_90"]
STORED_MODEL = Path(__file__).parents[2] / "fixtures" / "v4" / "series_forecaster"


def test_forecast_has_the_documented_columns_and_times(tide, tide_model):
    forecast = tide_model.predict(tide, horizons=["1h", "48h"], level=90)
    assert list(forecast) == ["agent_id", "t", "horizon", *COLUMNS]
    assert forecast["horizon"].tolist() == [3600, 172_800]
    assert forecast["t"].tolist() == [tide["t"].max() + HOUR, tide["t"].max() + 48 * HOUR]
    assert (forecast["height_hi_90"] - forecast["height_lo_90"]).is_monotonic_increasing


def test_periods_and_amplitudes_are_those_of_the_simulation(tide_model):
    components = tide_model.periodic_components
    assert list(components) == ["column", "period", "amplitude", "decay_time"]
    expected = sorted(AMPLITUDES_BY_PERIOD.items(), key=lambda item: -item[1])
    np.testing.assert_allclose(components["period"] / 3600, [x for x, _ in expected], rtol=1e-3)
    np.testing.assert_allclose(components["amplitude"], [x for _, x in expected], rtol=0.1)


def test_unseen_rows_are_forecast_and_covered(tide, tide_model):
    scores = tide_model.evaluate(tide, horizon="48h", start=tide["t"][800]).loc["height"]
    assert scores["error_ratio"] < 0.12
    assert 0.85 < scores["coverage_90"] < 0.96
    assert scores["coverage_80"] < scores["coverage_90"]


def test_evaluate_equals_a_calculation_from_predict(tide, tide_model):
    origin = tide.iloc[[900]]
    later = tide[(tide["t"] > tide["t"][900]) & (tide["t"] <= tide["t"][900] + 12 * HOUR)]
    forecast = tide_model.predict(tide, list(later["t"] - tide["t"][900]), origins=origin)
    scores = tide_model.evaluate(tide, horizon="12h", origins=origin).loc["height"]
    true_values = later["height"].to_numpy()
    assert scores["forecasts"] == len(later)
    assert scores["forecaster"] == pytest.approx(np.abs(forecast["height"] - true_values).mean())
    assert scores["last_value"] == pytest.approx(np.abs(tide["height"][900] - true_values).mean())


@given(row=st.integers(0, 1000), delay=st.sampled_from([0, 0.5]))
@settings(max_examples=10)
def test_no_forecast_depends_on_a_later_row(tide, tide_model, row, delay):
    origins = pd.DataFrame({"t": [tide["t"][1100], tide["t"][row] + delay * HOUR]})
    changed = tide.assign(height=tide["height"].where(tide.index <= row, 1e6))
    expected = tide_model.predict(tide[: row + 1], ["2h", "9h"], origins=origins[1:])
    actual = tide_model.predict(changed, ["2h", "9h"], origins=origins)
    np.testing.assert_array_equal(actual[COLUMNS][2:], expected[COLUMNS])


def test_each_origin_can_have_its_own_horizons(tide, tide_model):
    origins, horizons = tide[["t"]].iloc[[1000, 850]], np.array([[3600.0, 7200], [60, 90_000]])
    expected = [
        tide_model.predict(tide, x, at=t) for x, t in zip(horizons, origins["t"], strict=True)
    ]
    actual = tide_model.predict(tide, horizons, origins=origins)
    pd.testing.assert_frame_equal(actual, pd.concat(expected, ignore_index=True))


def test_at_without_horizons_forecasts_for_that_time(tide, tide_model):
    actual = tide_model.predict(tide, at=tide["t"].max() + 5 * HOUR)
    pd.testing.assert_frame_equal(actual, tide_model.predict(tide, ["5h"]))


def test_state_carries_across_chunks(tide, tide_model, monkeypatch):
    expected = tide_model.predict(tide, ["3h"])
    monkeypatch.setattr(robust_filter, "CHUNK_ROWS", 100)
    pd.testing.assert_frame_equal(tide_model.predict(tide, ["3h"]), expected)


def test_row_order_and_exact_copies_change_nothing(tide, tide_model):
    shuffled = pd.concat([tide, tide[:500]]).sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(tide_model.predict(shuffled), tide_model.predict(tide))


@pytest.mark.parametrize(("scale", "offset"), [(1000.0, -5e6), (0.001, 3.0)])
def test_new_id_has_its_own_mean_and_scale(tide, tide_model, scale, offset):
    other = tide.assign(agent_id="b", height=scale * tide["height"] + offset)
    forecast = tide_model.predict(pd.concat([tide.assign(agent_id="a"), other]), ["1h", "30h"])
    assert forecast["agent_id"].tolist() == ["a", "a", "b", "b"]
    alone = tide_model.predict(tide, ["1h", "30h"])[COLUMNS].to_numpy()
    np.testing.assert_array_equal(forecast[COLUMNS][:2], alone)
    np.testing.assert_allclose((forecast[COLUMNS][2:] - offset) / scale, alone, atol=0.05)


def test_ids_share_parameters_and_columns_keep_their_own_missing_cells():
    random, t = np.random.default_rng(0), np.tile(np.arange(40.0), 20)
    ids = np.repeat(np.arange(20), 40)
    wave = (1 + ids) * (np.sin(t + ids) + 0.1 * random.normal(size=800)) - 7 * ids
    table = pd.DataFrame({"station": ids, "t": t, "wave": wave, "noise": random.normal(size=800)})
    table.loc[(ids == 3) | (t == 39), "noise"] = np.nan
    model = wfb.SeriesForecaster().fit(table, ("wave", "noise"), id_col="station")
    assert model.periodic_components["column"].tolist() == ["wave"]
    assert model.periodic_components["period"][0] == pytest.approx(2 * np.pi, rel=0.01)
    forecast = model.predict(table, [2]).set_index("agent_id")
    assert (forecast["t"] == 41).all()
    assert forecast["noise"].isna().tolist() == [index == 3 for index in range(20)]
    index = np.arange(20)
    np.testing.assert_allclose(
        (forecast["wave"] + 7 * index) / (1 + index), np.sin(41 + index), atol=0.2
    )

    origins = pd.DataFrame({"agent_id": [5, 99, 6], "t": [20.0, 20.0, -1.0]})
    forecast = model.predict(table, [1], origins=origins)
    assert forecast["agent_id"].tolist() == [5]
    assert forecast.attrs["left_out"] == {"no earlier value": 2}
    assert model.interpolate_values(table, 1).groupby("agent_id")["noise"].count().tolist() == [
        0 if index == 3 else 40 for index in range(20)
    ]
    with pytest.raises(wfb.WfbError, match="id_col"):
        wfb.SeriesForecaster().fit(table.drop(columns="station"), "wave")


def test_interpolation_keeps_observed_values_and_fills_the_rest(tide, tide_model):
    removed = tide[300:340]
    grid = tide_model.interpolate_values(tide.drop(removed.index), sampling_interval="1h")
    assert list(grid) == ["agent_id", "t", *COLUMNS, "is_observed"]
    assert grid["t"].tolist() == list(pd.date_range(tide["t"].min(), tide["t"].max(), freq="h"))
    assert (
        grid["height"][grid["is_observed"]].tolist() == tide["height"].drop(removed.index).tolist()
    )
    filled, true_values = grid.set_index("t").loc[removed["t"]], removed["height"].to_numpy()
    assert np.abs(filled["height"] - true_values).mean() < 0.1
    assert (
        (filled["height_lo_90"] < true_values) & (true_values < filled["height_hi_90"])
    ).mean() > 0.7


def test_model_converts_between_time_units(tide, tide_model):
    table = pd.DataFrame({"t": (tide["t"] - tide["t"][0]) / HOUR, "height": tide["height"]})
    expected = tide_model.predict(tide, ["5h"])[COLUMNS]
    in_hours = tide_model.read_table(table, time_unit="h")
    np.testing.assert_allclose(tide_model.predict(in_hours, ["5h"])[COLUMNS], expected)
    in_milliseconds = table.assign(t=table["t"] * 3.6e6).rename(columns={"t": "time_ms"})
    np.testing.assert_allclose(tide_model.predict(in_milliseconds, [1.8e7])[COLUMNS], expected)


def test_saved_model_gives_identical_results(tide, tide_model, tmp_path):
    tide_model.save(tmp_path / "model")
    loaded = wfb.SeriesForecaster.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.predict(tide), tide_model.predict(tide), check_exact=True)
    pd.testing.assert_frame_equal(loaded.periodic_components, tide_model.periodic_components)


def test_stored_model_gives_its_recorded_forecast():
    table = simulate_tide(hour_count=600)
    forecast = wfb.SeriesForecaster.load(STORED_MODEL).predict(table, ["1h", "48h"])
    expected = pd.read_csv(STORED_MODEL.with_suffix(".csv"))
    np.testing.assert_allclose(forecast[COLUMNS], expected[COLUMNS], rtol=1e-6)


def test_column_without_values_gives_nan_beside_the_other_columns(tide):
    table = tide[:100].assign(depth=tide["height"])
    model, table = (
        wfb.SeriesForecaster().fit(table, ["height", "depth"]),
        table.assign(depth=np.nan),
    )
    for result in model.predict(table), model.interpolate_values(table):
        assert result["depth"].isna().all() and result["height"].notna().all()


def test_empty_table_gives_an_empty_forecast(tide, tide_model):
    assert tide_model.predict(tide[:0], ["1h"]).shape == (0, 6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, x: wfb.SeriesForecaster().predict(x), "not fitted"),
        (lambda model, x: wfb.SeriesForecaster().fit(x[:2], "height"), "'height' has 2 values"),
        (lambda model, x: wfb.SeriesForecaster().fit(x.assign(y=np.nan), "y"), "'y' has 0 values"),
        (lambda model, x: wfb.SeriesForecaster().fit(x, "depth"), "depth"),
        (lambda model, x: wfb.SeriesForecaster().fit(x.assign(horizon=1), "horizon"), "Rename"),
        (lambda model, x: wfb.SeriesForecaster().fit(x, "height", zone="UTC"), "time_zone"),
        (lambda model, x: model.predict(x.assign(height=1e200)), "limit"),
        (lambda model, x: model.predict(x, ["-1h"]), "horizons"),
        (lambda model, x: model.predict(x, ["1h"], at="1990-01-01"), "earlier value"),
        (lambda model, x: model.predict(x, origins=x[["height"]]), "a column `t`"),
        (lambda model, x: model.interpolate_values(x, "1ms"), "above the limit"),
        (lambda model, x: model.evaluate(x, horizon="1s"), "Nothing to evaluate"),
    ],
)
def test_invalid_input_is_refused_with_its_cause(tide, tide_model, call, message):
    with pytest.raises(wfb.WfbError, match=message):
        call(tide_model, tide)
