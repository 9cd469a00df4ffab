"""Backtests of series, and their errors beside those of the last value."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from wfb_jax.errors import WfbError
from wfb_jax.forecast.arguments import TIME_TOLERANCE_FACTOR, describe_duration
from wfb_jax.series.column_model import ColumnModel, forecast_intervals
from wfb_jax.series.table import Origins, SeriesTable

MAX_ORIGINS = 2**13  # by default, of each column; a longer one is sampled evenly
TARGET_COUNT = 12  # for each origin, spread evenly over the rows within the horizon


def backtest_columns(
    models: Mapping[str, ColumnModel],
    table: SeriesTable,
    origins: Origins | None,
    start_time: float,
    horizon: float,
    levels: Sequence[float],
) -> pd.DataFrame:
    """Forecasts later rows from the `origins` from `start_time` on; by default, from the rows."""
    parts = []
    for name, model in models.items():
        column = table.columns[name]
        sample = np.flatnonzero(column.times >= start_time)
        sample = sample[:: len(sample) // MAX_ORIGINS + 1]
        series, times = origins or (column.series[sample], column.times[sample])
        rows = table.find_latest_rows(name, series, times)
        ends = table.find_latest_rows(name, series, times + horizon * TIME_TOLERANCE_FACTOR)
        counts = np.where((rows >= 0) & (times >= start_time), ends - rows, 0)
        steps = np.linspace(np.minimum(counts, 1), counts, TARGET_COUNT, axis=1).round().astype(int)
        origin_indices, step_indices = np.nonzero(np.diff(steps, prepend=0))
        rows, times = rows[origin_indices], times[origin_indices]
        targets = column.select_rows(rows + steps[origin_indices, step_indices])
        forecasts = forecast_intervals(model, column, rows, targets.times, levels)
        cells = {
            "column": name,
            "agent_id": table.ids[targets.series],
            "origin": table.time_format.from_seconds(times),
            "t": table.time_format.from_seconds(targets.times),
            "horizon": targets.times - times,
            "true_value": targets.values,
            "last_value": column.values[rows],
        }
        parts.append(pd.concat([pd.DataFrame(cells), forecasts], axis=1))
    if not sum(map(len, parts)):
        raise WfbError(
            "Nothing to evaluate: no origin has a later value within "
            f"{describe_duration(horizon, table.time_format)}. Use a longer horizon."
        )
    return pd.concat(parts, ignore_index=True)


def summarize_backtest(backtest: pd.DataFrame) -> pd.DataFrame:
    """Returns each column's mean absolute errors, their ratio, and the intervals' coverage."""
    true_values = backtest["true_value"]
    scores = {
        "forecaster": (backtest["forecast"] - true_values).abs(),
        "last_value": (backtest["last_value"] - true_values).abs(),
    }
    for level in (name.removeprefix("lo_") for name in backtest if name.startswith("lo_")):
        bounds = backtest[f"lo_{level}"], backtest[f"hi_{level}"]
        scores[f"coverage_{level}"] = true_values.between(*bounds)
    groups = pd.DataFrame(scores).groupby(backtest["column"], sort=False)
    summary = groups.mean().assign(forecasts=groups.size())
    ratios = summary["forecaster"] / summary["last_value"]  # NaN if both are exact
    summary.insert(2, "error_ratio", ratios.fillna(1.0))
    return summary
