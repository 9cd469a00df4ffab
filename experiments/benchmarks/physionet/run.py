"""The PhysioNet benchmark: tune every variant on validation stays, then test it in each fold."""

import hashlib
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.stats
from ml_collections import ConfigDict
from scipy.special import expit
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

from data_prep.physionet import load_physionet
from experiments.benchmarks.physionet import data, fitting
from experiments.benchmarks.physionet.data import Fold, Readings
from experiments.benchmarks.physionet.models import NETWORK_VARIANTS
from experiments.flags import select_variants
from experiments.reporting import tables
from experiments.reporting.benchmark_report import write_benchmark_report
from experiments.workdir import lock_workdir, read_json, write_json
from wfb_jax.errors import WfbError

VARIANTS = (*NETWORK_VARIANTS, "trees")
METRICS = {"auroc": roc_auc_score, "auprc": average_precision_score}


def run_benchmark(config: ConfigDict, workdir: Path) -> None:
    """Folds with a stored result in `workdir` are not fitted again."""
    variants = select_variants(config.only, list(VARIANTS))
    if config.fold_count < 3:
        raise WfbError(f"--config.fold_count must be at least 3, got {config.fold_count}.")
    records = load_physionet()
    readings, labels = data.index_readings(records), records.labels.to_numpy(np.float32)
    checksum = hashlib.sha256(b"".join(x.tobytes() for x in (*readings, labels))).hexdigest()
    with lock_workdir(workdir, config, {"name": "physionet", "checksum": checksum[:16]}):
        print(f"Workdir: {workdir}", flush=True)
        rates = dict.fromkeys(NETWORK_VARIANTS, config.learning_rates)
        rates["trees"], rows = config.tree_learning_rates, []
        for index, fold in enumerate(data.split_folds(labels, config.fold_count)):
            normalized = data.normalize_values(readings, fold.training)
            for variant in variants:
                directory = workdir / "models" / variant / f"fold{index}"
                path = directory / f"result-{config.num_seeds}-seeds.json"
                if not path.exists():
                    result = _evaluate_fold(
                        config, variant, rates[variant], normalized, labels, fold, directory
                    )
                    write_json(path, result)
                rows.append({"variant": variant, "fold": index, **read_json(path)})
                rates[variant] = (rows[-1]["learning_rate"],)  # only the first fold tunes it
                print(f"Fold {index}, {variant}: {rows[-1]['seconds']:.0f} s", flush=True)
        _write_report(pd.DataFrame(rows), workdir)


def _evaluate_fold(
    config: ConfigDict,
    variant: str,
    rates: Sequence[float],
    readings: Readings,
    labels: np.ndarray,
    fold: Fold,
    directory: Path,
) -> dict[str, Any]:
    """Selects the learning rate with the lowest validation log loss, and scores it."""
    start_time = time.monotonic()
    if variant == "trees":
        logits, parameter_count = fitting.fit_trees(config, rates, readings, labels, fold)
    else:
        logits, parameter_count = fitting.fit_network(
            config, variant, rates, readings, labels, fold, directory
        )
    validation_labels, split = labels[fold.validation], len(fold.validation)
    rate = min(logits, key=lambda rate: log_loss(validation_labels, expit(logits[rate][:split])))
    result = {"learning_rate": rate, "params": parameter_count}
    for name, compute_metric in METRICS.items():
        result[name] = 100 * compute_metric(labels[fold.test], logits[rate][split:])
        result[f"val_{name}"] = 100 * compute_metric(validation_labels, logits[rate][:split])
    return result | {"seconds": time.monotonic() - start_time}


def format_paired_interval(differences: pd.Series) -> str:
    """Returns the mean of the folds' `differences`, with its 95% t interval."""
    if not differences.any():
        return tables.MISSING_VALUE
    low, high = scipy.stats.ttest_1samp(differences, 0).confidence_interval()
    return f"{differences.mean():+.1f} ({low:+.1f} to {high:+.1f})"


def _write_report(results: pd.DataFrame, workdir: Path) -> None:
    groups = results.groupby("variant", sort=False)
    table = pd.DataFrame({"parameters": groups["params"].agg(tables.format_count)})
    for name in METRICS:
        scores = results.pivot(index="fold", columns="variant", values=name)
        table[name.upper()] = scores.agg(lambda x: f"{x.mean():.1f} ± {x.std():.1f}")
        if "memory" in scores:
            differences = scores.rsub(scores["memory"], axis=0)
            table[f"memory's lead in {name.upper()}"] = differences.agg(format_paired_interval)
    table["seconds per fold"] = groups["seconds"].agg(tables.format_count)
    description = (
        f"Mortality in PhysioNet 2012, in percent: mean ± sd over {results['fold'].nunique()} "
        "stratified folds. A lead is paired by fold, with its 95% interval."
    )
    write_benchmark_report(
        workdir,
        title="physionet",
        description=description,
        results=results,
        table=table.reset_index(),
    )
