"""The simulator, the pretraining command and the benchmark of the pretrained model."""

import jax
import numpy as np
import pandas as pd
import pytest

import wfb_jax as wfb
from experiments.benchmarks import scoring, zero_shot
from experiments.configs import forecast_zero_shot, pretrain
from experiments.pretraining import paths, run
from experiments.pretraining.processes import RandomProcesses
from experiments.pretraining.sensing import simulate_examples
from wfb_jax.forecast.models.pretrained import load_pretrained_model
from wfb_jax.tracks.simulation import simulate_pedestrians


@pytest.mark.parametrize("kind", paths.KINDS, ids=lambda kind: kind.simulate_path.__name__)
def test_every_kind_of_path_is_finite_and_moves_about_one_unit_in_a_step(kind):
    random = RandomProcesses(np.random.default_rng(0))
    speeds = [np.abs(np.diff(kind.simulate_path(random))).mean() for _ in range(20)]
    assert np.isfinite(speeds).all() and 0.2 < np.median(speeds) < 4


def test_a_drift_has_unit_variance_and_its_time_constant():
    random = RandomProcesses(np.random.default_rng(0))
    drifts = np.array([random.draw_drift(20) for _ in range(200)])
    assert drifts[:, 0].var() == pytest.approx(1, abs=0.25) and drifts.var() == pytest.approx(
        1, abs=0.03
    )
    assert np.mean(drifts[:, 20:] * drifts[:, :-20]) == pytest.approx(np.exp(-1), abs=0.03)


def test_the_bank_depends_on_its_seed_alone():
    first, same, other = (paths.simulate_path_bank(seed, 8).positions for seed in (0, 0, 1))
    assert np.array_equal(first, same) and not np.array_equal(first, other)


@pytest.mark.slow
def test_examples_hold_short_tracks_pauses_and_labelled_outliers(quick_compilation):
    examples = simulate_examples(paths.simulate_path_bank(0, 64), seed=0, count=1024)
    assert all(np.isfinite(values).all() for values in jax.tree.leaves(examples))
    intervals = np.diff(examples.window.times, axis=1)
    assert (intervals >= 0).all() and (examples.horizons > 0).all()
    assert {1, 2, 3, 32} <= set(1 + (intervals > 0).sum(axis=1))

    is_long = intervals[:, -3] > 0
    assert 0.01 < np.mean(intervals[is_long, -1] > 30 * intervals[is_long, -3]) < 0.1
    last_steps, earlier_steps = np.linalg.norm(np.diff(examples.window.positions), axis=1)[
        :, [-1, -5]
    ].T
    is_outlier = ~examples.is_inlier[:, -1] & (intervals[:, -5] > 0)
    assert 0.01 < is_outlier.mean() < 0.08
    assert np.mean(last_steps[is_outlier] > 3 * earlier_steps[is_outlier]) > 0.7


@pytest.mark.slow
def test_pretraining_learns_and_writes_weights_that_forecast(tmp_path, quick_compilation):
    config = pretrain.get_config()
    config.update(path_count=64, example_count=1024, steps=150, batch_size=64, width=16)
    run.run_pretraining(config, tmp_path)
    log = pd.read_csv(tmp_path / "checkpoint" / "log.csv")
    assert log["val_error"].min() < log["val_error"][0] - 0.1

    model = wfb.Forecaster.pretrained(weights=tmp_path / "pretrained.safetensors")
    total = model.evaluate(simulate_pedestrians(20).to_frame()).loc["all"]
    assert total["forecaster"] < 0.6 * total["standing_still"] and total["coverage_90"] > 0.7


def test_the_packaged_weights_have_the_sizes_and_the_radius_scale_of_the_config():
    config, params = pretrain.get_config(), load_pretrained_model().params
    assert (len(params["input"]["bias"]), len(params["blocks"])) == (config.width, config.depth)
    assert params["radius_scale"] == pytest.approx(config.radius_scale)


def test_the_benchmark_scores_what_predict_gives(tmp_path, monkeypatch):
    monkeypatch.setattr(scoring, "MAX_ORIGINS", 200)
    cases = {"walkers": zero_shot.Case("simulated", 4.8), "absent": zero_shot.Case("none.csv", 1.0)}
    monkeypatch.setattr(zero_shot, "CASES", cases)
    zero_shot.run_benchmark(forecast_zero_shot.get_config(), tmp_path)
    result = pd.read_csv(tmp_path / "results.csv").squeeze()
    assert "absent" in (tmp_path / "report.md").read_text()

    windows = scoring.ScoredWindows.from_tracks(simulate_pedestrians(), 4.8)
    table = windows.tracks.to_frame()
    origins, truth = table.iloc[windows.origins.rows], table.iloc[windows.target_rows.ravel()]
    horizons = truth["t"].to_numpy().reshape(200, -1) - origins[["t"]].to_numpy()
    forecast = wfb.Forecaster.pretrained().predict(table, horizons, 90, origins)
    errors = np.linalg.norm(forecast[["x", "y"]].to_numpy() - truth[["x", "y"]].to_numpy(), axis=1)
    assert horizons.min() > 0 and horizons.max() == pytest.approx(4.8)
    assert result["ratio"] == pytest.approx(errors.mean() / result["kalman"], rel=1e-5)
    assert result["coverage"] == pytest.approx(np.mean(errors <= forecast["radius_90"]))
    assert (result.filter(like="coverage_") > 0.8).all()
