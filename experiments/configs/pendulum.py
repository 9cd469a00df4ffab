"""The wave memory and its rivals on the simulated, irregular pendulum. About 25 CPU minutes.

python -m experiments.main --config=experiments/configs/pendulum.py
"""

from ml_collections import ConfigDict

from experiments.configs import default


def get_config() -> ConfigDict:
    config = default.get_benchmark_config("pendulum")
    config.num_seeds = 5
    with config.unlocked():
        config.sequences = ConfigDict({"train": 2000, "val": 1000, "test": 1000})
        config.steps_per_epoch = 500  # between two validations
        config.epochs = 10
        config.tuning_epochs = 2  # for each learning rate
    return config.lock()
