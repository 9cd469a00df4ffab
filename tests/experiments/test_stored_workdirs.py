"""The workdirs of every release open without training. The fixtures hold simulated data."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from experiments.interpret import WaveCheckpoint
from experiments.paper import model_record
from experiments.trained_model import TrainedModel
from wfb_jax.cli.main import main

pytestmark = pytest.mark.usefixtures("quick_compilation")

FIXTURES = Path(__file__).parents[1] / "fixtures"
DECODER_FLAGS = ["decoder", "--config.only=wfb_linear"]
SHORT_RUN_FLAGS = ["--config.num_seeds=1", "--config.train.max_epochs=2"]


@pytest.fixture
def copy_workdir(tmp_path, monkeypatch, quick_report):
    """Copies a fixture to `destination`, in a working directory that holds the data files."""
    monkeypatch.setattr(model_record, "describe_environment", lambda: "a later release")
    monkeypatch.chdir(tmp_path)
    for name in ("simulated.csv", "simulated_pixels.csv"):
        shutil.copy(FIXTURES / "v1" / name, tmp_path)
    return lambda name, destination="run": shutil.copytree(FIXTURES / name, tmp_path / destination)


@pytest.mark.parametrize(
    ("fixture", "data", "flags"),
    [
        ("v1/workdir", "simulated.csv", DECODER_FLAGS),
        ("v1/workdir_pixels", "simulated_pixels.csv", DECODER_FLAGS),  # never rescaled
        ("v2/workdir_pixels", "simulated_pixels.csv", DECODER_FLAGS),
        ("v3/workdir", "simulated.csv", ["memory", "--config.only=memory_motion"]),
        ("v4/workdir", "simulated_pixels.csv", [*DECODER_FLAGS, "--config.model.channels=4"]),
    ],
)
def test_a_stored_workdir_gives_its_results_without_training(copy_workdir, fixture, data, flags):
    workdir = copy_workdir(fixture)
    expected = pd.read_csv(workdir / "results.csv")
    run_directory = workdir / "models" / expected["model"].iloc[-1] / "seed1"
    assert TrainedModel.load(run_directory).seed == 1
    command = ["run", *flags, *SHORT_RUN_FLAGS, f"--config.data.name={data}", "--workdir=run"]
    for _ in range(2):  # the first command migrates the workdir
        assert main(command) == 0
        assert_frame_equal(pd.read_csv(workdir / "results.csv"), expected, rtol=1e-4)
    assert json.loads((workdir / "config.json").read_text())["version"] == 4
    Path(data).unlink()
    assert TrainedModel.load(run_directory).seed == 1


def test_an_old_default_workdir_is_found_and_grows(copy_workdir, monkeypatch):
    workdir = copy_workdir("v2/workdir_pixels", "runs/decoder-simulated_pixels-0a1b2c")
    expected = pd.read_csv(workdir / "results.csv")
    with monkeypatch.context() as patch:
        patch.chdir(FIXTURES)  # the relative data path must resolve from another directory
        checkpoint = WaveCheckpoint.load(workdir / "models/wfb-motion-real-depth=0/seed1")
    assert checkpoint.interventions()["real"] == pytest.approx(expected["ade"].iloc[-1], rel=1e-4)

    flags = "--config.data.name=simulated_pixels.csv", "--config.num_seeds=2"
    assert main(["run", *DECODER_FLAGS, *SHORT_RUN_FLAGS, *flags]) == 0
    results = pd.read_csv(workdir / "results.csv")
    assert_frame_equal(results.iloc[:3], expected, rtol=1e-4)
    assert results["seed"].tolist() == [0, 0, 1, 2]
    assert_frame_equal(pd.read_csv(workdir / "results.v2.csv"), expected)


def test_old_runs_are_not_reused_on_other_data(copy_workdir, capsys):
    workdir = copy_workdir("v1/workdir")
    (workdir / "data.json").unlink()
    pd.read_csv("simulated.csv").assign(y=lambda rows: 2 * rows["y"]).to_csv(
        "simulated.csv", index=False
    )
    flags = "--config.data.name=simulated.csv", "--workdir=run"
    assert main(["run", *DECODER_FLAGS, *SHORT_RUN_FLAGS, *flags]) == 0
    assert "stale" in capsys.readouterr().out
    assert pd.read_csv(workdir / "results.csv")["model"].iloc[-1] == "wfb-motion-real-depth=0-2"


def test_an_old_tuning_run_resolves_to_its_complete_settings(copy_workdir, window_dataset):
    workdir = copy_workdir("v3/workdir")
    config = json.loads((workdir / "config.json").read_text())
    config["train"]["max_epochs"] = 100
    (workdir / "config.json").write_text(json.dumps(config))
    variant = json.loads((workdir / "models/memory-motion-real/variant.json").read_text())
    variant |= {"model": "sine", "features": "position", "matched": True}
    variant |= {"hyper": {"omega0": 10.0}, "learning_rate": 1e-4}
    (directory := workdir / "tuning/sine").mkdir(parents=True)
    (directory / "variant.json").write_text(json.dumps(variant))
    settings = model_record.read_legacy_record(directory, window_dataset).settings
    assert (settings.model["width"], settings.model["omega0"]) == (436, 10.0)
    assert (settings.train["learning_rate"], settings.train["max_epochs"]) == (1e-4, 20)
