"""Run checkpoints of every version open and resume. The fixtures come from simulated data."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from data_prep.datasets import load_dataset
from experiments.paper.dataset import WindowDataset
from experiments.paper.models import WFB
from experiments.paper.models.task import PaperTask
from wfb_jax.training.checkpoint import load_checkpoint
from wfb_jax.training.loop import train
from wfb_jax.training.runs import Run, TrainSettings

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize(("fixture", "version"), [("v1", 1), ("v2", 2), ("v4", 3)])
def test_an_unfinished_run_ends_as_it_would_have(fixture, version, tmp_path):
    directory = shutil.copytree(FIXTURES / fixture / "unfinished", tmp_path / "run")
    stored = load_checkpoint(directory)
    assert (stored.version, stored.status, len(stored.log)) == (version, "running", 1)
    dataset = WindowDataset(load_dataset(str(FIXTURES / "v1" / "simulated.csv")))
    train(
        PaperTask(WFB(channels=4, depth=0), "position"),
        [Run(seed=1, directory=directory)],
        training=dataset.get_examples("train"),
        validation=dataset.get_examples("val"),
        settings=TrainSettings(batch_size=16, max_epochs=3),
    )
    expected = pd.read_csv(FIXTURES / "v1" / "simulated_finished_log.csv")
    actual = pd.read_csv(directory / "log.csv")[["loss", "val_error"]]
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
    assert load_checkpoint(directory).status == "done"
    assert {path.name for path in directory.iterdir()} == {"checkpoints", "log.csv"}
