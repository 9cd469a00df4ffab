"""The benchmark `series`, without its peers."""

import numpy as np
import pandas as pd

from experiments.benchmarks.series import baselines, run
from experiments.configs import series


def test_seasonal_naive_uses_the_latest_known_value_of_the_same_phase():
    values = np.array([10, 11, np.nan, 13, np.nan, 15, 16, 17, 18, 19])
    origins, targets = np.array([5, 5, 5, 3, 0]), np.array([6, 7, 9, 5, 1])
    problem = baselines.GridProblem(pd.Series(values), 3, None, origins, targets)
    assert baselines.predict_seasonal_naive(problem).tolist() == [13, 11, 13, 13, 10]


def test_benchmark_scores_each_column_beside_the_baselines(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "SIMULATED_ROWS", 1000)
    config = series.get_config()
    config.datasets, config.num_seeds = "simulated", 1
    run.run_benchmark(config, tmp_path)
    results = pd.read_csv(tmp_path / "results.csv")
    ratios = results.set_index(["sampling", "column", "variant"])["error_ratio"]
    assert len(ratios) == 2 * 2 * 3
    # The mean of white noise has 1/√2 of the error of its last value.
    assert abs(ratios["whole", "white_noise", "wave_kalman"] - 0.5**0.5) < 0.06
    assert ratios["whole", "random_walk", "wave_kalman"] <= 1.03
    assert ratios["whole", "random_walk", "seasonal_naive"] > 1.1
