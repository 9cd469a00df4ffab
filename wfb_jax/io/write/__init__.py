"""Writes tables to CSV, TSV, Parquet, GeoJSON or GeoPackage."""

import csv
import importlib.util
import io
import os
import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from wfb_jax.errors import WfbError
from wfb_jax.files import write_atomically
from wfb_jax.io.parse.cells import FORMULA, TEXT
from wfb_jax.io.parse.names import get_coordinate_names
from wfb_jax.tracks.table import find_lon_lat

MAP_SUFFIXES = (".geojson", ".gpkg")
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_SUFFIXES = (*_DELIMITERS, ".parquet", *MAP_SUFFIXES)
# A leading # could be read as a comment, and surrounding space would be stripped.
_NEEDS_QUOTES = re.compile(r'^[#\s]|[,;|\t"\r\n]|\s$')


def write_table(
    frame: pd.DataFrame,
    path: str | os.PathLike,
    *,
    tracks: pd.DataFrame | None = None,
    degrees: Sequence[str] | None = None,
) -> None:
    """Writes the whole table in the format of the path's suffix, or leaves the old file intact.

    Args:
      frame: a track table, a forecast, a backtest or any other table. A named index is written too.
      path: ends in .csv, .tsv or .parquet; or, for positions in degrees, in .geojson or .gpkg.
      tracks: for a map of a forecast: the track table, so that each line starts at its last row.
      degrees: for a map: the columns of longitude and latitude, if their names do not say so.
    """
    path = Path(path).expanduser()
    check_output(path)
    suffix = path.suffix.lower()
    if all(name is not None and name not in frame for name in frame.index.names):
        frame = frame.reset_index()
    with write_atomically(path) as temporary_path:
        if suffix in _DELIMITERS:
            _write_text(frame, temporary_path, _DELIMITERS[suffix])
        elif suffix == ".parquet":
            _write_parquet(frame, temporary_path)
        else:
            from wfb_jax.io.write.maps import write_map  # needs the extra `geo`

            lon_lat = _find_map_columns(path, list(frame.columns), degrees)
            try:
                write_map(frame, temporary_path, lon_lat, tracks)
            except WfbError as error:
                raise WfbError(f"Cannot write {path}: {error}") from error


def check_output(path: Path) -> None:
    """Refuses a path that `write_table` would refuse, so that a command can do so at its start."""
    suffix = path.suffix.lower()
    if suffix not in _SUFFIXES:
        raise WfbError(f"Cannot write {path}: the name must end in {', '.join(_SUFFIXES)}.")
    if path.is_dir():
        raise WfbError(f"Cannot write {path}: it is a directory. Choose another name.")
    if suffix in MAP_SUFFIXES and not all(map(importlib.util.find_spec, ("pyogrio", "shapely"))):
        raise WfbError(
            f"Cannot write {path}: maps need the extra `geo`. Run: pip install 'wfb-jax[geo]'"
        )


def _find_map_columns(path: Path, columns: list[str], given: Sequence[str] | None) -> list[str]:
    """Returns the columns of longitude and latitude, which a map requires."""
    columns = [name for name in columns if not str(name).startswith("true_")]
    found = find_lon_lat(columns) or find_lon_lat(get_coordinate_names(list(map(str, columns))))
    names = [columns[i] for i in found or ()] if given is None else list(given)
    if len(names) != 2 or not set(names) <= set(columns):
        raise WfbError(
            f"Cannot write {path}: a map needs longitude and latitude in degrees, and no such "
            "columns were found. Write .csv or .parquet. If the positions are degrees, say so: "
            "--units degrees, or degrees=(longitude, latitude) in Python."
        )
    return names


def _write_parquet(frame: pd.DataFrame, path: Path) -> None:
    from pyarrow import parquet  # slow to import

    table = pa.Table.from_pandas(frame, preserve_index=False)
    with path.open("wb") as file:
        parquet.write_table(table, file, write_page_checksum=True)


def _write_text(frame: pd.DataFrame, path: Path, delimiter: str) -> None:
    columns, needs_quotes = {}, False
    for name, column in frame.items():
        if column.dtype.kind == "O":
            codes, distinct = column.astype(TEXT).factorize()
            labels = _escape_formulas(distinct.tolist())
            needs_quotes |= any(map(_NEEDS_QUOTES.search, labels))
            column = pa.DictionaryArray.from_arrays(codes, pa.array(labels, "str"), mask=codes < 0)
        elif column.dtype.kind == "m":  # Arrow would write a bare count of microseconds
            column = column.astype("string").str.removeprefix("0 days ")
        elif column.dtype.kind == "M":  # Arrow would end whole seconds in .000000
            in_seconds = column.dt.as_unit("s")
            column = in_seconds if ((in_seconds == column) | column.isna()).all() else column
        columns[str(name)] = pa.array(column)
    header = io.StringIO()
    csv.writer(header, delimiter=delimiter, lineterminator="\n").writerow(_escape_formulas(columns))
    # Arrow quotes either all text or none.
    style = pyarrow.csv.WriteOptions(
        include_header=False,
        delimiter=delimiter,
        quoting_style="needed" if needs_quotes else "none",
    )

    def format_batch(batch: pa.RecordBatch) -> pa.Buffer:
        pyarrow.csv.write_csv(batch, stream := pa.BufferOutputStream(), style)
        return stream.getvalue()

    # Arrow formats on one thread, and formatting takes longer than writing.
    with path.open("wb") as file, ThreadPoolExecutor(min(pa.cpu_count(), 4)) as pool:
        file.write(header.getvalue().encode())
        file.writelines(pool.map(format_batch, pa.table(columns).to_batches(2**15)))


def _escape_formulas(texts: Iterable[str]) -> list[str]:
    return [f"'{text}" if FORMULA.match(text) else text for text in texts]
