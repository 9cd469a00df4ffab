"""Speed of `SeriesForecaster` on simulated tide gauges, or on the real one that --data names."""

import functools
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd

import wfb_jax as wfb
from data_prep.series import load_series
from experiments.benchmarks.series import baselines
from experiments.speed import timing
from wfb_jax.series.simulation import KEPT_FRACTION, simulate_tide

HORIZON_COUNT = 48


def benchmark_scaling(args: Namespace) -> Iterator[dict[str, Any]]:
    """A fit, and a forecast from every id's last row. The first fit includes compiling."""
    for row_count, id_count in [(10**4, 1), (10**5, 1), (10**6, 1), (10**6, 1000)]:
        row_count = timing.scale_size(row_count, args, minimum=20 * id_count)
        yield _measure_size(row_count, id_count)


def benchmark_forecasts(args: Namespace) -> Iterator[dict[str, Any]]:
    """48 hourly forecasts with intervals. Chronos-Bolt small reads only the last 2,048 hours."""
    jax.config.update("jax_enable_compilation_cache", False)
    if args.data in ("canadian_tide", "honolulu_tide"):
        tables = [load_series(args.data).assign(agent_id=0)]
    else:
        tables = [_simulate_gauges(*size) for size in [(1000, 1), (10_000, 1), (16_000, 16)]]
    horizons, model = 3600.0 * np.arange(1, HORIZON_COUNT + 1), wfb.SeriesForecaster()
    print(f"Fit: {timing.time_call(lambda: model.fit(tables[0], 'height')):.1f} s with compiling")
    for table in tables:
        calls = {"wave_kalman": functools.partial(model.predict, table, horizons)}
        if baselines.is_installed("chronos"):
            import torch

            grids = (x.set_index("t")["height"].asfreq("h") for _, x in table.groupby("agent_id"))
            contexts = [
                torch.tensor(x.to_numpy(np.float32)[-baselines.CHRONOS_CONTEXT :]) for x in grids
            ]
            pipeline = baselines.load_chronos(baselines.CHRONOS_MODELS["chronos_bolt_small"])
            calls["chronos_bolt_small"] = functools.partial(
                pipeline.predict, contexts, HORIZON_COUNT
            )
        timers = {name: functools.partial(timing.time_call, call) for name, call in calls.items()}
        seconds = timing.time_interleaved(timers, args.rounds).median()
        yield {
            "rows": len(table),
            "ids": table["agent_id"].nunique(),
            **seconds.map(timing.format_seconds),
        }


def _simulate_gauges(row_count: int, id_count: int) -> pd.DataFrame:
    hour_count = round(row_count / id_count / KEPT_FRACTION)
    return pd.concat(
        simulate_tide(hour_count, seed).assign(agent_id=seed) for seed in range(id_count)
    )


def _measure_size(row_count: int, id_count: int) -> dict[str, Any]:
    jax.config.update("jax_enable_compilation_cache", False)
    table, model = _simulate_gauges(row_count, id_count), wfb.SeriesForecaster()
    return {
        "rows": len(table),
        "ids": id_count,
        "fit": timing.format_seconds(timing.time_call(lambda: model.fit(table, "height"))),
        "predict": timing.format_seconds(timing.time_call(lambda: model.predict(table))),
        "peak memory": timing.format_memory(timing.get_peak_memory()),
    }
