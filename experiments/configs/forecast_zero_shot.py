"""The pretrained Forecaster on fourteen cases of real tracks. About a minute on 2 cores.

python -m experiments.main --config=experiments/configs/forecast_zero_shot.py

`only` names cases. `weights` is a file from `wfb run pretrain`, in place of the packaged one.
"""

from ml_collections import ConfigDict

from experiments.configs import default


def get_config() -> ConfigDict:
    config = default.get_benchmark_config("forecast_zero_shot")
    with config.unlocked():
        config.weights = ""
    return config
