"""A workdir trains only what is missing, and never reuses a stale run."""

import importlib
import json
import shutil
import sys

import filelock
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from experiments.interpret import WaveCheckpoint
from experiments.trained_model import TrainedModel
from wfb_jax import WfbError

pytestmark = pytest.mark.usefixtures("quick_compilation")

USER_MODEL = """
import jax.numpy as jnp
from experiments.paper.models import Predictor

class Squashed(Predictor):
    dropout: float = 0.2
    gain: float = 1.0

    def encode(self, x, dt):
        return jnp.tanh(self.gain * x)
"""


def get_log_times(workdir):
    return {
        str(p.parent.relative_to(workdir)): p.stat().st_mtime_ns
        for p in workdir.glob("models/*/*/log.csv")
    }


def simulate_other_environment(workdir):
    for file in workdir.glob("models/*/variant.json"):
        changes = {"environment": "another release", "computation_checksum": "0"}
        file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.fixture
def user_project(write_config, monkeypatch):
    """A config with a user's model, and a function that edits the model's source."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    variants = {"mine": {"model.name": "user_models:Squashed"}, "wfb": {}}
    config = write_config(f"config.variants = {variants}", "config.only = 'mine'")

    def edit_model(old="", new=""):
        (config.parent / "user_models.py").write_text(USER_MODEL.replace(old, new))
        sys.modules.pop("user_models", None)
        importlib.invalidate_caches()

    edit_model()
    yield config, edit_model
    sys.modules.pop("user_models", None)


def test_more_seeds_variants_and_sweep_points_train_only_the_missing_runs(run_study, tmp_path):
    first = run_study("position_only", "only=wfb_real", "num_seeds=1")
    first_times = get_log_times(tmp_path / "run")
    grown = run_study("position_only", "only=wfb_shuffled,wfb_real")
    grown_times = get_log_times(tmp_path / "run")
    assert len(grown_times) == 4 and first_times.items() < grown_times.items()
    assert_frame_equal(grown.results.iloc[:1], first.results)
    assert grown.results["ade"].nunique() == 4

    reordered = run_study("position_only", "only=wfb_real,wfb_shuffled")
    assert_frame_equal(reordered.results, grown.results)
    assert get_log_times(tmp_path / "run") == grown_times

    swept = run_study("position_only", "only=wfb_real", "sweep.learning_rate=(1e-4,1e-3,1e30)")
    swept_times = get_log_times(tmp_path / "run")
    assert len(swept_times) == 8 and grown_times.items() < swept_times.items()
    sweep = pd.read_csv(tmp_path / "run/sweep.csv")
    assert sweep["status"].tolist() == ["done"] * 4 + ["failed"] * 2
    best_directory = sweep.groupby("directory")["val_ade"].mean().idxmin()
    assert set("models/" + swept.results["model"]) == {best_directory}
    assert set(sweep.query("selected")["directory"]) == {best_directory}


def test_other_settings_get_their_own_runs(run_study):
    first = run_study("position_only", "only=wfb_real", "num_seeds=1")
    longer = run_study("position_only", "only=wfb_real", "num_seeds=1", "train.max_epochs=3")
    assert longer.results["epochs"].item() == 3
    assert longer.results["model"].item() != first.results["model"].item()
    again = run_study("position_only", "only=wfb_real", "num_seeds=1")
    assert_frame_equal(again.results, first.results)


def test_an_edited_model_is_retrained(run_study, user_project, tmp_path):
    config, edit_model = user_project
    first = run_study(config, "num_seeds=1")
    run_directory = tmp_path / "run/models" / first.results["model"].item() / "seed1"

    edit_model("def encode", "# A comment changes nothing.\n    def encode")
    assert_frame_equal(run_study(config, "num_seeds=1").results, first.results)

    edit_model("jnp.tanh", "jnp.sin")
    edited = run_study(config, "num_seeds=1")
    assert "the model's code has changed" in edited.output
    assert edited.results["ade"].item() != first.results["ade"].item()
    with pytest.raises(WfbError, match="has changed since"):
        TrainedModel.load(run_directory)

    edit_model("0.2", "0.5")
    assert run_study(config, "num_seeds=1").results["ade"].item() != first.results["ade"].item()

    edit_model()
    assert_frame_equal(run_study(config, "num_seeds=1").results, first.results)
    sys.path[:] = [entry for entry in sys.path if entry != str(config.parent)]
    del sys.modules["user_models"]
    assert TrainedModel.load(run_directory).record.settings.model["dropout"] == 0.2


def test_in_another_environment_the_weights_decide_whether_a_run_is_stale(
    run_study, user_project, tmp_path
):
    config, edit_model = user_project
    first = run_study(config, "num_seeds=1")
    simulate_other_environment(tmp_path / "run")
    assert_frame_equal(run_study(config, "num_seeds=1").results, first.results)
    simulate_other_environment(tmp_path / "run")
    edit_model("jnp.tanh", "jnp.abs")
    assert "stale" in run_study(config, "num_seeds=1").output


def test_changed_data_is_refused_or_retrained(run_study, track_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data_file = shutil.copy(track_file, tmp_path / "a.csv")
    settings = "data.name=a.csv", "only=wfb_real", "num_seeds=1"
    first = run_study("position_only", *settings)
    run_directory = tmp_path / "run/models" / first.results["model"].item() / "seed1"

    monkeypatch.chdir(track_file.parent)  # the relative data path must still resolve
    ade = WaveCheckpoint.load(run_directory).interventions()["real"]
    assert ade == pytest.approx(first.results["ade"].item())

    monkeypatch.chdir(tmp_path)
    pd.read_csv(data_file).assign(x=lambda rows: rows["x"] + 1).to_csv(data_file, index=False)
    assert "was made with other data" in run_study("position_only", *settings).output
    with pytest.raises(WfbError, match=r"a\.csv has changed"):
        WaveCheckpoint.load(run_directory)
    (tmp_path / "run/data.json").unlink()
    retrained = run_study("position_only", *settings)
    assert "the data has changed" in retrained.output
    assert retrained.results["model"].item() != first.results["model"].item()

    data_file.unlink()
    forecast = TrainedModel.load(run_directory).predict(np.zeros((3, 8, 2)), [range(8)] * 3)
    assert forecast.shape == (3, 12, 2)


def test_foreign_and_locked_directories_are_left_alone(run_study, tmp_path):
    workdir = tmp_path / "run"
    workdir.mkdir()
    with filelock.FileLock(workdir / ".lock"):
        assert "Another run is using" in run_study("decoder").output
    (workdir / "notes.txt").touch()
    assert "holds other files" in run_study("decoder").output
    (workdir / "config.json").write_text('{"architectures": ["Bert"]}')
    assert "belongs to another program" in run_study("decoder").output
    (workdir / "config.json").write_text('{"version": 99, "study": "decoder"}')
    assert "Upgrade" in run_study("decoder").output
    (workdir / "config.json").write_text('{"version": 3, "study": "pendulum"}')
    assert "study was 'pendulum', now 'decoder'" in run_study("decoder").output
    assert {path.name for path in workdir.glob("[!.]*")} == {"config.json", "notes.txt"}
