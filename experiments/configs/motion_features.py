"""WFB against the FFN on motion features (Figure 1).

python -m experiments.main --config=experiments/configs/motion_features.py
"""

from ml_collections import ConfigDict

from experiments.configs import default


def get_config() -> ConfigDict:
    config = default.get_config("motion_features")
    config.data.features = "motion"
    config.variants = {
        "ffn": {"model.name": "ffn"},
        "wfb_real": {},
        "wfb_shuffled": {"data.intervals": "shuffled"},
        "wfb_constant": {"data.intervals": "constant"},
    }
    return config
