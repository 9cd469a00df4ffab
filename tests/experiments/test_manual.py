"""The files, commands and examples of docs/experiments.md work as written, in their order."""

import re
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest

from data_prep import datasets
from wfb_jax.cli.main import main
from wfb_jax.tracks.simulation import simulate_pedestrians

PAGE = Path(__file__).parents[2] / "docs" / "experiments.md"


@pytest.mark.slow
def test_the_manuals_commands_run(tmp_path, monkeypatch, quick_compilation, quick_report):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    dataset = datasets.Dataset("simulated", simulate_pedestrians(30), "metres", simulated=True)
    monkeypatch.setattr("experiments.paper.dataset.load_dataset", lambda name, options: dataset)
    namespace, run_counts = {}, []
    for language, code in re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL):
        if file_name := re.match(r"# (\w+\.py)\n", code):
            Path(file_name[1]).write_text(code)
        elif language == "python":
            exec(code, namespace)
        elif code.startswith("wfb "):
            assert main(shlex.split(code)[1:]) == 0, code
            run_counts.append(len(list(Path("runs/mine/models").glob("*/seed*"))))
        else:  # TensorBoard and LaTeX are not installed, so only their paths are checked
            assert all(Path(path).exists() for path in re.findall(r"runs/[\w/.]+", code)), code

    # Three variants, a third seed, one new sweep point, and the user's model.
    assert run_counts == [0, 0, 6, 9, 11, 13]
    assert namespace["forecast"].shape == (1, 12, 2)
    assert pd.read_csv("runs/mine/results.csv").query("variant == 'conv'")["ade"].count() == 2
