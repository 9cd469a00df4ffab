"""The paper's protocol. Every other study's config is a few overrides of this one."""

import dataclasses

from ml_collections import ConfigDict, config_dict

from wfb_jax.io.options import ReadOptions


def get_config(study: str = "custom") -> ConfigDict:
    """The locked default config. `study` selects the claims and figures of the report."""
    # `variants` stays a plain dict, because a ConfigDict rejects its dotted keys.
    config = ConfigDict(convert_dict=False, type_safe=False)
    config.study = study
    config.variants = {}  # name: overrides, such as {"model.name": "ffn"}; empty for one variant
    config.only = ""  # comma-separated variants to run; empty for all
    config.num_seeds = 5
    config.num_sweep_seeds = 0  # if above 0, replaces num_seeds in sweeps
    config.use_sweep_seeds = False  # apply num_sweep_seeds to variants without a sweep too
    config.platform = "auto"  # or cpu, gpu, tpu

    config.model = ConfigDict()
    config.model.name = "wfb"  # a key of experiments.paper.models.MODELS, or "module:Class"
    config.model.width = 256
    config.model.depth = 3  # hidden layers of the head; 0 for a linear head
    config.model.dropout = 0.1
    config.model.matched = False  # choose the width that matches WFB's parameter count
    config.model.channels = 128
    config.model.vector_k = False  # the inner product of equation 5
    config.model.wave_init = "paper"  # or spread
    config.model.rule = "standard"  # or laplacian, combined
    config.model.lam = 0.0
    config.model.reduction = "mean"  # or sum
    config.model.omega0 = 30.0  # of the sine network

    config.data = ConfigDict()
    config.data.name = "simulated"  # or a named dataset such as jaad, or the path of track files
    config.data.split_by = "track"  # or source
    config.data.seed = 42
    config.data.observed_length = 8
    config.data.predicted_length = 12
    config.data.features = "position"  # or motion
    config.data.intervals = "real"  # or shuffled, constant
    config.data.read = ConfigDict()  # for a file: the flags of `wfb convert`
    for option in dataclasses.fields(ReadOptions):
        value_type = float if option.metadata.get("type") is float else str
        config.data.read[option.name] = config_dict.placeholder(value_type)

    config.train = ConfigDict()
    config.train.batch_size = 512
    config.train.max_epochs = 100
    config.train.patience = 15  # early stopping, in epochs
    config.train.learning_rate = 1e-3
    config.train.weight_decay = 1e-4
    config.train.clip_norm = 1.0
    config.train.tune_on_first_seed = False  # select a sweep point from short runs of seed 1
    config.train.tuning_epochs = 20  # the length of those runs

    config.sweep = ConfigDict()  # values of train.* and model.* keys; all combinations train
    config.sweep.learning_rate = ()
    config.sweep.lam = ()
    config.sweep.omega0 = ()

    config.hosts = ConfigDict()  # several hosts: detect Slurm or a TPU pod, or give the other three
    config.hosts.detect = False
    config.hosts.coordinator = ""  # address:port of the first host
    config.hosts.count = 1
    config.hosts.index = 0
    return config.lock()


def get_benchmark_config(suite: str) -> ConfigDict:
    """The keys that all benchmarks share. A benchmark defines its own data and training."""
    return ConfigDict({"study": suite, "only": "", "num_seeds": 3, "platform": "auto"}).lock()
