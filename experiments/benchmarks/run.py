"""Runs a suite of `suites.SUITES`, one fit at a time, and writes its table."""

import json
import re
from pathlib import Path

import pandas as pd
from ml_collections import ConfigDict
from tqdm.auto import tqdm

from experiments.benchmarks.suites import SUITES, Trial
from experiments.flags import select_variants
from experiments.reporting import tables
from experiments.reporting.benchmark_report import write_benchmark_report
from experiments.workdir import lock_workdir, read_json
from wfb_jax.files import write_text
from wfb_jax.storage import VERSION


def run_benchmark(config: ConfigDict, workdir: Path) -> None:
    """Measures the variants in `config.only`, and the baselines."""
    trials = list(SUITES[config.study]())
    variants = select_variants(config.only, [trial.variant for trial in trials])
    checksums = {
        trial.data: " ".join(tracks.compute_checksum()[:16] for tracks in trial.tracks)
        for trial in {trial.data: trial for trial in trials}.values()
    }
    jobs = [
        (trial, seed)
        for trial in trials
        if not trial.is_seeded or trial.variant in variants
        for seed in (range(1, config.num_seeds + 1) if trial.is_seeded else [0])
    ]
    with lock_workdir(workdir, config, checksums):
        progress = tqdm(jobs, desc=config.study, unit="fit", leave=False, disable=None)
        results = pd.DataFrame([measure_trial(trial, seed, workdir) for trial, seed in progress])
        write_benchmark_report(
            workdir,
            title=config.study,
            description=f"{SUITES[config.study].__doc__} Test data; mean ± sd over "
            f"{config.num_seeds} seeds.",
            results=results,
            table=_summarize_results(results, has_average=config.study == "forecast_eth_ucy"),
        )


def measure_trial(trial: Trial, seed: int, workdir: Path) -> dict[str, object]:
    """Returns a row of results.csv. A result is reused only for the same format of Forecaster."""
    name = re.sub(r"[ /,]+", "_", f"{trial.data}-{trial.variant}-{seed}.json")
    path = workdir / f"fits_v{VERSION}" / name
    if not path.exists():
        write_text(path, json.dumps({key: float(x) for key, x in trial.measure(seed).items()}))
    return {"data": trial.data, "variant": trial.variant, "seed": seed, **read_json(path)}


def _summarize_results(results: pd.DataFrame, *, has_average: bool) -> pd.DataFrame:
    if has_average:
        average = results.groupby(["variant", "seed"], sort=False).mean(numeric_only=True)
        results = pd.concat([results, average.reset_index().assign(data="average")])
    cost_formats = {
        "params": tables.format_count,
        "fit_seconds": lambda seconds: tables.format_count(seconds.nlargest(1)),
    }
    formats = {name: cost_formats.get(name, tables.format_mean_sd) for name in results.columns[3:]}
    table = results.groupby(["data", "variant"], sort=False).agg(formats)
    return table.rename(columns={"fit_seconds": "slowest fit (s)"}).reset_index()
