"""WFB against tuned models with the same parameter count.

python -m experiments.main --config=experiments/configs/controls.py
"""

from ml_collections import ConfigDict

from experiments.configs import default


def get_config() -> ConfigDict:
    config = default.get_config("controls")
    config.sweep.learning_rate = (1e-4, 3e-4, 1e-3)
    config.train.tune_on_first_seed = True
    config.variants = {
        "wfb_real": {},
        "gru_dt": {"model.name": "gru", "model.matched": True},
        "sine_matched": {"model.name": "sine", "model.matched": True, "sweep.omega0": (1, 10, 30)},
        "time2vec": {"model.name": "time2vec", "model.matched": True},
    }
    return config
