"""The wave memory and its rivals on mortality in the PhysioNet 2012 challenge.

python -m experiments.main --config=experiments/configs/physionet.py
"""

from ml_collections import ConfigDict

from experiments.configs import default


def get_config() -> ConfigDict:
    config = default.get_benchmark_config("physionet")
    config.num_seeds = 1  # the seeds' logits are averaged
    with config.unlocked():
        config.fold_count = 10
        config.epochs = 12
        config.learning_rates = (4e-3, 8e-3)
        config.max_trees = 1000
        config.tree_learning_rates = (0.025, 0.05)
    return config.lock()
