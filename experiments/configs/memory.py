"""The wave memory beside the paper's layer, the FFN and a GRU, all without dropout.

python -m experiments.main --config=experiments/configs/memory.py
"""

from ml_collections import ConfigDict

from experiments.configs import default

MODELS: dict[str, dict] = {
    "memory": {"model.name": "memory"},
    "wfb_linear": {"model.depth": 0},
    "gru": {"model.name": "gru", "model.width": 20},  # about the memory's parameter count
    "ffn": {"model.name": "ffn", "model.dropout": 0.0},
}


def get_config() -> ConfigDict:
    config = default.get_config("memory")
    for features in ("motion", "position"):
        for name, model in MODELS.items():
            overrides = model | {"data.features": features}
            config.variants[f"{name}_{features}"] = overrides
            if name != "ffn":  # the FFN has no Δt input
                shuffled = overrides | {"data.intervals": "shuffled"}
                config.variants[f"{name}_{features}_shuffled"] = shuffled
    return config
