"""The vector wavenumber (5), the number of channels and the initialisation of the wave layer.

python -m experiments.main --config=experiments/configs/ablations.py
"""

from ml_collections import ConfigDict

from experiments.configs import default


def get_config() -> ConfigDict:
    config = default.get_config("ablations")
    config.variants = {
        "wfb_real": {},
        "vector_k": {"model.vector_k": True},
        "channels_8": {"model.channels": 8},
        "channels_32": {"model.channels": 32},
        "channels_256": {"model.channels": 256},
        "spread_init": {"model.wave_init": "spread"},
        "vector_k_spread_init": {"model.vector_k": True, "model.wave_init": "spread"},
    }
    return config
