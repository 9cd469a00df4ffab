"""`wfb predict`, `fit` and `evaluate` on series."""

import numpy as np
import pandas as pd
import pytest

import wfb_jax as wfb
from wfb_jax.series.simulation import simulate_tide


@pytest.fixture
def gauge(tmp_path):
    table = simulate_tide(hour_count=900)
    table.to_csv(tmp_path / "gauge.csv", index=False)
    return table


def test_one_step_forecast_equals_that_of_a_saved_model(run, gauge, tmp_path):
    printed = run(
        "predict gauge.csv --value-cols height --horizons 1h,48h --out a.csv --plot a.png"
    )
    assert "12.42" in printed
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    run("fit gauge.csv --value-cols height --out model")
    run("predict model gauge.csv --horizons 1h,48h --out b.csv")
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text()
    expected = wfb.SeriesForecaster.load("model").predict(gauge, ["1h", "48h"])
    actual = pd.read_csv("b.csv", parse_dates=["t"])
    assert actual["t"].tolist() == expected["t"].tolist()
    np.testing.assert_allclose(actual.iloc[:, 2:], expected.iloc[:, 2:])
    assert "Omit --value-cols" in run(
        "predict model gauge.csv --value-cols x --out c.csv", status=2
    )


@pytest.mark.parametrize("flag", ["--at 2024-02-01T00:00", "--backtest"])
def test_fit_in_one_step_sees_no_row_after_the_origin(run, gauge, tmp_path, flag):
    command = f"predict gauge.csv --value-cols height --horizons 48h {flag} --out"
    run(f"{command} a.csv")
    is_later = gauge["t"] > gauge["t"].max() - pd.Timedelta("48h")
    gauge.assign(height=gauge["height"] + 3 * is_later).to_csv("gauge.csv", index=False)
    run(f"{command} b.csv")
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text()


def test_evaluate_without_a_model_scores_only_unseen_rows(run, gauge):
    printed = run("evaluate gauge.csv --value-cols height --horizon 48h --out backtest.csv")
    backtest = pd.read_csv("backtest.csv", parse_dates=["origin"])
    assert backtest["origin"].min() == gauge["t"].quantile(0.7, interpolation="lower")
    assert f"{(backtest['forecast'] - backtest['true_value']).abs().mean():.4g}" in printed


def test_spreadsheet_day_numbers_are_not_taken_for_seconds(run, gauge):
    days = (gauge["t"] - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")
    gauge.assign(t=days).to_csv("gauge.csv", index=False)
    command = "predict gauge.csv --value-cols height --horizons 6h --out a.csv"
    assert "Give --time-unit" in run(command, status=2)
    assert "12.42" in run(f"{command} --time-unit days")
    assert pd.read_csv("a.csv")["t"].item() == pytest.approx(days.max() + 0.25)


def test_simulated_series_is_labelled(run):
    assert "simulated tide gauge" in run("simulate --series --out gauge.csv")
    assert list(pd.read_csv("gauge.csv")) == ["t", "height"]


def test_plot_shows_the_past_the_forecast_and_the_later_rows(gauge):
    model, origin = wfb.SeriesForecaster().fit(gauge, "height"), gauge["t"][300]
    (ax,) = wfb.plot_series(model, gauge, "24h", at=origin).axes
    lines = {line.get_label(): line.get_ydata() for line in ax.lines}
    assert lines["observed"][-1] == gauge["height"][300]
    assert lines["observed later"][0] == gauge["height"][301]
    assert lines["forecast"][-1] == pytest.approx(
        model.predict(gauge, ["24h"], at=origin)["height"][0]
    )
    assert [band.get_label() for band in ax.collections] == ["90% interval"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--out a.csv --modes", "--modes applies to tracks"),
        ("--out a.geojson", "no map"),
        ("--plot a.gif", "no map or animation"),
        ("--out gauge.csv", "would overwrite"),
        ("--out a.csv --horizons soon", "soon"),
        ("--out a.csv --backtest", "Add --horizons"),
        ("--out a.csv --plot a.png --tracks 7", "id to plot"),
    ],
)
def test_invalid_flags_are_refused_and_nothing_is_written(run, gauge, tmp_path, flags, message):
    assert message in run(f"predict gauge.csv --value-cols height {flags}", status=2)
    assert [path.name for path in tmp_path.iterdir()] == ["gauge.csv"]
