"""The benchmark `series`: mean absolute errors over that of the last value, and coverage."""

import hashlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from ml_collections import ConfigDict

import wfb_jax as wfb
from data_prep.series import load_series
from experiments.benchmarks.series import baselines
from experiments.flags import select_variants
from experiments.reporting.benchmark_report import write_benchmark_report
from experiments.workdir import lock_workdir
from wfb_jax.errors import WfbError

TRAINING_FRACTION = 0.7
SIMULATED_ROWS = 5000
OUR_VARIANT = "wave_kalman"
_KEYS = ["data", "column", "sampling"]


class Dataset(NamedTuple):
    step: str  # of the grid, as a pandas frequency
    horizon: str
    season: int  # in steps; for tides, about one lunar day
    latitude: float | None = None
    has_peers: bool = True


DATASETS = {
    "canadian_tide": Dataset("h", "48h", 25, latitude=45.0),  # the file states no latitude
    "honolulu_tide": Dataset("h", "48h", 25, latitude=21.3),
    "co2": Dataset("7D", "364D", 52),
    "el_nino": Dataset("MS", "366D", 12),
    "beijing": Dataset("h", "24h", 24, has_peers=False),
    "simulated": Dataset("h", "24h", 24, has_peers=False),
}


def run_benchmark(config: ConfigDict, workdir: Path) -> None:
    variants = select_variants(config.only, [OUR_VARIANT, *baselines.PEERS])
    peers = [name for name in variants if name != OUR_VARIANT and baselines.is_installed(name)]
    if absent := [name for name in variants if name not in (OUR_VARIANT, *peers)]:
        print(f"Skipping {', '.join(absent)}: they need the extra `peers`.")
    tables = {}
    for name in select_variants(config.datasets, DATASETS):
        try:
            tables[name] = load_table(name)
        except ModuleNotFoundError as error:
            print(f"Skipping {name}: it needs {error.name}, from the extra `benchmarks`.")
    if not tables:
        raise WfbError("No data set is available. Install the extra `benchmarks`.")
    checksums = {x: hashlib.sha256(y.to_csv().encode()).hexdigest() for x, y in tables.items()}
    trials = [*(("thinned", seed) for seed in range(1, config.num_seeds + 1)), ("whole", 1)]
    with lock_workdir(workdir, config, checksums):
        rows = []
        for (sampling, seed), (name, table) in itertools.product(trials, tables.items()):
            is_kept = np.random.default_rng(seed).random(len(table)) < config.kept_fraction
            kept = table[is_kept | (sampling == "whole")]
            trial_peers = peers if seed == 1 and DATASETS[name].has_peers else []
            for column in kept.columns.drop("t"):
                keys = {"data": name, "sampling": sampling, "seed": seed, "column": column}
                scores = score_column(config, DATASETS[name], kept[["t", column]], trial_peers)
                rows += [keys | row for row in scores]
        results = pd.DataFrame(rows)
        description = (
            "Mean absolute error over that of the last value, on the last 30% of the rows; thinned "
            f"series are means over {config.num_seeds} draws. Each peer has its best input, on "
            f"{config.peer_origin_count} origins of the first draw; in brackets is wave_kalman's "
            "error over the peer's on those origins. The data set `simulated` is simulated."
        )
        table = summarize_results(results)
        write_benchmark_report(
            workdir, title="series", description=description, results=results, table=table
        )


def load_table(name: str) -> pd.DataFrame:
    if name == "simulated":
        noise = np.random.default_rng(0).normal(size=(2, SIMULATED_ROWS))
        times = pd.date_range("2024-01-01", periods=SIMULATED_ROWS, freq="h")
        return pd.DataFrame({"t": times, "random_walk": noise[0].cumsum(), "white_noise": noise[1]})
    table = load_series(name)
    return table[table["t"].dt.year == 2014] if name == "beijing" else table


def score_column(
    config: ConfigDict, dataset: Dataset, table: pd.DataFrame, peers: list[str]
) -> Iterator[dict[str, Any]]:
    """Yields the scores of each variant on `table`, which has `t` and one value column."""
    rows, column = table.dropna(), table.columns[1]
    training = rows[: int(TRAINING_FRACTION * len(rows))]
    indices = np.linspace(len(training) - 1, len(rows) - 2, config.origin_count).astype(int)
    model = wfb.SeriesForecaster().fit(training, column)
    backtest = model.backtest(rows, dataset.horizon, rows.iloc[np.unique(indices)])
    coverage = backtest["true_value"].between(backtest["lo_90"], backtest["hi_90"]).mean()
    yield _score_forecasts(OUR_VARIANT, backtest, backtest["forecast"]) | {"coverage_90": coverage}

    grid = table.set_index("t")[column].asfreq(dataset.step)
    origins, targets = (grid.index.get_indexer(backtest[name]) for name in ("origin", "t"))
    problem = baselines.GridProblem(grid, dataset.season, dataset.latitude, origins, targets)
    for name, predict in baselines.BASELINES.items():
        yield _score_forecasts(name, backtest, predict(problem))

    distinct = np.unique(origins)
    indices = np.linspace(0, len(distinct) - 1, config.peer_origin_count).astype(int)
    is_scored = np.isin(origins, distinct[indices])
    problem = problem._replace(origins=origins[is_scored], targets=targets[is_scored])
    for name in peers:
        is_redundant = "interpolated" in name and len(rows) > 0.9 * len(grid)
        if not is_redundant and (dataset.latitude or not name.startswith("utide")):
            yield _score_forecasts(name, backtest[is_scored], baselines.PEERS[name](problem))


def summarize_results(results: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for keys, group in results.groupby(_KEYS, sort=False):
        means = group.groupby("variant", sort=False).mean(numeric_only=True)
        row = dict(zip(_KEYS, keys, strict=True))
        row |= {x: f"{means['error_ratio'][x]:.3f}" for x in (OUR_VARIANT, *baselines.BASELINES)}
        row["coverage_90"] = f"{means['coverage_90'][OUR_VARIANT]:.1%}"
        for peer in (*baselines.CHRONOS_MODELS, "utide"):
            if len(inputs := means[means.index.str.startswith(peer)]):
                best = inputs.loc[inputs["mae"].idxmin()]
                row[peer] = f"{best['error_ratio']:.3f} ({best['wave_kalman_ratio']:.2f})"
        rows.append(row)
    return pd.DataFrame(rows).fillna("")


def _score_forecasts(variant: str, backtest: pd.DataFrame, forecasts: Any) -> dict[str, Any]:
    error, last_value_error, our_error = (
        np.abs(np.asarray(values) - backtest["true_value"].to_numpy()).mean()
        for values in (forecasts, backtest["last_value"], backtest["forecast"])
    )
    return {
        "variant": variant,
        "mae": error,
        "error_ratio": error / last_value_error if error else 1.0,
        "wave_kalman_ratio": our_error / error if error else 1.0,
    }
