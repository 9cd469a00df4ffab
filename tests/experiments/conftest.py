import sys
from typing import NamedTuple

import jax
import pandas as pd
import pytest
from matplotlib.figure import Figure

from data_prep.datasets import Dataset
from experiments.paper.dataset import WindowDataset
from experiments.reporting import report
from wfb_jax.cli.main import main
from wfb_jax.files import write_text
from wfb_jax.tracks.simulation import simulate_pedestrians


class StudyResult(NamedTuple):
    status: int
    output: str
    results: pd.DataFrame | None


@pytest.fixture(scope="module")
def quick_compilation():
    """For tests that train a few steps: optimising their programs would take most of the time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "true")
        jax.config.update("jax_disable_most_optimizations", True)
        yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def run_wfb(capsys):
    """Runs the command in this process, and returns its status and all that it printed."""

    def run_wfb(*args):
        status = main([str(arg) for arg in args])
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run_wfb


@pytest.fixture(scope="session")
def track_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "walk $x$ <b>.csv"
    simulate_pedestrians(30).to_frame().to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def window_dataset():
    return WindowDataset(Dataset("simulated", simulate_pedestrians(70), "metres", simulated=True))


@pytest.fixture(scope="session")
def tiny_flags(track_file):
    """The flags of a study whose training takes milliseconds."""
    settings = f"data.name={track_file}", "num_seeds=2", "train.max_epochs=2"
    settings += "train.batch_size=128", "model.width=8", "model.depth=1", "model.channels=4"
    return [f"--config.{setting}" for setting in settings]


@pytest.fixture
def quick_report(monkeypatch):
    """Skips the slow parts of a report: drawing figures, and measuring latencies."""
    for name in ("paper.studies.plot_errors", "paper.studies.decoder.plot_errors"):
        monkeypatch.setattr(f"experiments.{name}", lambda *_, **__: Figure())
    monkeypatch.setattr(report, "plot_learning_curves", lambda *_: Figure())
    monkeypatch.setattr(report, "save_figure", lambda figure, path: write_text(path, ""))
    monkeypatch.setattr("experiments.paper.studies.decoder.BATCH_SIZES", {})


@pytest.fixture
def run_study(run_wfb, tiny_flags, tmp_path, quick_report):
    """Runs a tiny study in tmp_path / "run".

    Returns the exit status, the output and, after a success, results.csv without the baselines.
    """

    def run_study(config, *settings, workdir=tmp_path / "run"):
        flags = [f"--config.{setting}" for setting in settings]
        status, output = run_wfb("run", config, *tiny_flags, *flags, f"--workdir={workdir}")
        results = None if status else pd.read_csv(workdir / "results.csv").dropna(subset="model")
        return StudyResult(status, output, results)

    return run_study


@pytest.fixture
def write_config(tmp_path, monkeypatch):
    """Writes a user's config file that applies some statements to the default config."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write_config(*statements):
        lines = ["config = default.get_config()", *statements, "return config"]
        body = "".join(f"    {line}\n" for line in lines)
        path = tmp_path / "project" / "user_config.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"from experiments.configs import default\ndef get_config():\n{body}")
        return path

    return write_config
