"""Reads tables without coordinates: time series, and small tables such as zones."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float

from wfb_jax.errors import WfbError
from wfb_jax.io import formats
from wfb_jax.io.dataframes import translate_flags
from wfb_jax.io.files.discovery import prefix_errors
from wfb_jax.io.options import NO_OPTIONS, ReadOptions
from wfb_jax.io.parse import cells, columns, identity, names, times
from wfb_jax.io.raw_table import RawTable, ReadContext
from wfb_jax.io.result import format_row_counts
from wfb_jax.io.schema import Schema
from wfb_jax.text import format_count
from wfb_jax.tracks.labels import Labels
from wfb_jax.tracks.times import TimeFormat


@dataclasses.dataclass(frozen=True)
class ValueTable:
    """The rows that have an id and a time, in the order of the input.

    Attributes:
      ids: "0" if there is no id column. A DataFrame's ids keep their values and types.
      t: in the unit of horizons: seconds, or the column's own unit for numbers in a DataFrame.
      values: NaN where a cell is empty.
      options: the resolved options, to pass as `persisted_options` with the next table.
    """

    ids: pd.Series
    t: Float[np.ndarray, " rows"]
    values: Float[np.ndarray, "rows columns"]
    time_format: TimeFormat
    options: ReadOptions
    summary: str


def read_value_table(
    source: str | os.PathLike | pd.DataFrame,
    value_cols: Sequence[str],
    options: ReadOptions = NO_OPTIONS,
    persisted_options: ReadOptions | None = None,
) -> ValueTable:
    """Reads a time, `value_cols` and an optional id. A DatetimeIndex may serve as the time."""
    flags = dataclasses.replace(options, coord_cols=value_cols, format="table")
    persisted = persisted_options or NO_OPTIONS
    if persisted.id_col == "none":
        persisted = dataclasses.replace(persisted, id_col=None)
    # The reader applies a persisted unit of time only together with a schema.
    schema = Schema(coords=(), options=persisted) if persisted.fps or persisted.time_unit else None
    context = ReadContext(flags, persisted, schema)
    if not isinstance(source, pd.DataFrame):
        with prefix_errors(path := Path(source).expanduser()):
            return _parse_values(formats.open_file(path, context)[1], context, str(path))
    if isinstance(source.index, pd.DatetimeIndex) and source.index.name not in source:
        source = source.reset_index(names=source.index.name or ("index" if "t" in source else "t"))
    table = RawTable.from_frame(source, label_format="native", keeps_time_unit=True)
    with translate_flags():
        return _parse_values(table, context, "a DataFrame")


def read_plain_table(path: str | os.PathLike, text_cols: Sequence[str] = ()) -> pd.DataFrame:
    """Reads all columns, indexed by row number, as numbers where possible except `text_cols`."""
    context = ReadContext(ReadOptions(format="table", coord_cols=text_cols))
    with prefix_errors(path := Path(path).expanduser()):
        table = formats.open_file(path, context)[1]
        data = table.load_columns([name for name in table.header if name])[0]
        numeric = [name for name in data if not columns.find_columns(text_cols, [name])]
        decimal = cells.infer_decimal_mark(data[name] for name in numeric)
    frame = pd.DataFrame(data)
    for name, column in data.items():
        frame[name] = cells.parse_labels(column, table.label_format).to_series().array
        with contextlib.suppress(WfbError):
            frame[name] = cells.parse_numbers(column, decimal) if name in numeric else frame[name]
    return frame


def _parse_values(table: RawTable, context: ReadContext, name: str) -> ValueTable:
    flags = context.flags
    value_cols = columns.require_columns(table.header, flags.coord_cols or (), "--value-cols")
    id_tiers, time_tiers = columns.propose_series_columns(table.header, value_cols, context)
    data, row_counts = table.load_columns([*value_cols, *itertools.chain(*id_tiers, *time_tiers)])
    numeric = (data[column] for column in (*value_cols, *next(iter(time_tiers))))
    decimal = flags.decimal or cells.infer_decimal_mark(numeric, context.persisted.decimal)
    values = np.column_stack([cells.parse_numbers(data[column], decimal) for column in value_cols])
    time, *others = times.parse_time_candidates(time_tiers, data, context, decimal)
    if others and others[0].tier == time.tier:
        raise WfbError(f"{time.name!r} or {others[0].name!r} could be the time. Give --time-col.")

    id_cols = _select_id_columns(id_tiers, data, time.ticks)
    ids = identity.parse_group(data, id_cols, table) or Labels.from_constant("0", len(values))
    time_format, time_note = times.resolve_time_format(time, None, table, context)
    t = time.unwrap(ids.codes, np.nan_to_num(values)) / time_format.ticks_per_unit
    is_kept = (ids.codes >= 0) & np.isfinite(t)
    row_counts = row_counts | {"without an id or a time (left out)": int((~is_kept).sum())}
    id_col = ",".join(id_cols) or "none"
    options = dataclasses.replace(flags, **time.get_options(flags), id_col=id_col, decimal=decimal)
    notes = [f"id {id_col}", f"time {time.name}", time_note, f"values {', '.join(value_cols)}"]
    size = format_count(int(is_kept.sum()), "row")
    summary = f"Read {name}: {'; '.join([size, *notes, *format_row_counts(row_counts)])}."
    ids_column = ids.select(is_kept).to_series()
    return ValueTable(ids_column, t[is_kept], values[is_kept], time_format, options, summary)


def _select_id_columns(
    tiers: columns.Tiers, data: cells.Columns, t: Float[np.ndarray, " rows"]
) -> tuple[str, ...]:
    """A vague name is the id if its values repeat, and it is like `station` or rows share times."""
    if specific := [group for group, tier in tiers.items() if tier < names.GENERIC_ID_TIER]:
        return specific[0]
    for group in tiers:
        count, is_named = (
            data[group[0]].nunique(),
            names.normalize_name(group[0]) in names.SERIES_IDS,
        )
        if (is_named and count <= len(t) / 2) or (count < len(t) and pd.Index(t).has_duplicates):
            return group
    return ()
