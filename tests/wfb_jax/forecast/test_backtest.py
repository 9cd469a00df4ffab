import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from wfb_jax.forecast.evaluation.summary import select_surprising_fixes, summarize_backtest
from wfb_jax.forecast.prediction import CHUNK_SIZE

KEY = ["source", "agent_id"]


@pytest.fixture(scope="module")
def sample(tracks):
    return tracks.head(400).assign(side=lambda d: np.where(d["x"] > 0, "east", "west"))


@pytest.fixture(scope="module")
def whole_backtest(pretrained, tracks):
    assert len(tracks) > CHUNK_SIZE
    return pretrained.backtest(tracks)


def test_each_row_holds_the_truth_and_errors_that_can_be_checked(any_model, sample):
    table = any_model.backtest(sample).astype({"source": str, "agent_id": str})
    steps = sample.groupby(KEY)[["t", "x", "y"]].diff()
    starts = sample[KEY].assign(
        origin=sample["t"],
        start=sample["x"] + 1j * sample["y"],
        velocity=((steps["x"] + 1j * steps["y"]) / steps["t"]).fillna(0),
    )
    rows = table.merge(starts).merge(sample, on=[*KEY, "t"], suffixes=("", "_file"))
    assert len(rows) == len(table) > 3000 and (rows["true_x"] == rows["x_file"]).all()
    np.testing.assert_allclose(rows["horizon"], rows["t"] - rows["origin"])
    forecasts = {
        "error": rows["x"] + 1j * rows["y"],
        "standing_still": rows["start"],
        "constant_velocity": rows["start"] + rows["velocity"] * rows["horizon"],
    }
    for name, points in forecasts.items():
        expected = np.abs(points - rows["true_x"] - 1j * rows["true_y"])
        np.testing.assert_allclose(rows[name], expected, rtol=1e-5)
    assert (rows["outside_90"] == (rows["error"] > rows["radius_90"])).mean() > 0.999


def test_evaluate_equals_errors_computed_from_predict(any_model, tracks):
    origins = tracks.groupby(KEY).nth(9)[[*KEY, "t"]]
    forecast = any_model.predict(tracks, 0.4 * np.arange(1, 13), [90], origins).round({"t": 6})
    rows = forecast.merge(tracks.round({"t": 6}), on=[*KEY, "t"], suffixes=("", "_true"))
    errors = np.hypot(rows["x"] - rows["x_true"], rows["y"] - rows["y_true"])
    total = any_model.evaluate(tracks, origins).loc["all"]
    assert total["positions"] == len(rows)
    assert total["forecaster"] == pytest.approx(errors.mean(), rel=1e-5)
    assert total["coverage_90"] == pytest.approx((errors <= rows["radius_90"]).mean(), abs=2e-3)


def test_evaluate_gives_the_means_and_medians_of_each_group(pretrained, sample):
    table = pretrained.backtest(sample, keep=["side"], min_rows=2)
    summary = pretrained.evaluate(sample, by="side")
    for side, rows in [*table.groupby("side", observed=True), ("all", table)]:
        errors = rows["error"]
        expected = errors.mean(), errors.median(), 1 - rows["outside_90"].mean(), len(rows)
        actual = summary.loc[side, ["forecaster", "median", "coverage_90", "positions"]]
        assert actual.tolist() == pytest.approx(expected, rel=1e-5)
    assert pretrained.evaluate(sample).index.tolist() == ["0.6", "1.2", "2.4", "4.8", "all"]


@pytest.mark.parametrize("by", [None, "agent_id", "x", "note"])
def test_evaluate_in_chunks_equals_the_summary_of_the_whole_backtest(
    pretrained, tracks, whole_backtest, by
):
    actual = pretrained.evaluate(tracks, level=90, by=by, min_rows=1)
    assert_frame_equal(actual, summarize_backtest(whole_backtest, by))
    assert actual.attrs == whole_backtest.attrs and actual.attrs["notes"]["one row"] == 60


def test_a_numeric_column_is_cut_at_its_quantiles(pretrained, sample):
    table, summary = pretrained.backtest(sample, min_rows=2), pretrained.evaluate(sample, by="x")
    lowest_fifth = table[table["x"] <= table["x"].quantile(0.2)]
    assert summary["forecaster"].iloc[0] == pytest.approx(lowest_fifth["error"].mean(), rel=1e-4)


def test_the_best_modes_are_those_of_predict_modes(pretrained, sample):
    origin = sample.iloc[[20]][[*KEY, "t"]]
    table = pretrained.backtest(sample, origin, miss_distance=1e-6)
    modes = pretrained.predict_modes(sample, table["horizon"].to_numpy(), origin)
    paths = modes[["x", "y"]].to_numpy().reshape(pretrained.modes, len(table), 2)
    errors = np.linalg.norm(paths - table[["true_x", "true_y"]].to_numpy(), axis=2)
    total = pretrained.evaluate(sample, origin, miss_distance=1e-6).loc["all"]
    expected = errors.mean(axis=1).min(), errors[:, -1].min(), 1
    assert total[["min_ade", "min_fde", "miss_rate"]].tolist() == pytest.approx(expected, rel=1e-4)


def test_the_default_miss_distance_is_a_quarter_of_the_mean_final_distance(whole_backtest):
    expected = whole_backtest.dropna(subset="min_fde")["standing_still"].mean() / 4
    assert whole_backtest.attrs["miss_distance"] == pytest.approx(expected, rel=1e-5)


def test_a_bad_fix_is_the_most_surprising(pretrained, sample):
    corrupted = sample.assign(x=sample["x"] + 40 * (sample.index == 100))
    first, second = select_surprising_fixes(pretrained.backtest(corrupted), 2).itertuples()
    assert (first.agent_id, first.t) == tuple(sample.loc[100, ["agent_id", "t"]])
    assert first.surprise > 10 * second.surprise
