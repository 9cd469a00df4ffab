"""Fitted Forecasters on fixed routes, with the spatial ablation and arrivals. About 20 minutes.

python -m experiments.main --config=experiments/configs/forecast_routes.py
"""

from ml_collections import ConfigDict

from experiments.configs import default


def get_config() -> ConfigDict:
    return default.get_benchmark_config("forecast_routes")
