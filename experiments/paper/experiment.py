"""Trains the variants of a config in a workdir, and selects the best point of each sweep."""

import collections
import dataclasses
import functools
import itertools
import json
import math
from pathlib import Path

import numpy as np

from experiments.config_values import FlatConfig
from experiments.paper.dataset import WindowDataset
from experiments.paper.model_directories import assign_directories
from experiments.paper.model_record import ModelRecord, create_record
from experiments.paper.settings import get_data_settings
from experiments.paper.variants import Variant
from experiments.trained_model import TrainedModel
from wfb_jax.training.hosts import run_on_first_host
from wfb_jax.training.loop import train_groups
from wfb_jax.training.optimizer import Optimizer
from wfb_jax.training.runs import Run, RunGroup, TrainSettings


@dataclasses.dataclass
class ModelRuns:
    """The runs of seeds 1, 2, ... of one variant at one sweep point.

    Attributes:
      point: the swept values; empty without a sweep.
      directory: the model directory. Training sets it, together with `runs`.
      sweep: on the selected point of a sweep, the points that it was selected from.
    """

    variant: Variant
    point: FlatConfig
    dataset: WindowDataset
    record: ModelRecord
    seed_count: int
    directory: Path = dataclasses.field(init=False)
    runs: list[Run] = dataclasses.field(init=False)
    sweep: list["ModelRuns"] = dataclasses.field(default_factory=list)

    def get_trained_models(self) -> list[TrainedModel]:
        """Returns the models of the runs that did not fail."""
        finished = (run for run in self.runs if run.status == "done")
        return [TrainedModel(self.record, run.seed, run.best_params) for run in finished]


def load_datasets(variants: list[Variant], workdir_version: int) -> list[WindowDataset]:
    """The dataset of each variant. Variants with the same data and windows share one."""
    datasets: dict[str, WindowDataset] = {}
    keys = []
    for variant in variants:
        data = get_data_settings(variant.values)
        keys.append(json.dumps(data | dict.fromkeys(("features", "intervals")), sort_keys=True))
        if keys[-1] not in datasets:
            datasets[keys[-1]] = WindowDataset.from_config(data, workdir_version)
    return [datasets[key] for key in keys]


def train_variants(
    variants: list[Variant], datasets: list[WindowDataset], workdir: Path
) -> list[ModelRuns]:
    """Trains the runs that `workdir` lacks, and returns each variant's selected sweep point."""
    tuning_sweeps = list(map(_plan_tuning_sweep, variants, datasets))
    _train_sweeps(tuning_sweeps, workdir / "tuning", workdir / "tensorboard" / "tuning")
    sweeps = list(map(_plan_sweep, variants, datasets, tuning_sweeps))
    _train_sweeps(sweeps, workdir / "models", workdir / "tensorboard")
    models = [_select_best_model(sweep) for sweep in sweeps]
    for model, sweep, tuning_sweep in zip(models, sweeps, tuning_sweeps, strict=True):
        if model.point:
            model.sweep = tuning_sweep or sweep
    return models


def _plan_tuning_sweep(variant: Variant, dataset: WindowDataset) -> list[ModelRuns]:
    """Returns a short run of seed 1 for each sweep point, if `train.tune_on_first_seed` is set."""
    values, points = variant.values, variant.list_sweep_points()
    if not values["train.tune_on_first_seed"] or len(points) == 1:
        return []
    limit = {"train.max_epochs": min(values["train.max_epochs"], values["train.tuning_epochs"])}
    models = []
    for point in points:
        record = create_record(variant.resolve_point(point | limit, dataset.coords), dataset)
        models.append(ModelRuns(variant, point, dataset, record, seed_count=1))
    return models


def _plan_sweep(
    variant: Variant, dataset: WindowDataset, tuning_sweep: list[ModelRuns]
) -> list[ModelRuns]:
    """Returns every sweep point, or only the best of a trained `tuning_sweep`."""
    points = variant.list_sweep_points()
    if tuning_sweep:
        points = [_select_best_model(tuning_sweep).point]
    models = []
    for point in points:
        record = create_record(variant.resolve_point(point, dataset.coords), dataset)
        models.append(ModelRuns(variant, point, dataset, record, variant.seed_count))
    return models


def _select_best_model(sweep: list[ModelRuns]) -> ModelRuns:
    """Selects the lowest mean validation ADE, among the points with the fewest failed runs."""

    def compute_rank(model: ModelRuns) -> tuple[int, float]:
        errors = [run.best_error for run in model.runs if run.status == "done"]
        return len(model.runs) - len(errors), float(np.mean(errors)) if errors else math.inf

    return min(sweep, key=compute_rank)


def _train_sweeps(sweeps: list[list[ModelRuns]], parent: Path, tensorboard_parent: Path) -> None:
    """Trains one group for the runs of all models that differ only in traced values."""
    models = list(itertools.chain.from_iterable(sweeps))
    models_by_program = collections.defaultdict(list)
    for model in models:
        program = model.record.build_task(), model.dataset, _create_train_settings(model.record)
        models_by_program[program].append(model)
    # The groups are created lazily, so that one compiles while the next one's checksum is computed.
    create_group = functools.partial(_create_group, parent, tensorboard_parent)
    train_groups(map(create_group, models_by_program.values()))
    for model in models:
        for run in model.runs:
            if run.best_error > model.dataset.divergence_threshold:
                run.status = "failed"


def _create_group(parent: Path, tensorboard_parent: Path, models: list[ModelRuns]) -> RunGroup:
    """Sets the `directory` and the `runs` of `models`. Models with equal settings share both."""
    records, dataset = [model.record for model in models], models[0].dataset
    names = run_on_first_host(lambda: assign_directories(parent, records, dataset))
    runs_by_name: dict[str, list[Run]] = collections.defaultdict(list)
    for model, name in zip(models, names, strict=True):
        runs = runs_by_name[name]
        runs += [
            Run(
                seed=seed,
                learning_rate=model.record.settings.train["learning_rate"],
                hyperparams=model.record.settings.get_hyperparams(),
                directory=parent / name / f"seed{seed}",
                tensorboard_directory=tensorboard_parent / name / f"seed{seed}",
            )
            for seed in range(len(runs) + 1, model.seed_count + 1)
        ]
        model.directory, model.runs = parent / name, runs[: model.seed_count]
    return RunGroup(
        task=records[0].build_task(),
        runs=list(itertools.chain.from_iterable(runs_by_name.values())),
        training=dataset.get_examples("train"),
        validation=dataset.get_examples("val"),
        settings=_create_train_settings(records[0]),
        label=", ".join(dict.fromkeys(model.variant.name for model in models)),
    )


def _create_train_settings(record: ModelRecord) -> TrainSettings:
    train = record.settings.train
    return TrainSettings(
        batch_size=train["batch_size"],
        max_epochs=train["max_epochs"],
        early_stopping_patience=train["patience"],
        optimizer=Optimizer(weight_decay=train["weight_decay"], clip_norm=train["clip_norm"]),
        error_name="val_ade",
    )
