"""Saved Forecasters of every format version. The fixtures were fitted on simulated data."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import wfb_jax as wfb
from wfb_jax.forecast.serialization import migration
from wfb_jax.tracks.simulation import simulate_pedestrians

FIXTURES = Path(__file__).parents[3] / "fixtures"


@pytest.fixture(scope="module")
def simulated():
    return pd.read_csv(FIXTURES / "v1" / "simulated.csv")


def predict_recorded_origins(model, simulated):
    tracks = pd.concat([simulated, simulated.assign(source="new")])
    origins = tracks.groupby(["source", "agent_id"]).nth(20)[["source", "agent_id", "t"]]
    return model.predict(tracks, [2.5], [90], origins)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_migrated_model_gives_its_recorded_modes_and_leaves_its_files(
    version, simulated, tmp_path
):
    directory = shutil.copytree(FIXTURES / version / "model", tmp_path / "model")

    def read_files():
        return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}

    files, model = read_files(), wfb.Forecaster.load(directory)
    assert read_files() == files
    model.save(tmp_path / "again")
    reloaded = wfb.Forecaster.load(tmp_path / "again")
    recorded = pd.read_csv(FIXTURES / version / "simulated_modes.csv")
    # A mode comes from the fitted networks alone, except where the latest fix is skipped.
    actual = model.predict_modes(simulated, [2.5])
    assert_frame_equal(actual[list(recorded)], recorded, atol=1e-3)
    assert_frame_equal(*(predict_recorded_origins(x, simulated) for x in (model, reloaded)))


def test_a_version_1_model_gives_its_recorded_forecasts(simulated):
    recorded = pd.read_csv(FIXTURES / "v1" / "simulated_forecast.csv")
    actual = predict_recorded_origins(wfb.Forecaster.load(FIXTURES / "v1" / "model"), simulated)
    assert_frame_equal(actual[["x", "y"]], recorded[["x", "y"]], atol=1e-3)
    assert_frame_equal(actual[["radius_90"]], recorded[["radius_90"]], rtol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "released_error", "released_coverage"),
    [("v1", 0.8356, 0.894), ("v2", 0.8322, 0.960)],
)
def test_a_migrated_model_keeps_its_accuracy_and_coverage(
    version, released_error, released_coverage
):
    """The released figures are those of 0.2.0 on the same origins."""
    tracks = simulate_pedestrians(100, seed=7).to_frame()
    origins = tracks[tracks.groupby(["source", "agent_id"]).cumcount() > 0].iloc[:, :3]
    model = wfb.Forecaster.load(FIXTURES / version / "model")
    errors = model.evaluate(tracks, origins).loc["all"]
    assert errors["forecaster"] <= 1.03 * released_error
    assert errors["coverage_90"] == pytest.approx(released_coverage, abs=0.05)


@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_a_migrated_model_falls_back_at_another_unit_of_time(simulated, factor):
    model = wfb.Forecaster.load(FIXTURES / "v1" / "model")
    notes = model.predict(simulated.assign(t=simulated["t"] * factor), [0.001])["note"]
    assert notes.str.contains("fell back").all()


def test_a_version_3_model_gives_its_recorded_forecasts(simulated, monkeypatch):
    monkeypatch.setattr(migration, "load_pretrained_model", None)  # it holds its own copy
    model = wfb.Forecaster.load(FIXTURES / "v4" / "model")
    recorded = pd.read_csv(FIXTURES / "v4" / "simulated_forecast.csv")
    actual = predict_recorded_origins(model, simulated)
    assert_frame_equal(actual[list(recorded)], recorded, atol=1e-3)


@pytest.mark.slow
def test_a_saved_fit_gives_identical_forecasts(fork_model, simulate_forks, tmp_path):
    fork_model.save(tmp_path / "model")
    loaded, tracks = wfb.Forecaster.load(tmp_path / "model"), simulate_forks(5, 12, seed=1)
    assert (loaded.horizon, loaded.modes, loaded.design) == (4.8, 4, fork_model.design)
    assert_frame_equal(*(x.predict(tracks, level=90, scene="same") for x in (fork_model, loaded)))
    assert_frame_equal(*(x.predict_modes(tracks, scene="same") for x in (fork_model, loaded)))


def test_the_pretrained_model_can_be_saved_with_its_columns(simulated, tmp_path):
    model = wfb.Forecaster.pretrained(id_col="who")
    renamed = simulated.rename(columns={"agent_id": "who"})
    model.save(tmp_path / "model")
    loaded = wfb.Forecaster.load(tmp_path / "model")
    assert_frame_equal(loaded.predict(renamed), model.predict(renamed))
