"""The pretrained Forecaster on real tracks: its error, and its coverage with and without stress."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from ml_collections import ConfigDict

from data_prep.datasets import DATASETS, load_dataset
from experiments.benchmarks.scoring import LEVEL, MIN_ROWS, Metrics, ScoredWindows
from experiments.flags import select_variants
from experiments.reporting.benchmark_report import write_benchmark_report
from experiments.workdir import lock_workdir
from wfb_jax.forecast.models.interface import ForecastQuery, Model
from wfb_jax.forecast.models.pretrained import load_pretrained_model
from wfb_jax.forecast.prediction import compute_forecasts
from wfb_jax.forecast.windows.offsets import apply_offsets, compute_offsets
from wfb_jax.forecast.windows.origins import Origins, get_first_rows
from wfb_jax.io.options import ReadOptions
from wfb_jax.metrics import compute_distance, compute_norms
from wfb_jax.tracks.table import Tracks

STRESS_ORIGINS = 600  # about so many for each stress
PAUSE_ROWS, THINNING_FACTOR, BURST_ROWS, BURST_PERIOD = 60, 10, 5, 50
BAD_FIX_STEPS = 30.0  # the error of a bad fix, in mean steps


class Case(NamedTuple):
    """A named dataset, or a file below `WFB_DATA_DIR`, and a horizon in seconds."""

    data: str
    horizon: float
    options: ReadOptions | None = None


_DRONE_FILE = "samples/sdd/quad/video3/annotations.txt"
CASES = {
    "eth_ucy": Case("eth_ucy", 4.8),
    "jaad": Case("jaad", 1.2),
    "dancetrack_short": Case("dancetrack", 0.5),
    "dancetrack_long": Case("dancetrack", 5.0),
    "harbour_short": Case("harbour", 900.0),
    "harbour_long": Case("harbour", 3 * 3600.0),
    "vehicles": Case("vehicles", 300.0),
    "storms": Case("storms", 48 * 3600.0),
    "aircraft": Case("aircraft", 120.0),
    "animals": Case("animals", 24 * 3600.0),
    "buses": Case("samples/gps/liverpool_bus.csv", 240.0),
    "stadtmitte": Case("samples/mot/TUD-Stadtmitte/gt/gt.txt", 1.44, ReadOptions(fps=25)),
    "drone_short": Case(_DRONE_FILE, 1.2),
    "drone_long": Case(_DRONE_FILE, 10.0),
}

Rows = Int[np.ndarray, " rows"]
# Each stress says which rows up to an origin remain, from each row's lag before the origin and its
# index in the track. The bad fix is then added to the origin's own row.
STRESSES: dict[str, Callable[[Rows, Rows], Bool[np.ndarray, " rows"]]] = {
    "pause": lambda lags, indices: (lags == 0) | (lags > PAUSE_ROWS) | (indices < MIN_ROWS - 1),
    "tenth_rate": lambda lags, indices: lags % THINNING_FACTOR == 0,
    "bursts": lambda lags, indices: (
        (lags + (lags + indices) % BURST_ROWS) % BURST_PERIOD < BURST_ROWS
    ),
    "1_row": lambda lags, indices: lags < 1,
    "2_rows": lambda lags, indices: lags < 2,
    "3_rows": lambda lags, indices: lags < 3,
    "bad_fix": lambda lags, indices: lags >= 0,
}


def score_case(model: Model, windows: ScoredWindows) -> Metrics:
    """`ratio` is the model's error over that of the better of Kalman and standing still.

    `radius` is the mean of the finite radii. An infinite radius counts as covering.
    """
    errors, radii = _compute_errors(model, windows, windows.tracks, windows.origins.rows)
    baselines = windows.baselines
    return {
        "ratio": errors.mean() / min(baselines["kalman"], baselines["standing_still"]),
        **baselines,
        "pretrained": errors.mean(),
        "coverage": np.mean(errors <= radii),
        "radius": radii[np.isfinite(radii)].mean(),
        "infinite_radii": np.isinf(radii).mean(),
        **score_stresses(model, windows),
    }


def score_stresses(model: Model, windows: ScoredWindows) -> Metrics:
    """A stress changes the past of a whole track, so each round takes one origin per track."""
    tracks, origins = windows.tracks, windows.origins
    track_indices = pd.Series(tracks.track[origins.rows])
    rounds = track_indices.groupby(track_indices).cumcount().to_numpy()
    subsets = [
        ScoredWindows(tracks, origins.select(mask), windows.target_rows[mask], windows.horizon)
        for mask in (rounds == index for index in np.unique(np.sort(rounds)[:STRESS_ORIGINS]))
    ]
    steps = compute_offsets(tracks, origins.rows, origins.rows[:, None] - 1)
    bad_fix_distance = BAD_FIX_STEPS * float(compute_norms(steps[..., :2]).mean())
    scores = {}
    for name in STRESSES:
        parts = [
            _compute_errors(model, subset, *_apply_stress(name, subset, bad_fix_distance))
            for subset in subsets
        ]
        errors, radii = np.concatenate(parts, axis=1)
        scores[f"coverage_{name}"] = np.mean(errors <= radii)
        scores[f"infinite_radii_{name}"] = np.isinf(radii).mean()
    return scores


def _apply_stress(
    name: str, windows: ScoredWindows, bad_fix_distance: float
) -> tuple[Tracks, Rows]:
    """Returns the changed tracks, and the origins' rows in them."""
    tracks, origin_rows = windows.tracks, windows.origins.rows
    all_rows = np.arange(len(tracks.t))
    origin_of_track = np.full(len(tracks.agent_id), -1)
    origin_of_track[tracks.track[origin_rows]] = origin_rows
    lags = origin_of_track[tracks.track] - all_rows
    is_kept = (lags < 0) | STRESSES[name](lags, all_rows - get_first_rows(tracks, all_rows))
    stressed, rows = tracks.select(is_kept), np.cumsum(is_kept)[origin_rows] - 1
    if name == "bad_fix":
        angles = np.random.default_rng(origin_rows).uniform(0, 2 * np.pi, len(rows))
        offsets = np.zeros((len(rows), tracks.pos.shape[1]))
        offsets[:, :2] = bad_fix_distance * np.c_[np.cos(angles), np.sin(angles)]
        stressed.pos[rows] = apply_offsets(tracks, origin_rows, offsets)
    return stressed, rows


