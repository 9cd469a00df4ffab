"""CSV, TSV and Parquet files."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from wfb_jax.errors import WfbError
from wfb_jax.io.files import discovery
from wfb_jax.io.files.text import File, Head, is_blank_or_comment, read_cells
from wfb_jax.io.formats import geo
from wfb_jax.io.parse import cells, names
from wfb_jax.io.raw_table import NotTracksError, RawTable, ReadContext
from wfb_jax.tracks.table import CLASS, RowCounts

MAX_PARQUET_ROWS = 200_000_000
_MAX_SUBHEADER_COUNT = 4  # rows below the header, with long names or units
_FRAME_RATE = re.compile(r"(?i)\b(?:frame[ _]?rate|fps)\b[\s:=]*(\d+(?:\.\d+)?)")
_STARTS_LIKE_NUMBER = re.compile(r"[+\-−]?[.,]?\d")


def open_table(file: File, context: ReadContext) -> RawTable:
    """Opens a delimited text file, or a Parquet file or directory."""
    is_parquet = file.suffix in discovery.PARQUET_SUFFIXES or file.path.is_dir()
    return _open_parquet(file.path, context) if is_parquet else _open_text(file, context)


def find_track_table_coords(header: Sequence[str], numeric: Sequence[str]) -> tuple[str, ...]:
    """Returns the columns from `t` to `units`, `class` or the end, if this is a track table."""
    if tuple(header[:3]) != names.TRACK_TABLE:
        return ()
    ends = [header.index(name) for name in (names.UNITS_COLUMN, CLASS) if name in header]
    coords = header[3 : min(ends, default=len(header))]
    return tuple(coords) if set(coords) <= set(numeric) else ()


def find_frame_rate(file: File, row_count: int | None = None) -> float | None:
    """Returns a rate such as `# framerate: 25 fps` from the first rows, or the leading comments."""
    rows = file.head.rows[: file.head.comment_count if row_count is None else row_count]
    match = _FRAME_RATE.search("\n".join(map(" ".join, rows)))
    return (float(match[1]) or None) if match else None


def _open_text(file: File, context: ReadContext) -> RawTable:
    head = file.head
    header, skip = _find_header(head, context)
    fps, end, notes = find_frame_rate(file, skip), skip, []
    while end < skip + _MAX_SUBHEADER_COUNT and _is_subheader(head.rows[end:]):
        end += 1
    # Further header rows must end in units. Otherwise they may be invalid data, which is an error.
    units = [cell.strip("()[]") for cell in head.rows[end - 1]] if end > skip else []
    if len(units) == len(header) and any(map(names.is_unit, set(units) - set(header))):
        header = [f"{n} ({unit})" if unit else n for n, unit in zip(header, units, strict=True)]
        skip, notes = end, [f"units from row {end}"]
    body = [row for row in head.rows[skip:] if any(row)]
    if not body:
        raise NotTracksError("it has a header but no rows.")
    sample = zip(header, zip(*body, strict=False), strict=False)
    numeric = [name for name, values in sample if any(map(cells.is_number, values))]
    is_track_table = tuple(header[:3]) == names.TRACK_TABLE
    # `write_table` quotes all text if any id needs it, for example to keep surrounding space.
    is_quoted = is_track_table and file.head_text.partition("\n")[2].startswith('"')

    def load_columns(indices: list[int]) -> tuple[list[pd.Series], RowCounts]:
        return read_cells(file, indices, width=len(header), skip=skip, is_trusted=is_quoted)

    return RawTable(
        header=tuple(header),
        load=load_columns,
        label_format="quoted" if is_quoted else "text",
        coords=find_track_table_coords(header, numeric),
        fps=fps,
        notes=tuple(notes),
    )


def _find_header(head: Head, context: ReadContext) -> tuple[list[str], int]:
    """Returns the column names, and the number of rows up to and including the header."""
    requested = {
        names.normalize_name(name)
        for options in (context.flags, context.persisted)
        for name in (options.id_col, options.time_col, *(options.coord_cols or ()))
        if name and not name[0].isdigit()
    }

    def score_row(index: int) -> tuple[int, bool]:
        """The header has the most known names, or else is the first row of full width."""
        row, is_comment = head.get_names(index), index < head.comment_count
        words = [cell for cell in row if not _STARTS_LIKE_NUMBER.match(cell)]
        requested_count = len(requested & set(map(names.normalize_name, words)))
        known = max(names.count_known_names(words), requested_count)
        is_full = len(row) == head.width
        is_prose = (is_comment and not is_full) or len(row) < min(3, head.width)
        return 0 if is_prose else known, is_full and (not is_comment or known > 1)

    index = max(range(len(head.rows)), key=score_row)
    header = head.get_names(index)
    if score_row(index)[0] >= 2 or not any(map(cells.is_number, header)):
        return header, max(index + 1, head.comment_count)
    if not context.get_option("time_col"):
        is_numeric = sum(map(cells.is_number, header)) > len(header) / 2
        raise (WfbError if is_numeric else NotTracksError)(
            f"it has no header, and its {head.width} columns are in no known format. Give "
            "--format, or number the columns, as in --id-col 1 --time-col 2 --coord-cols 3,4."
        )
    is_data = [len(row) == head.width and not is_blank_or_comment(row) for row in head.rows]
    return [str(number + 1) for number in range(head.width)], int(np.argmax(is_data))


def _is_subheader(rows: list[list[str]]) -> bool:
    """Whether the first row has words in most of the columns where later rows have numbers."""
    if len(rows) < 2 or is_blank_or_comment(rows[0]):
        return False
    last = next((row for row in reversed(rows[1:]) if len(row) == len(rows[0]) and any(row)), [])
    pairs = zip(rows[0], map(_STARTS_LIKE_NUMBER.match, last), strict=False)
    filled = [cell for cell, match in pairs if match and cell.lower() not in cells.MISSING_WORDS]
    words = [cell for cell in filled if not _STARTS_LIKE_NUMBER.match(cell)]
    if len(words) <= len(filled) / 2:
        return False
    return len(words) > 1 or names.is_unit(words[0].strip("()[]"))


def _open_parquet(path: Path, context: ReadContext) -> RawTable:
    import pyarrow.dataset as ds  # slow to import
    import pyarrow.parquet as pq

    files = discovery.list_files(path) if path.is_dir() else [path]
    files = [file for file in files if discovery.find_table_root(file, path) == path]
    if path.is_file() and path.suffix.lower() not in discovery.PARQUET_SUFFIXES:
        raise WfbError("Parquet has its own compression. Decompress this file.")
    schemas = {str(file): pq.read_schema(file) for file in files}
    schemas = {file: s for file, s in schemas.items() if not names.is_forecast(s.names)} or schemas
    common = pa.unify_schemas(list(schemas.values()), promote_options="permissive")
    # Hive's directories, such as vessel=007, hold a column. As text, it keeps leading zeros.
    directories = (name for file in files for name in file.relative_to(path).parts[:-1])
    keys = dict.fromkeys(name.partition("=")[0] for name in directories if "=" in name)
    partition_fields = [pa.field(key, pa.string()) for key in keys if key not in common.names]
    scan_options = ds.ParquetFragmentScanOptions(page_checksum_verification=True)
    dataset = ds.dataset(
        list(schemas),
        schema=pa.schema([*common, *partition_fields]),
        format=ds.ParquetFileFormat(default_fragment_scan_options=scan_options),
        partitioning=ds.HivePartitioning(pa.schema(partition_fields)),
        partition_base_dir=str(path),
    )
    if dataset.count_rows() > MAX_PARQUET_ROWS:
        raise WfbError(f"it exceeds the limit of {MAX_PARQUET_ROWS:,} rows. Split it.")
    header = dataset.schema.names

    def load_columns(indices: list[int]) -> tuple[list[pd.Series], RowCounts]:
        stored = dataset.to_table([header[index] for index in indices]).replace_schema_metadata()
        stored.validate(full=True)
        text_types = {pa.string(): cells.TEXT, pa.large_string(): cells.TEXT}
        frame = stored.to_pandas(integer_object_nulls=True, types_mapper=text_types.get)
        return [column for _, column in frame.set_axis(frame.index + 1).items()], {}

    has_coords = context.flags.coord_cols or names.find_coordinate_sets(header)
    if not has_coords and (metadata := (common.metadata or {}).get(b"geo")):
        try:
            name = json.loads(metadata)["primary_column"]
            crs = json.loads(metadata)["columns"][name].get("crs", "OGC:CRS84")
            frame = pd.concat(load_columns(list(range(len(header))))[0], axis=1)
            geometry = frame.pop(name).to_numpy()
        except (ValueError, LookupError, TypeError) as error:
            raise WfbError(f"its GeoParquet metadata is corrupt ({error}).") from error
        return geo.build_wkb_table(frame, geometry, crs, context)
    numeric = [field.name for field in dataset.schema if pa.types.is_floating(field.type)]
    return RawTable(tuple(header), load_columns, coords=find_track_table_coords(header, numeric))
