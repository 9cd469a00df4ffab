"""The MLP head against a linear one (Figure 7).

python -m experiments.main --config=experiments/configs/decoder.py
"""

from ml_collections import ConfigDict

from experiments.configs import default


def get_config() -> ConfigDict:
    config = default.get_config("decoder")
    config.data.features = "motion"
    config.variants = {
        "ffn": {"model.name": "ffn"},
        "wfb_mlp": {},
        "wfb_linear": {"model.depth": 0},
    }
    return config
