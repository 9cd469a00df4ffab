import shlex

import numpy as np
import pandas as pd
import pytest

from wfb_jax.cli.main import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command line in an empty directory, checks its exit status, and returns its output."""
    monkeypatch.chdir(tmp_path)

    def run_command(line, status=0):
        actual_status = main(shlex.split(line))
        printed = "".join(capsys.readouterr())
        assert actual_status == status, printed
        return printed

    return run_command


@pytest.fixture
def ships(tmp_path):
    """`ships.csv`: from midnight, three ships report each minute as they sail east at 0.001° a
    minute. Ship 1 has one bad fix at 00:20. Ship 4 falls silent at 00:03, and 5 reports once."""
    minutes = {1: range(41), 2: range(41), 3: range(41), 4: range(4), 5: [40]}
    rows = pd.DataFrame([(i, m) for i in minutes for m in minutes[i]], columns=["mmsi", "minute"])
    bad_fix = (rows["mmsi"] == 1) & (rows["minute"] == 20)
    noise = np.random.default_rng(0).normal(0, 1e-5, len(rows))
    table = pd.DataFrame(
        {
            "mmsi": rows["mmsi"],
            "time": pd.Timestamp("2024-03-01") + pd.to_timedelta(rows["minute"], "min"),
            "lon": 200 + 0.001 * rows["minute"] + noise,
            "lat": 10 + 0.1 * rows["mmsi"] + 0.2 * bad_fix,
            "origin": np.where(rows["mmsi"] == 1, "Apia", "Suva|East"),
        }
    )
    table.to_csv(tmp_path / "ships.csv", index=False)
    return table
