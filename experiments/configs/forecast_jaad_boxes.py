"""The Forecaster on JAAD's box benchmark. About six minutes on 2 cores.

python -m experiments.main --config=experiments/configs/forecast_jaad_boxes.py
"""

from ml_collections import ConfigDict

from experiments.configs import default


def get_config() -> ConfigDict:
    return default.get_benchmark_config("forecast_jaad_boxes")
