"""The Forecaster at times that it never trained on. About three minutes on 2 cores.

python -m experiments.main --config=experiments/configs/forecast_between_frames.py
"""

from ml_collections import ConfigDict

from experiments.configs import default


def get_config() -> ConfigDict:
    return default.get_benchmark_config("forecast_between_frames")
