"""Scores trained variants on the test windows, and tabulates the results."""

import concurrent.futures
import dataclasses
from typing import Any

import jax
import pandas as pd

from experiments.paper.dataset import WindowDataset
from experiments.paper.experiment import ModelRuns
from experiments.trained_model import write_reference_forecasts
from wfb_jax import metrics

RESULT_COLUMNS = (
    *("variant", "seed", "params", "ade", "fde", "mse", "rmse"),
    *("best_epoch", "train_seconds", "epochs", "val_ade", "status", "model"),
)
_BASELINE_VALUES = {"seed": 0, "params": 0, "best_epoch": 0, "train_seconds": 0.0, "epochs": 0}

Rows = list[dict[str, Any]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Outcome:
    """The trained and tested variants of one study.

    Attributes:
      name: `config.study`.
      models: by variant name.
      results: one row for each baseline, and for each variant and seed.
      sweep_results: one row for each sweep point and seed; empty without a sweep.
    """

    name: str
    models: dict[str, ModelRuns]
    results: pd.DataFrame
    sweep_results: pd.DataFrame

    @property
    def dataset(self) -> WindowDataset:
        """The first variant's dataset, which the plain baseline rows refer to."""
        return next(iter(self.models.values())).dataset

    def get_errors_by_seed(self, metric: str) -> pd.DataFrame:
        return self.results.pivot(index="seed", columns="variant", values=metric)


def evaluate_variants(models: list[ModelRuns]) -> list[Outcome]:
    """Returns one outcome for each study, in the order of `models`."""
    # A shared directory is scored once, for the model that has the most seeds.
    scored = {model.directory: model for model in sorted(models, key=lambda m: m.seed_count)}
    # Each architecture compiles its forecast, and compilations overlap in threads.
    with concurrent.futures.ThreadPoolExecutor() as pool:
        rows = dict(zip(scored, pool.map(_score_runs, scored.values()), strict=True))

    outcomes = []
    for study in dict.fromkeys(model.variant.study for model in models):
        members = {model.variant.name: model for model in models if model.variant.study == study}
        results = _create_baseline_rows(members) + [
            {"variant": name, **row}
            for name, model in members.items()
            for row in rows[model.directory][: model.seed_count]
        ]
        outcomes.append(
            Outcome(
                name=study,
                models=members,
                results=pd.DataFrame(results, columns=RESULT_COLUMNS),
                sweep_results=pd.DataFrame(_create_sweep_rows(members)),
            )
        )
    return outcomes


def _score_runs(model: ModelRuns) -> Rows:
    """One row for each run. A failed run has no errors."""
    windows = model.dataset.get_windows("test", model.record.settings.data["intervals"])
    targets = model.dataset.get_targets("test")
    trained_models = model.get_trained_models()
    errors = {
        trained.seed: metrics.compute_errors(trained.predict_windows(windows), targets)
        for trained in trained_models
    }
    write_reference_forecasts(model.directory, trained_models)
    return [
        {
            "seed": run.seed,
            "params": sum(leaf.size for leaf in jax.tree.leaves(run.best_params)),
            "best_epoch": run.best_epoch,
            "train_seconds": round(run.seconds, 2),
            "epochs": len(run.log),
            "status": run.status,
            "model": model.directory.name,
            **({"val_ade": run.best_error, **errors[run.seed]} if run.seed in errors else {}),
        }
        for run in model.runs
    ]


def _create_baseline_rows(members: dict[str, ModelRuns]) -> Rows:
    """The baselines on each dataset. After the first, their names include the variant's."""
    suffixes: dict[WindowDataset, str] = {}
    for name, model in members.items():
        suffixes.setdefault(model.dataset, f" ({name})" if suffixes else "")
    return [
        {"variant": baseline + suffix, "status": "done", **_BASELINE_VALUES, **errors}
        for dataset, suffix in suffixes.items()
        for baseline, errors in dataset.baselines.items()
    ]


def _create_sweep_rows(members: dict[str, ModelRuns]) -> Rows:
    """The validation error of each run of each sweep point. Only selected points are tested."""
    return [
        {
            "variant": name,
            "point": ", ".join(f"{key}={value}" for key, value in model.point.items()),
            "seed": run.seed,
            "val_ade": run.best_error if run.status == "done" else None,
            "status": run.status,
            "selected": model.point == selected.point,
            "directory": f"{model.directory.parent.name}/{model.directory.name}",
        }
        for name, selected in members.items()
        for model in selected.sweep
        for run in model.runs
    ]
