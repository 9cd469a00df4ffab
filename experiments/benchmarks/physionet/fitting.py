"""Fits one variant on one fold, with each given learning rate and every seed."""

import bisect
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict
from sklearn.ensemble import HistGradientBoostingClassifier

from experiments.benchmarks.physionet import data
from experiments.benchmarks.physionet.data import Fold, Readings
from experiments.benchmarks.physionet.models import Classifier, MortalityTask, count_parameters
from wfb_jax.kernels import compiled
from wfb_jax.training.batches import ExampleSet, map_in_batches
from wfb_jax.training.loop import train
from wfb_jax.training.optimizer import Optimizer
from wfb_jax.training.runs import Run, TrainSettings

BATCH_SIZE = 128
OPTIMIZER = Optimizer(
    weight_decay=0.3,
    cosine_schedule=True,
    weight_decay_exclusions=("wave", "log_decay", "slope", "offset", "bias"),
)
MAX_HEAD_WIDTH = 1024
TREE_OPTIONS = {"max_leaf_nodes": 15, "max_features": 0.2, "max_bins": 63, "n_iter_no_change": 50}

_compute_metrics = compiled(MortalityTask.compute_metrics, static=1)


class Predictions(NamedTuple):
    """For each learning rate, the logits of the fold's validation stays and then its test stays.

    The logits are the mean over the seeds.
    """

    logits: dict[float, np.ndarray]
    parameter_count: int | None


def fit_trees(
    config: ConfigDict, rates: Sequence[float], readings: Readings, labels: np.ndarray, fold: Fold
) -> Predictions:
    """The validation stays select the number of trees, as they select a network's epoch."""
    x = data.summarize_series(readings)
    x = x[:, np.isfinite(x[fold.training]).any(axis=0)]

    def predict_logits(learning_rate: float, seed: int) -> np.ndarray:
        trees = HistGradientBoostingClassifier(
            learning_rate=learning_rate,
            max_iter=config.max_trees,
            early_stopping=True,
            random_state=seed,
            **TREE_OPTIONS,
        )
        validation = {"X_val": x[fold.validation], "y_val": labels[fold.validation]}
        trees.fit(x[fold.training], labels[fold.training], **validation)
        return trees.decision_function(x[np.r_[fold.validation, fold.test]])

    seeds = range(1, config.num_seeds + 1)
    logits = {
        rate: np.mean([predict_logits(rate, seed) for seed in seeds], axis=0) for rate in rates
    }
    return Predictions(logits, parameter_count=None)


def fit_network(
    config: ConfigDict,
    variant: str,
    rates: Sequence[float],
    readings: Readings,
    labels: np.ndarray,
    fold: Fold,
    directory: Path | None,
) -> Predictions:
    """Trains all runs in one group. Runs with a checkpoint in `directory` are resumed."""
    network, inputs = _build_network(variant, readings, fold)
    task, arrays = MortalityTask(network), jax.device_put({"inputs": inputs, "labels": labels})

    def build_examples(stays: np.ndarray) -> ExampleSet:
        # The indices are padded to one length, so that all folds share one compiled program.
        return ExampleSet({**arrays, "stays": np.resize(stays, len(labels))}, len(stays))

    runs = {
        rate: [
            Run(
                seed=seed,
                learning_rate=rate,
                directory=directory and directory / f"rate{rate:g}-seed{seed}",
            )
            for seed in range(1, config.num_seeds + 1)
        ]
        for rate in rates
    }
    train(
        task,
        [run for seed_runs in runs.values() for run in seed_runs],
        training=build_examples(fold.training),
        validation=build_examples(fold.validation),
        settings=TrainSettings(
            batch_size=BATCH_SIZE,
            max_epochs=config.epochs,
            early_stopping_patience=None,
            optimizer=OPTIMIZER,
            error_name="val_log_loss",
        ),
        progress_label=variant,
    )
    held_out = build_examples(np.r_[fold.validation, fold.test])

    def predict_logits(run: Run) -> np.ndarray:
        def predict_batch(batch: np.ndarray) -> Any:
            return _compute_metrics(task, run.best_params, {}, held_out.data, batch)["val_logit"]

        return map_in_batches(predict_batch, np.arange(held_out.size))

    logits = {rate: np.mean(list(map(predict_logits, runs[rate])), axis=0) for rate in runs}
    return Predictions(logits, count_parameters(network, inputs))


def _build_network(variant: str, readings: Readings, fold: Fold) -> tuple[Classifier, Any]:
    """Returns the network and its inputs. GRU-D's heads widen to match the memory's size."""
    series = data.pack_series(readings, data.group_variables(readings, fold.training))
    if variant != "gru_d":
        return Classifier(variant), series
    hourly, target_count = data.bin_hourly(readings), count_parameters(Classifier("memory"), series)
    width = bisect.bisect_left(
        range(MAX_HEAD_WIDTH),
        target_count,
        lo=1,
        key=lambda width: count_parameters(Classifier(variant, width), hourly),
    )
    return Classifier(variant, width), hourly
