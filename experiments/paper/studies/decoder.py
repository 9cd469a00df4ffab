"""The linear head against the MLP head: error, size and latency."""

import timeit
from collections.abc import Callable

import jax
import numpy as np
import pandas as pd

from experiments.paper.evaluation import Outcome
from experiments.paper.experiment import ModelRuns
from experiments.paper.models.sizes import count_macs, count_parameters
from experiments.reporting import tables
from experiments.reporting.figures import Findings, plot_errors
from experiments.trained_model import predict_batch

BATCH_SIZES = {"µs, 1 window": 1, "µs, 512 windows": 512}
ROUND_COUNT = 20
CALLS_PER_ROUND = 9  # their median excludes the first call, which runs with cold caches


def measure_microseconds(calls: dict[str, Callable[[], object]]) -> pd.DataFrame:
    """One row per round. The calls are interleaved, so a change in load affects all alike."""

    def measure_median(call: Callable[[], object]) -> float:
        return 1e6 * float(np.median(timeit.repeat(call, number=1, repeat=CALLS_PER_ROUND)))

    return pd.DataFrame(
        {name: measure_median(call) for name, call in calls.items()} for _ in range(ROUND_COUNT)
    )


def create_forecast_call(model: ModelRuns, batch_size: int) -> Callable[[], object]:
    """One compiled forecast, features included. Its time does not depend on the seed."""
    record, windows = model.record, model.dataset.get_windows("test", "real")
    batch = jax.tree.map(lambda rows: rows.take(range(batch_size), axis=0, mode="wrap"), windows)
    params, task = model.runs[0].best_params, record.build_task()
    inputs = jax.device_put((params, record.get_traced_hyperparams(), record.statistics, batch))
    return lambda: predict_batch(task, *inputs).block_until_ready()


def tabulate_costs(outcome: Outcome) -> pd.DataFrame:
    rows = {}
    for name, model in outcome.models.items():
        settings, coords = model.record.settings, model.dataset.coords
        predictor, input_shape = settings.build_predictor(coords), settings.get_input_shape(coords)
        rows[name] = {
            "Variant": name,
            "Parameters": f"{count_parameters(predictor, *input_shape):,}",
            "MACs": f"{count_macs(predictor, *input_shape):,}",
        }
    for column, batch_size in BATCH_SIZES.items():
        calls = {name: create_forecast_call(m, batch_size) for name, m in outcome.models.items()}
        for name, microseconds in measure_microseconds(calls).items():
            rows[name][column] = tables.format_mean_sd(microseconds)
    return pd.DataFrame(rows.values())


def analyze_outcome(outcome: Outcome) -> Findings:
    figure = plot_errors(outcome, "Figure 7. The decoder, on motion features")
    device = jax.devices()[0].device_kind
    caption = f"Size, and latency on {device} as mean ± sd over {ROUND_COUNT} interleaved rounds."
    costs = caption, tabulate_costs(outcome)
    return Findings(figures={"figure7_decoder": figure}, tables={"decoder_costs": costs})
