"""What the wave parameters learn (Figures 5 and 6).

python -m experiments.main --config=experiments/configs/interpretability.py
"""

from ml_collections import ConfigDict

from experiments.configs import default


def get_config() -> ConfigDict:
    config = default.get_config("interpretability")
    config.data.features = "motion"
    config.variants = {"combined_1e-5": {"model.rule": "combined", "model.lam": 1e-5}}
    return config
