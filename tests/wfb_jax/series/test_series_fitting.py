"""Fits of simulated series whose true values are known."""

import numpy as np
import pandas as pd
import pytest

import wfb_jax as wfb
from data_prep.series import load_series
from wfb_jax.series.optimization import MAX_ROWS

PERIOD, ROW_COUNT, HORIZONS = 17.3, 400, np.array([1.0, 5.0, 20.0])


def compute_wave(t):
    return np.sin(2 * np.pi * t / PERIOD)


def fit_series(t, y):
    table = pd.DataFrame({"t": t, "y": y})
    return wfb.SeriesForecaster().fit(table, "y"), table


def sample_times(random, count=ROW_COUNT):
    return np.cumsum(random.exponential(size=count))


@pytest.mark.parametrize(
    ("compute_signal", "outlier_row"),
    [
        pytest.param(lambda t: compute_wave(t) + 0.3 * t, None, id="trend"),
        pytest.param(lambda t: compute_wave(t) + 50 * (t > 150), None, id="early level shift"),
        pytest.param(lambda t: compute_wave(t) - 50 * (t > 340), None, id="held-out level shift"),
        *(pytest.param(compute_wave, row, id=f"outlier {row}") for row in (0, 200, 350, -2, -1)),
    ],
)
def test_wave_is_forecast_despite(compute_signal, outlier_row):
    random = np.random.default_rng(0)
    t = sample_times(random)
    y = compute_signal(t) + 0.05 * random.normal(size=ROW_COUNT)
    if outlier_row is not None:
        y[outlier_row] = -9999
    model, table = fit_series(t, y)
    forecast = model.predict(table, HORIZONS)
    np.testing.assert_allclose(forecast["y"], compute_signal(t[-1] + HORIZONS), atol=0.2)
    assert model.periodic_components["period"].tolist() == pytest.approx([PERIOD], rel=0.005)
    if outlier_row != -1:  # which may be a level shift
        assert (forecast["y_hi_90"] - forecast["y_lo_90"] < 0.6).all()


@pytest.mark.parametrize("shifted_values", [[100.0] * 3, [1e20] * 3 + [0.0] * 12])
def test_forecast_follows_a_shift_that_the_fit_has_not_seen(tide, tide_model, shifted_values):
    shifts = np.pad(shifted_values, (len(tide) - len(shifted_values), 0))
    forecast = tide_model.predict(tide.assign(height=tide["height"] + shifts), ["6h"])
    expected = tide_model.predict(tide, ["6h"])["height"] + shifted_values[-1]
    np.testing.assert_allclose(forecast["height"], expected, atol=0.3)


@pytest.mark.parametrize(("scale", "offset"), [(1e9, 0), (1e-9, 0), (1, 1e9)])
def test_wave_keeps_its_phase_across_a_gap_of_half_the_series(scale, offset):
    random = np.random.default_rng(1)
    t = sample_times(random)
    t[-20:] += t[-1]
    model, table = fit_series(
        t, scale * (compute_wave(t) + 0.05 * random.normal(size=400)) + offset
    )
    forecast = (model.predict(table, HORIZONS)["y"] - offset) / scale
    np.testing.assert_allclose(forecast, compute_wave(t[-1] + HORIZONS), atol=0.1)


@pytest.mark.parametrize(
    "compute_signal", [lambda t: 0 * t, lambda t: 0 * t + 1e9, lambda t: 2 * t]
)
def test_noise_free_constant_or_line_is_continued(compute_signal):
    t = np.arange(60.0)
    model, table = fit_series(t, compute_signal(t))
    forecast = model.predict(table, HORIZONS)
    for name in ("y", "y_lo_90", "y_hi_90"):
        np.testing.assert_allclose(forecast[name], compute_signal(59 + HORIZONS), atol=1.5)
    assert model.periodic_components.empty


@pytest.mark.parametrize("row_count", [3, 5])
def test_few_rows_give_the_last_value_and_a_wide_interval(row_count):
    values = [3.0, 4.5, 2.5, 4.0, 3.5][:row_count]
    model, table = fit_series([0.0, 1, 3, 4, 7][:row_count], values)
    forecast = model.predict(table, [1]).iloc[0]
    assert forecast["y"] == values[-1]
    assert -20 < forecast["y_lo_90"] < 2.5 < 4.5 < forecast["y_hi_90"] < 25


def test_period_is_found_in_three_dozen_rows():
    t = np.arange(36.0)
    y = np.sin(2 * np.pi * t / 6.3) + 0.1 * np.random.default_rng(0).normal(size=36)
    assert fit_series(t, y)[0].periodic_components["period"][0] == pytest.approx(6.3, rel=0.02)


def test_multiplicative_season_is_forecast_in_proportion():
    random, t = np.random.default_rng(0), np.arange(200.0)

    def compute_signal(t):
        return np.exp(0.02 * t + 0.4 * compute_wave(t))

    model, table = fit_series(t, compute_signal(t) * np.exp(0.02 * random.normal(size=200)))
    np.testing.assert_allclose(
        model.predict(table, HORIZONS)["y"], compute_signal(199 + HORIZONS), rtol=0.1
    )


def test_aliases_of_the_sampling_are_not_reported():
    random, t = np.random.default_rng(0), np.arange(1500.0)
    t = t[(t % 24 < 9) & (t % 168 < 120)]  # working hours
    model = fit_series(t, compute_wave(t) + 0.2 * random.normal(size=len(t)))[0]
    assert model.periodic_components["period"].tolist() == pytest.approx([PERIOD], rel=0.001)


@pytest.mark.parametrize("seed_count", [8, pytest.param(100, marks=pytest.mark.slow)])
def test_random_walks_and_white_noise_have_no_period_and_no_loss(seed_count):
    false_count, ratios = 0, []
    for seed in range(seed_count):
        random = np.random.default_rng(seed)
        t = sample_times(random) if seed % 2 else np.arange(1.0, ROW_COUNT + 1)
        y = random.normal(size=ROW_COUNT)
        y = np.cumsum(y * np.sqrt(np.diff(t, prepend=0))) if seed % 4 < 2 else y
        model = fit_series(t[:280], y[:280])[0]
        false_count += len(model.periodic_components) > 0
        scores = model.evaluate(pd.DataFrame({"t": t, "y": y}), horizon=24, start=t[280])
        ratios.append(scores["error_ratio"].item())
    assert false_count <= 0.05 * seed_count
    assert np.mean(np.array(ratios) > 1.03) <= 0.02


def test_series_longer_than_the_likelihood_limit_is_sampled():
    random, t = np.random.default_rng(0), np.arange(5.0 * MAX_ROWS)
    y = compute_wave(t) + 2 * compute_wave(t / 100) + 0.3 * random.normal(size=len(t))
    periods = fit_series(t, y)[0].periodic_components["period"]
    assert periods.tolist() == pytest.approx([100 * PERIOD, PERIOD], rel=0.002)


@pytest.mark.slow
@pytest.mark.usefixtures("real_data")
def test_real_tide_is_forecast_and_its_principal_period_found():
    table = load_series("honolulu_tide").sample(frac=0.3, random_state=0).sort_values("t")
    training = table[: int(0.7 * len(table))]
    model = wfb.SeriesForecaster().fit(training, "height")
    assert np.abs(model.periodic_components["period"] / 3600 / 12.4206 - 1).min() < 0.001
    assert model.evaluate(table, "48h", start=training["t"].max())["error_ratio"].item() < 0.11
