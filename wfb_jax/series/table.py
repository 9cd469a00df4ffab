"""A wide table of series in sorted arrays, and the origins to forecast from."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from wfb_jax.errors import WfbError
from wfb_jax.io.options import ReadOptions
from wfb_jax.io.values import read_value_table
from wfb_jax.series.column import Column
from wfb_jax.tracks.search import find_last_at_or_before
from wfb_jax.tracks.times import TimeFormat, resolve_timestamp

MAX_REPEATED_FRACTION = 0.2  # of the rows; more conflicting values indicate an unnamed id column

Indices = Int[np.ndarray, " origins"]
Times = Float[np.ndarray, " origins"]
Origins = tuple[Indices, Times]  # an index into `SeriesTable.ids`, or -1 for an unknown id


@dataclasses.dataclass(frozen=True)
class SeriesTable:
    """The observed values of each column. Times are in the unit of horizons."""

    ids: pd.Index
    columns: dict[str, Column]
    time_format: TimeFormat
    options: ReadOptions
    summary: str

    @property
    def units_per_second(self) -> float | None:
        """The unit of the times, or None for numbers whose unit neither input nor options state."""
        time_format, options = self.time_format, self.options
        is_stated = options.time_unit or options.fps or time_format.units_per_second != 1
        return time_format.units_per_second if is_stated or time_format.kind != "number" else None

    def compute_time_ranges(self) -> Float[np.ndarray, "2 ids"]:
        """Returns the first and last time at which each id has a value, or (inf, -inf)."""
        ranges = np.full((2, len(self.ids)), np.inf) * [[1], [-1]]
        for column in self.columns.values():
            np.minimum.at(ranges[0], column.series, column.times)
            np.maximum.at(ranges[1], column.series, column.times)
        return ranges

    def truncate_after(self, time: float) -> "SeriesTable":
        """Returns the table without the rows later than `time`."""
        columns = {name: x.select_rows(x.times <= time) for name, x in self.columns.items()}
        return dataclasses.replace(self, columns=columns)

    def find_latest_rows(self, name: str, series: Indices, times: Times) -> Indices:
        """Returns the last row of column `name` at or before each origin, or else -1."""
        column = self.columns[name]
        bounds = np.searchsorted(column.series, np.arange(len(self.ids) + 1))
        rows = find_last_at_or_before(column.times, bounds, series, times)
        return np.where(rows >= bounds[series], rows, -1)

    def find_latest_times(self, series: Indices, times: Times) -> Times:
        """Returns the time of the last value in any column at or before each origin, or -inf."""
        latest_times = [
            np.append(column.times, -np.inf)[self.find_latest_rows(name, series, times)]
            for name, column in self.columns.items()
        ]
        return np.max(latest_times, axis=0)

    def resolve_timestamp(self, at: Any) -> float:
        last_times = self.compute_time_ranges()[1]
        return resolve_timestamp(last_times[np.isfinite(last_times)], self.time_format, at)


TableSource: TypeAlias = pd.DataFrame | str | os.PathLike | SeriesTable


def read_series_table(
    source: TableSource,
    value_cols: Sequence[str],
    options: ReadOptions,
    persisted_options: ReadOptions | None = None,
) -> SeriesTable:
    """Reads a DataFrame or a file. Values that share an id and a time are averaged."""
    if isinstance(source, SeriesTable):
        return source
    table = read_value_table(source, value_cols, options, persisted_options)
    series, ids = pd.factorize(table.ids)
    is_sorted = ((np.diff(series) > 0) | (np.diff(series) == 0) & (np.diff(table.t) >= 0)).all()
    order = np.arange(len(series)) if is_sorted else np.lexsort((table.t, series))
    limit, columns = table.options.max_collisions or MAX_REPEATED_FRACTION, {}
    for name, values in zip(value_cols, table.values.T, strict=True):
        column = Column(series, table.t, values).select_rows(order[np.isfinite(values[order])])
        columns[name] = _average_repeated_rows(name, column, limit)
    return SeriesTable(pd.Index(ids), columns, table.time_format, table.options, table.summary)


def select_origins(table: SeriesTable, origins: pd.DataFrame | None, at: Any = None) -> Origins:
    """Returns the rows of `origins`, or the time `at` for each id, or each id's last row."""
    series = np.arange(len(table.ids))
    if at is not None and origins is not None:
        raise WfbError("Give `at` or `origins`, not both.")
    if at is not None:
        return series, np.full(len(series), table.resolve_timestamp(at))
    if origins is None:
        return series, table.compute_time_ranges()[1]
    names = {str(name): name for name in getattr(origins, "columns", ())}
    time_name = next((names[x] for x in (table.options.time_col, "t") if x in names), None)
    id_name = next((names[x] for x in (table.options.id_col, "agent_id") if x in names), None)
    if time_name is None or (id_name is None and len(series) > 1):
        required = "the columns `agent_id` and `t`" if len(series) > 1 else "a column `t`"
        raise WfbError(f"`origins` must be a DataFrame with {required}.")
    column, zone = origins[time_name], table.options.time_zone
    if zone and column.dtype.kind == "M" and column.dt.tz is None:
        column = column.dt.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
    times = table.time_format.parse_column(column)
    if not np.isfinite(times).all():
        raise WfbError(f"Row {np.isfinite(times).argmin()} of `origins` has no valid time.")
    if id_name is None or table.options.id_col == "none":
        return np.zeros(len(times), int), times
    series = table.ids.get_indexer(origins[id_name])
    as_text = table.ids.astype(str).get_indexer(origins[id_name].astype(str))
    return np.where(series < 0, as_text, series), times


def _average_repeated_rows(name: str, column: Column, max_fraction: float) -> Column:
    is_new = column.compute_intervals() > 0
    if is_new.all():
        return column
    conflict_count = np.count_nonzero(np.diff(column.values)[~is_new[1:]])
    if conflict_count > max_fraction * len(is_new):
        raise WfbError(
            f"{conflict_count:,} of {len(is_new):,} rows repeat a time with another value of "
            f"{name!r}. Name the column that separates the series with `id_col` (--id-col), or "
            "set `max_collisions` (--max-collisions) to 1 to average them."
        )
    groups = np.cumsum(is_new) - 1
    means = np.bincount(groups, column.values) / np.bincount(groups)
    return column.select_rows(is_new)._replace(values=means)
