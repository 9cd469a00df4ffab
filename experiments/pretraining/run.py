"""Pretrains the network on simulated tracks, and writes weights like those in the package."""

import math
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict

from experiments.pretraining.paths import simulate_path_bank
from experiments.pretraining.sensing import simulate_examples
from experiments.pretraining.task import MuonOptimizer, PretrainingTask
from experiments.workdir import lock_workdir
from wfb_jax import storage
from wfb_jax.errors import WfbError
from wfb_jax.forecast.models.pretrained import WEIGHTS_PATH, PretrainedModel
from wfb_jax.training.batches import ExampleSet
from wfb_jax.training.loop import train
from wfb_jax.training.runs import Run, TrainSettings

EPOCH_COUNT = 10
VALIDATION_FRACTION = 0.1  # of the number of training paths
MAX_VALIDATION_EXAMPLES = 32_768


def pretrain_model(config: ConfigDict, directory: Path | None = None) -> PretrainedModel:
    """Trains from `config.seed` alone. With a `directory`, an interrupted run resumes."""
    training = _simulate_example_set(2 * config.seed, config.path_count, config.example_count)
    validation = _simulate_example_set(
        2 * config.seed + 1,
        math.ceil(VALIDATION_FRACTION * config.path_count),
        min(config.example_count, MAX_VALIDATION_EXAMPLES),
    )
    run = Run(seed=config.seed, learning_rate=config.learning_rate, directory=directory)
    epoch_count = min(EPOCH_COUNT, config.steps)
    train(
        PretrainingTask(width=config.width, depth=config.depth),
        [run],
        training=training,
        validation=validation,
        settings=TrainSettings(
            batch_size=config.batch_size,
            max_epochs=epoch_count,
            early_stopping_patience=None,
            steps_per_epoch=config.steps // epoch_count,
            optimizer=MuonOptimizer(weight_decay=config.weight_decay, cosine_schedule=True),
        ),
        progress_label="Pretraining",
    )
    if run.status == "failed":
        raise WfbError("Pretraining diverged. Lower --config.learning_rate.")
    return PretrainedModel(
        jax.device_get(run.best_params)
        | {"radius_scale": np.array(config.radius_scale, np.float32)}
    )


def run_pretraining(config: ConfigDict, workdir: Path) -> None:
    weights_path = workdir / WEIGHTS_PATH.name
    with lock_workdir(workdir, config, {"name": "simulated tracks (simulated data)"}):
        model = pretrain_model(config, workdir / "checkpoint")
        storage.write_arrays(weights_path, *model.to_stored())
    print(
        f"Wrote {weights_path}: {model.parameter_count:,} parameters, trained on simulated "
        "tracks. Use it with Forecaster.pretrained(weights=...)."
    )


def _simulate_example_set(seed: int, path_count: int, example_count: int) -> ExampleSet:
    bank = simulate_path_bank(seed, path_count)
    return ExampleSet(simulate_examples(bank, seed, example_count), example_count)
