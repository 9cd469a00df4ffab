"""The capacity-controlled comparison (Figures 2 and 3).

python -m experiments.main --config=experiments/configs/position_only.py
"""

from ml_collections import ConfigDict

from experiments.configs import default


def get_config() -> ConfigDict:
    config = default.get_config("position_only")
    config.variants = {
        "ffn": {"model.name": "ffn"},
        "ffn_dt": {"model.name": "ffn_dt"},
        "ffn_matched": {"model.name": "ffn", "model.matched": True},
        "ffn_matched_dt": {"model.name": "ffn_dt", "model.matched": True},
        "sine_matched": {"model.name": "sine", "model.matched": True},
        "wfb_real": {},
        "wfb_shuffled": {"data.intervals": "shuffled"},
        "wfb_constant": {"data.intervals": "constant"},
    }
    return config
