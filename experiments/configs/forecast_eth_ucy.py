"""The Forecaster on ETH/UCY, leaving one scene out. About half an hour on 2 cores.

python -m experiments.main --config=experiments/configs/forecast_eth_ucy.py
"""

from ml_collections import ConfigDict

from experiments.configs import default


def get_config() -> ConfigDict:
    return default.get_benchmark_config("forecast_eth_ucy")
