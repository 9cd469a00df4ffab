"""The Forecaster on the paper's irregular windows. About a quarter of an hour on 2 cores.

python -m experiments.main --config=experiments/configs/forecast_irregular.py
"""

from ml_collections import ConfigDict

from experiments.configs import default


def get_config() -> ConfigDict:
    return default.get_benchmark_config("forecast_irregular")
