"""The pendulum benchmark: tune each variant on validation data, train its seeds, then test."""

import hashlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import pandas as pd
from ml_collections import ConfigDict

from experiments.benchmarks.pendulum import data, models
from experiments.benchmarks.pendulum.models import MIXERS, PendulumTask
from experiments.flags import select_variants
from experiments.reporting import tables
from experiments.reporting.benchmark_report import write_benchmark_report
from experiments.workdir import lock_workdir
from wfb_jax.errors import WfbError
from wfb_jax.kernels import compiled
from wfb_jax.training.batches import ExampleSet, map_in_batches
from wfb_jax.training.loop import train_groups
from wfb_jax.training.optimizer import Optimizer
from wfb_jax.training.runs import Run, RunGroup, TrainSettings

DATA_SEED = 42
TUNING_SEED = 0  # the tested seeds start at 1
LEARNING_RATES = (3e-3, 6e-3)
BATCH_SIZE = 32
MOMENTUM = 0.95
UPDATE_RMS = 0.2  # about that of Adam's updates, so that one learning rate serves both

Splits = dict[str, ExampleSet]

_compute_metrics = compiled(PendulumTask.compute_metrics, static=1)


class Muon(Optimizer):
    """Muon with weight decay for matrices, and Adam without it for vectors. Nothing is clipped."""

    def build_transformation(self, learning_rate: Any) -> optax.GradientTransformation:
        return optax.contrib.muon(
            learning_rate,
            beta=MOMENTUM,
            adam_b1=MOMENTUM,
            weight_decay=self.weight_decay,
            consistent_rms=UPDATE_RMS,
        )


def run_benchmark(config: ConfigDict, workdir: Path) -> None:
    """Runs with a finished checkpoint in `workdir` are not trained again."""
    variants = select_variants(config.only, list(MIXERS))
    splits = _generate_splits(config.sequences)
    with lock_workdir(workdir, config, {"name": "pendulum", **_compute_fingerprints(splits)}):
        print(f"Workdir: {workdir}", flush=True)
        trials = {
            variant: [
                _create_run(workdir, variant, f"tuning-{rate:g}", TUNING_SEED, rate)
                for rate in LEARNING_RATES
            ]
            for variant in variants
        }
        _train_variants(trials, splits, config.tuning_epochs, config.steps_per_epoch)
        runs = {}
        for variant in variants:
            rate = min(trials[variant], key=lambda trial: trial.best_error).learning_rate
            runs[variant] = [
                _create_run(workdir, variant, f"seed{seed}", seed, rate)
                for seed in range(1, config.num_seeds + 1)
            ]
        _train_variants(runs, splits, config.epochs, config.steps_per_epoch)
        rows = [_evaluate_run(name, run, splits["test"]) for name in runs for run in runs[name]]
        _write_report(pd.DataFrame(rows), workdir)


def _generate_splits(sequence_counts: ConfigDict) -> Splits:
    sizes = {name: sequence_counts[name] for name in ("train", "val", "test")}
    generators = np.random.default_rng(DATA_SEED).spawn(len(sizes))
    return {
        name: ExampleSet(jax.device_put(data.generate_sequences(size, rng)), size)
        for (name, size), rng in zip(sizes.items(), generators, strict=True)
    }


def _compute_fingerprints(splits: Splits) -> dict[str, str]:
    # Only the intervals are hashed, because the last bits of a sine differ between machines.
    return {
        name: hashlib.sha256(np.asarray(split.data.dt).tobytes()).hexdigest()[:16]
        for name, split in splits.items()
    }


def _create_run(workdir: Path, variant: str, name: str, seed: int, learning_rate: float) -> Run:
    return Run(
        seed=seed,
        learning_rate=learning_rate,
        directory=workdir / "models" / variant / name,
        tensorboard_directory=workdir / "tensorboard" / variant / name,
    )


def _train_variants(
    runs: dict[str, list[Run]], splits: Splits, epoch_count: int, steps_per_epoch: int
) -> None:
    settings = TrainSettings(
        batch_size=BATCH_SIZE,
        max_epochs=epoch_count,
        early_stopping_patience=None,
        steps_per_epoch=steps_per_epoch,
        optimizer=Muon(weight_decay=0.3, cosine_schedule=True),
        error_name="val_mse",
    )
    groups = [
        RunGroup(
            task=PendulumTask(models.build_matched_network(variant)),
            runs=variant_runs,
            training=splits["train"],
            validation=splits["val"],
            settings=settings,
            label=variant,
        )
        for variant, variant_runs in runs.items()
    ]
    train_groups(groups)


def _evaluate_run(variant: str, run: Run, examples: ExampleSet) -> dict:
    """Returns the run's row of results.csv."""
    if run.status == "failed":
        raise WfbError(
            f"{variant} diverged at learning rate {run.learning_rate:g}. "
            "Raise --config.tuning_epochs."
        )
    task = PendulumTask(models.build_matched_network(variant))
    params = jax.device_put(run.best_params)
    metrics = map_in_batches(
        lambda batch: _compute_metrics(task, params, {}, examples.data, batch),
        np.arange(examples.size),
        batch_size=BATCH_SIZE,
    )
    return {
        "variant": variant,
        "seed": run.seed,
        "params": models.count_parameters(task.network),
        "learning_rate": run.learning_rate,
        "val_mse": run.best_error,
        "mse": float(metrics["val_error"].mean()),
        "best_epoch": run.best_epoch,
        "train_seconds": run.seconds,
    }


def _write_report(results: pd.DataFrame, workdir: Path) -> None:
    table = results.groupby("variant", sort=False).agg(
        parameters=("params", tables.format_count),
        rate=("learning_rate", lambda rates: f"{rates.iloc[0]:g}"),
        validation=("val_mse", lambda mse: tables.format_mean_sd(1000 * mse)),
        test=("mse", lambda mse: tables.format_mean_sd(1000 * mse)),
        seconds=("train_seconds", tables.format_count),
    )
    description = (
        "The irregular pendulum, simulated. MSE × 1,000; mean ± sd over "
        f"{results['seed'].nunique()} seeds."
    )
    write_benchmark_report(
        workdir,
        title="pendulum",
        description=description,
        results=results,
        table=table.reset_index(),
    )
