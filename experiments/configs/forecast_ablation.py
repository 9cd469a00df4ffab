"""What each part of the Forecaster buys. About twenty minutes on 2 cores.

python -m experiments.main --config=experiments/configs/forecast_ablation.py
"""

from ml_collections import ConfigDict

from experiments.configs import default


def get_config() -> ConfigDict:
    return default.get_benchmark_config("forecast_ablation")
