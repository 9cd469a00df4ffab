"""Summaries of a backtest: mean errors by horizon or by any column, and the most surprising fixes.

A summary is computed in two steps, so that `evaluate` can reduce each chunk of a backtest at once.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from wfb_jax.errors import check_choice
from wfb_jax.forecast.arguments import TIME_TOLERANCE_FACTOR

MAX_BANDS = 8  # each band of horizons ends at half the horizon of the next
MAX_NUMERIC_GROUPS = 20  # a column of numbers or dates with more values is cut at its quantiles
QUANTILE_GROUP_COUNT = 5

_BASELINE_COLUMNS = ("constant_velocity", "kalman", "standing_still")
_MODE_COLUMNS = {"min_ade": "min_ade", "min_fde": "min_fde", "miss_rate": "missed"}


class PartialSummary(NamedTuple):
    """A part of a backtest, reduced to the distinct values of the column to group by."""

    keys: pd.Series  # [keys]
    sums: dict[str, np.ndarray]  # [keys] for each column of the summary, and the origins' count
    key_indices: np.ndarray  # [rows] with `errors`, for the medians
    errors: np.ndarray  # [rows]


def summarize_backtest(backtest: pd.DataFrame, by: str | None = None) -> pd.DataFrame:
    """Returns mean errors and coverage for each band of horizons or value of `by`, and for "all".

    A band is labelled with its upper end. `median` is the median error of the forecaster.
    """
    summary = combine_summaries([reduce_backtest(backtest, by, backtest.attrs["horizon"])], by)
    summary.attrs = backtest.attrs
    return summary


def select_surprising_fixes(backtest: pd.DataFrame, count: int) -> pd.DataFrame:
    """Returns the fixes furthest outside their radius, each as forecast from the row before it."""
    is_next_row = ~backtest.duplicated(["source", "agent_id", "origin"])
    return backtest[is_next_row].nlargest(count, "surprise").reset_index(drop=True)


def reduce_backtest(columns: Any, by: str | None, max_horizon: float) -> PartialSummary:
    """Sums the `columns` of a backtest, a DataFrame or a dict, for each band or value of `by`."""
    if by in (None, "horizon"):
        band_ends = max_horizon / 2.0 ** np.arange(MAX_BANDS)[::-1]
        key_indices = np.searchsorted(band_ends[:-1] * TIME_TOLERANCE_FACTOR, columns["horizon"])
        keys = [np.format_float_positional(end, 4, fractional=False, trim="-") for end in band_ends]
    else:
        check_choice("column to group by", by, list(columns))
        key_indices, keys = pd.factorize(columns[by], use_na_sentinel=False)

    def sum_by_key(values: Any, rows: Any = slice(None)) -> np.ndarray:
        return np.bincount(key_indices[rows], np.asarray(values)[rows], len(keys))

    row_counts = np.bincount(key_indices, minlength=len(keys))
    sums = {"forecaster": sum_by_key(columns["error"])}
    sums |= {name: sum_by_key(columns[name]) for name in _BASELINE_COLUMNS}
    for name in columns:
        if re.fullmatch(r"outside_[\d.]+", str(name)):
            sums[name.replace("outside", "coverage")] = row_counts - sum_by_key(columns[name])
    if "min_fde" in columns:  # the errors of the best mode stand on each origin's last row
        last_rows = np.flatnonzero(~np.isnan(columns["min_fde"]))
        sums |= {
            title: sum_by_key(columns[name], last_rows) for title, name in _MODE_COLUMNS.items()
        }
        sums["origins"] = np.bincount(key_indices[last_rows], minlength=len(keys))
    sums["positions"] = row_counts
    compact_indices = key_indices.astype(np.min_scalar_type(len(keys)))
    return PartialSummary(pd.Series(keys), sums, compact_indices, np.asarray(columns["error"]))


def combine_summaries(parts: Sequence[PartialSummary], by: str | None) -> pd.DataFrame:
    keys = pd.concat([part.keys for part in parts], ignore_index=True)
    sums = pd.DataFrame(
        {name: np.concatenate([part.sums[name] for part in parts]) for name in parts[0].sums}
    )
    if by in (None, "horizon"):
        groups = pd.Categorical(keys, parts[0].keys)
    else:
        groups = _assign_groups(keys, sums["positions"].to_numpy())
    totals = sums.groupby(groups, observed=True).sum()
    totals = totals[totals["positions"] > 0]
    totals = pd.concat([totals, totals.agg(["sum"])])
    totals.index = pd.Index([*totals.index[:-1], "all"], name=by or "horizon")

    summary = totals.drop(columns=["origins", "positions"], errors="ignore")
    for name in summary:
        summary[name] /= totals["origins" if name in _MODE_COLUMNS else "positions"]
    medians = _compute_medians(parts, groups.codes, totals["positions"].to_numpy()[:-1])
    summary.insert(1 + len(_BASELINE_COLUMNS), "median", medians)
    return summary.assign(positions=totals["positions"])


def _compute_medians(
    parts: Sequence[PartialSummary], key_groups: np.ndarray, group_sizes: np.ndarray
) -> list[float]:
    """Returns the median error of each group that has rows, and then of all rows."""
    part_groups = np.split(key_groups, np.cumsum([len(part.keys) for part in parts])[:-1])
    row_groups = [groups[part.key_indices] for groups, part in zip(part_groups, parts, strict=True)]
    order = np.argsort(np.concatenate(row_groups), kind="stable")
    errors = np.concatenate([part.errors for part in parts])[order]
    by_group = np.split(errors, np.cumsum(group_sizes)[:-1])
    return [float(np.median(values, overwrite_input=True)) for values in (*by_group, errors)]


def _assign_groups(keys: pd.Series, row_counts: np.ndarray) -> pd.Categorical:
    if keys.dtype.kind in "fM" and keys.nunique() > MAX_NUMERIC_GROUPS:
        row_keys = keys.array.repeat(row_counts)
        row_groups = pd.qcut(row_keys, QUANTILE_GROUP_COUNT, duplicates="drop")
        groups = row_groups[np.cumsum(row_counts) - 1]
    else:
        groups = pd.Categorical(keys)
    if groups.categories.dtype.kind == "f":
        groups = groups.rename_categories([f"{value:.15g}" for value in groups.categories])
    # "all" labels the last row, and "missing" the rows without a value.
    labels = [f"'{label}'" if label in ("all", "missing") else label for label in groups.categories]
    codes = np.where(groups.codes < 0, len(labels), groups.codes)
    return pd.Categorical.from_codes(codes, pd.Index([*labels, "missing"], dtype=object))
