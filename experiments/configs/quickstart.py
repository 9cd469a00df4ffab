"""The paper's recipe beside the wave memory, on simulated walkers. Under a minute on 2 cores.

python -m experiments.main --config=experiments/configs/quickstart.py
"""

from ml_collections import ConfigDict

from experiments.configs import default


def get_config() -> ConfigDict:
    config = default.get_config("quickstart")
    config.num_seeds = 2
    config.train.max_epochs = 35
    config.data.features = "motion"
    config.variants = {
        "wfb_real": {},
        # Ten times the paper's rate, selected on validation data: an epoch has only 23 steps.
        "memory": {"model.name": "memory", "train.learning_rate": 1e-2},
    }
    return config
