"""Every study, and one report with a verdict on each claim.

python -m experiments.main --config=experiments/configs/all.py
"""

import importlib

from ml_collections import ConfigDict

from experiments.config_values import flatten_config
from experiments.configs import default

STUDY_NAMES = (
    "position_only",
    "motion_features",
    "decoder",
    "update_rules",
    "interpretability",
    "controls",
    "memory",
    "ablations",
)


def get_config() -> ConfigDict:
    """Each study's variants as "STUDY/VARIANT", with that study's settings among the overrides."""
    config = default.get_config("all")
    for study in STUDY_NAMES:
        study_config = importlib.import_module(f"experiments.configs.{study}").get_config()
        defaults = flatten_config(default.get_config(study))
        settings = flatten_config(study_config)
        shared = {key: value for key, value in settings.items() if value != defaults[key]}
        for name, overrides in study_config.variants.items():
            config.variants[f"{study}/{name}"] = shared | overrides
    return config