def _compute_errors(
    model: Model, windows: ScoredWindows, tracks: Tracks, rows: Rows
) -> Float[np.ndarray, "2 origins targets"]:
    """Returns the errors and radii of forecasts from `rows` of `tracks`, which may be stressed."""
    origins, target_rows = windows.origins, windows.target_rows
    query = ForecastQuery(tracks, Origins(rows, origins.times))
    forecasts = compute_forecasts(model, query, windows.horizons, levels=[LEVEL])
    # From the origin's row as the model saw it, which may be a bad fix.
    pairs = windows.tracks.select(np.concatenate([origins.rows, target_rows.ravel()]))
    pairs.pos[: len(rows)] = tracks.pos[rows]
    pair_rows = len(rows) + np.arange(target_rows.size).reshape(target_rows.shape)
    truth = compute_offsets(pairs, np.arange(len(rows)), pair_rows)
    errors = compute_distance(forecasts.offsets[..., :2], truth[..., :2])
    return np.stack([errors, forecasts.radii[..., 0]])


def load_case_tracks(case: Case) -> Tracks | None:
    """Returns None for a sample file that is absent: these cannot be downloaded."""
    if case.data in DATASETS:
        return load_dataset(case.data).tracks
    path = Path(os.environ.get("WFB_DATA_DIR", "."), case.data)
    return load_dataset(str(path), case.options).tracks if path.exists() else None


def run_benchmark(config: ConfigDict, workdir: Path) -> None:
    tracks = {name: load_case_tracks(CASES[name]) for name in select_variants(config.only, CASES)}
    available = {name: values for name, values in tracks.items() if values is not None}
    description = "Real tracks, no fit. Errors are over the better of Kalman and standing still."
    if absent := [name for name in tracks if name not in available]:
        description += f" Left out, since WFB_DATA_DIR lacks their files: {', '.join(absent)}."
    model = load_pretrained_model(Path(config.weights) if config.weights else None)
    checksums = {name: values.compute_checksum()[:16] for name, values in available.items()}
    with lock_workdir(workdir, config, {"name": "real tracks"}):
        results = pd.DataFrame(
            {"case": name, "horizon": CASES[name].horizon, "checksum": checksums[name]}
            | score_case(model, ScoredWindows.from_tracks(values, CASES[name].horizon))
            for name, values in available.items()
        )
        write_benchmark_report(
            workdir,
            title=config.study,
            description=description,
            results=results,
            table=_format_results(results.set_index("case")),
        )


def _format_results(results: pd.DataFrame) -> pd.DataFrame:
    reference = results[["kalman", "standing_still"]].min(axis=1)
    ratios = results[["standing_still", "constant_velocity", "kalman", "pretrained"]]
    ratios = ratios.div(reference, axis=0)
    ratios["radius over Kalman's"] = results["radius"] / results["kalman_radius"]
    ratios.loc["geometric mean"] = np.exp(np.log(ratios).mean())
    percentages = results.filter(regex="^coverage|^infinite_radii_1_row")
    table = ratios.map("{:.3f}".format).join(percentages.map("{:.1%}".format))
    return table.fillna("").reset_index()
