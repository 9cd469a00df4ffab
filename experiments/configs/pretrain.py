"""The pretrained Forecaster's weights, from simulated tracks. About ten minutes on 2 cores.

python -m experiments.main --config=experiments/configs/pretrain.py
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict({"study": "pretrain", "seed": 1, "platform": "auto"})
    config.path_count = 16_000  # simulated paths of 4,096 steps
    config.example_count = 2_000_000  # windows of those paths, each seen through its own sensor
    config.steps = 15_000
    config.batch_size = 768
    config.learning_rate = 4e-3
    config.weight_decay = 0.03
    config.width = 96
    config.depth = 1  # residual blocks
    # Multiplies all radii after training. It is the one value that is set on real tracks.
    config.radius_scale = 1.33
    return config.lock()
